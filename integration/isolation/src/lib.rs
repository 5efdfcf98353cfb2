//! What the isolation tests share.

mod site;

pub use site::{Site, config_map, object, pending_pod, pod};
pub use syncer_integration::{Client, Metrics, Replica, Scaled, items};
pub use vc_harness::{Frozen, Process, list};
