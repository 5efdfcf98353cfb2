//! What the isolation tests and the syncer's benchmark share.

mod client;
mod process;
mod site;
mod syncer;

pub use client::Client;
pub use process::{Frozen, Process};
pub use site::{Site, config_map, items, list, object, pending_pod, pod};
pub use syncer::{Metrics, Replica, Scaled};
