//! Fills one store by a list and keeps it current by a watch.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::Instant;

use super::{Cluster, Entry};
use crate::api::{ApiError, WatchEvent};
use crate::kinds::Kind;

/// An apiserver that ends every watch at once must not make us spin.
const SHORTEST_WATCH: Duration = Duration::from_secs(1);

pub struct Reflector<'a> {
    cluster: &'a Cluster,
    kind: Kind,
    path: String,
    filter: &'static str,

    version: u64,
}

#[derive(Debug, thiserror::Error)]
pub enum ReflectorError {
    #[error("the watch has expired")]
    Expired,
    #[error("the objects take more than the {0} bytes that may be cached")]
    OverLimit(usize),
    #[error(transparent)]
    Api(ApiError),
}

impl ReflectorError {
    /// Whether watching on from the same place would fail again.
    pub fn needs_new_list(&self) -> bool {
        !matches!(self, Self::Api(ApiError::Unreachable(_) | ApiError::Refused { code: 429 | 503, .. }))
    }
}

/// A list that has not been taken into the store yet.
pub struct Listing<'a> {
    cluster: &'a Cluster,
    entries: Vec<Arc<Entry>>,
    /// By how many bytes it is larger than what it replaces.
    growth: usize,
    version: u64,
}

impl Drop for Listing<'_> {
    fn drop(&mut self) {
        self.cluster.listed_bytes.fetch_sub(self.growth, Relaxed);
    }
}

impl<'a> Reflector<'a> {
    pub fn new(cluster: &'a Cluster, kind: Kind, namespace: &str, filter: &'static str) -> Self {
        Self { cluster, kind, path: kind.resource().collection(namespace), filter, version: 0 }
    }

    pub fn resuming_at(self, version: u64) -> Self {
        Self { version, ..self }
    }

    pub fn version(&self) -> u64 {
        self.version
    }

    pub fn kind(&self) -> Kind {
        self.kind
    }

    pub async fn list(&self) -> Result<Listing<'a>, ReflectorError> {
        let cluster = self.cluster;
        let mut replaced: usize = cluster.all(self.kind).iter().map(|entry| entry.footprint()).sum();
        let mut listing = Listing { cluster, entries: Vec::new(), growth: 0, version: 0 };
        let listed = cluster.api.list(&self.path, self.filter, |fields| {
            let entry = Entry::new(self.kind, cluster.side, fields)?;
            let growth = entry.footprint().saturating_sub(replaced);
            replaced = replaced.saturating_sub(entry.footprint());
            listing.growth += growth;
            listing.entries.push(Arc::new(entry));
            cluster.has_room_for(cluster.listed_bytes.fetch_add(growth, Relaxed) + growth)
        });
        listing.version = listed.await.map_err(|error| self.classify(error))?;
        Ok(listing)
    }

    pub fn accept(&mut self, mut listing: Listing<'_>) {
        self.version = listing.version;
        let entries = std::mem::take(&mut listing.entries);
        drop(listing);
        self.cluster.change(self.kind, |store| store.listed(entries, self.version));
    }

    /// Watches from where the last list or watch ended, until that fails.
    pub async fn follow(&mut self) -> ReflectorError {
        let (cluster, kind) = (self.cluster, self.kind);
        loop {
            let (started, mut version) = (Instant::now(), self.version);
            let watched = cluster.api.watch(&self.path, self.filter, &mut version, |event| match event {
                WatchEvent::Changed(fields) => {
                    let entry = Arc::new(Entry::new(kind, cluster.side, fields)?);
                    cluster.change(kind, |store| store.changed(entry));
                    cluster.has_room_for(0)
                }
                WatchEvent::Deleted(fields) => {
                    let last = Arc::new(Entry::new(kind, cluster.side, fields)?);
                    cluster.change(kind, |store| store.deleted(last));
                    Ok(())
                }
            });
            let result = watched.await;
            self.version = version;
            tokio::time::sleep_until(started + SHORTEST_WATCH).await;
            if let Err(error) = result {
                return self.classify(error);
            }
        }
    }

    fn classify(&self, error: ApiError) -> ReflectorError {
        match error {
            ApiError::TooLarge => ReflectorError::OverLimit(self.cluster.byte_limit),
            error if error.code() == Some(410) => ReflectorError::Expired,
            error => ReflectorError::Api(error),
        }
    }
}
