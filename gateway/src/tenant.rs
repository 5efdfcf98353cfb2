//! One tenant behind the gateway, for as long as it is there.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

use prometheus_client::metrics::counter::Counter;
use tokio::sync::watch;
use vc_daemon::watch::Name;

use crate::limits::{Allowance, Limit};
use crate::route::Route;

pub struct Tenant {
    /// That of its VirtualCluster.
    pub name: Name,
    /// `None` once it has left.
    pub route: watch::Sender<Option<Route>>,
    pub allowance: Arc<Allowance>,
    /// The open connections that are a use of it, held ones included.
    users: AtomicU32,
    /// Whether there has been one since that was last reported.
    pub was_used: AtomicBool,
    pub passed: Counter,
    pub refused: Counter,
    pub bytes_in: Counter,
    pub bytes_out: Counter,
}

/// One user's connection.
pub struct Use(Arc<Tenant>);

impl Tenant {
    pub fn new(name: Name, limit: Limit) -> Self {
        let (users, was_used, passed, refused, bytes_in, bytes_out) = Default::default();
        let (route, allowance) = (watch::Sender::new(None), Allowance::new(limit));
        Self { name, route, allowance, users, was_used, passed, refused, bytes_in, bytes_out }
    }

    pub fn begin_use(self: &Arc<Self>) -> Use {
        self.users.fetch_add(1, Relaxed);
        Use(self.clone())
    }

    pub fn is_in_use(&self) -> bool {
        self.users.load(Relaxed) > 0
    }
}

impl Drop for Use {
    fn drop(&mut self) {
        self.0.was_used.store(true, Relaxed);
        self.0.users.fetch_sub(1, Relaxed);
    }
}
