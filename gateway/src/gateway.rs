//! What every connection shares.

use std::sync::Arc;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use tokio::sync::{Notify, Semaphore};

use crate::directory::Directory;
use crate::limits::Sources;
use crate::options::Options;
use crate::pipes::Pipes;

pub struct Gateway {
    pub options: Options,
    pub directory: Directory,
    pub sources: Sources,
    /// One for each connection that may still be opened.
    pub room: Arc<Semaphore>,
    pub pipes: Pipes,
    /// Told when a connection waits for a tenant that sleeps.
    pub calls: Notify,
    pub refusals: Family<[(&'static str, &'static str); 1], Counter>,
}

impl Gateway {
    pub fn new(options: Options) -> Self {
        Self {
            directory: Directory::new(options.per_tenant()),
            sources: Sources::new(options.per_source()),
            room: Arc::new(Semaphore::new(options.max_connections.get() as usize)),
            pipes: Pipes::default(),
            calls: Notify::new(),
            refusals: Family::default(),
            options,
        }
    }
}
