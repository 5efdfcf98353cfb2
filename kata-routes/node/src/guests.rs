//! Finds this node's guests and keeps each one's rules current.

mod channel;
pub mod events;
mod fleet;
mod grpc;
mod iptables;
mod link;
pub mod sandboxes;
mod session;
mod shim;
mod status;
mod tls;
pub mod tunnel;
mod update_stream;

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::Duration;

pub use fleet::Fleet;
pub use link::{Driver, Link};
pub use session::Guest;
pub use status::{GuestStatus, status_of};
pub use tls::Credentials;
use tokio::time::Instant;

use crate::metrics::Metrics;
use crate::routing::SharedCatalog;

/// Enough for any honest explanation.
const MAX_TEXT_CHARACTERS: usize = 400;

/// What all guests of the node have in common.
pub struct Node {
    pub name: String,
    /// By RuntimeClass.
    pub drivers: HashMap<String, Driver>,
    pub cri_socket: PathBuf,
    pub shim_dirs: Vec<PathBuf>,
    pub scan_interval: Duration,
    pub started: Instant,
    pub catalog: SharedCatalog,
    pub metrics: Metrics,
    pub credentials: Credentials,
    pub client: kube::Client,
}

/// Makes words that a guest may have chosen fit for a log, an event or a terminal.
pub fn tame(text: &str) -> String {
    text.trim().chars().take(MAX_TEXT_CHARACTERS).map(|it| if it.is_control() { ' ' } else { it }).collect()
}
