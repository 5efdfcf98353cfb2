//! What every connection shares.

use std::sync::Arc;

use prometheus_client::metrics::counter::Counter;
use rustls::ServerConfig;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::directory::Directory;
use crate::lanes::Lanes;
use crate::meter::Meter;
use crate::options::Options;
use crate::scrapes::Scrapes;
use crate::upstream::Upstream;

pub struct Agent {
    pub options: Options,
    pub tls: Arc<ServerConfig>,
    pub directory: Arc<Directory>,
    pub upstream: Upstream,
    pub scrapes: Scrapes,
    pub meter: Meter,
    pub lanes: Lanes,
    pub failed_handshakes: Counter,
    /// Connections and sessions, which a shutdown waits for.
    pub running: TaskTracker,
    /// Cancelled when the listener has closed.
    pub draining: CancellationToken,
    /// Cancelled when the drain's time is up.
    pub expired: CancellationToken,
}
