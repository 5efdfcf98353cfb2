//! What the isolation tests and the syncer's benchmark share.

mod client;
mod site;
mod syncer;

pub use client::Client;
pub use site::{Site, config_map, items, object, pending_pod, pod};
pub use syncer::{Metrics, Replica, Scaled};
pub use vc_harness::{Frozen, Process, list};
