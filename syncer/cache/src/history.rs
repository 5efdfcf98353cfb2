//! Questions about an apiserver's past.

use std::collections::HashSet;
use std::time::Duration;

use crate::api::{ApiError, WatchEvent};
use crate::cluster::Cluster;
use crate::entry::Entry;
use crate::kind::Kind;
use crate::lock::lock;

/// For how long a watch is given to replay what it has.
const REPLAY: Duration = Duration::from_secs(1);
/// Each halves the span in which an apiserver's memory may start.
const MAX_REPLAYS: usize = 16;

impl Cluster {
    /// Whether the apiserver is at an earlier version than it has shown for this kind.
    pub async fn has_gone_back(&self, kind: Kind) -> Result<bool, ApiError> {
        let shown = self.read(kind, |store| store.watched).max(lock(&self.state).present);
        let present = self.api.present_version(kind.resource()).await?;
        lock(&self.state).present = present.max(shown);
        Ok(present < shown)
    }

    /// Whether the latest changes that the caches know of are still part of the apiserver's history. They are not if
    /// its etcd was put back to an older state, even one that has since caught up in its count of versions.
    pub async fn has_kept_history(&self) -> Result<bool, ApiError> {
        let (newest, deleted) = {
            let state = lock(&self.state);
            // Reading a custom resource can take a webhook that answers only once this has succeeded.
            let built_in = state.caches.iter().filter(|(kind, _)| !kind.is_custom);
            let newest = built_in.filter_map(|(kind, cache)| Some((*kind, cache.store.newest()?)));
            (
                newest.max_by_key(|(_, entry)| entry.version),
                state.last_deleted.clone().filter(|(kind, _)| !kind.is_custom),
            )
        };
        if let Some((kind, last)) = deleted
            && self.live(kind, &last.key).await?.is_some_and(|live| live.uid == last.uid && live.version < last.version)
        {
            return Ok(false);
        }
        let Some((kind, known)) = newest else { return Ok(true) };
        let is_known = |entry: &Entry| (&entry.uid, entry.version) == (&known.uid, known.version);
        let live = self.live(kind, &known.key).await?;
        match &live {
            Some(live) if live.version <= known.version => return Ok(is_known(live)),
            _ if self.api.present_version(kind.resource()).await? < known.version => return Ok(false),
            _ => {}
        }
        // It has changed or gone since, so ask what it was then.
        let filter =
            format!("{}&resourceVersion={}&resourceVersionMatch=Exact", by_name(known.key.name()), known.version);
        let mut was_there = false;
        let listed = self.api.list(kind.resource(), (known.key.namespace(), &filter), |fields| {
            was_there |= is_known(&Entry::new(kind, self.side, fields)?);
            Ok(())
        });
        match listed.await {
            // In a quiet tenant, that is often before etcd's last compaction.
            Err(error) if error.code() == Some(410) => Ok(live.is_some_and(|live| live.uid == known.uid)),
            listed => listed.map(|_| was_there),
        }
    }

    /// The UIDs of the `wanted` objects whose deletion the apiserver still remembers.
    pub async fn remembered_deletions(
        &self,
        kind: Kind,
        wanted: impl Fn(&Entry) -> bool,
    ) -> Result<HashSet<Box<str>>, ApiError> {
        let (resource, mut deleted) = (kind.resource(), HashSet::new());
        // It tells how far back it remembers only by refusing to go further.
        let (mut forgotten, mut replayed) = (0_u64, self.api.present_version(resource).await?);
        for attempt in 0..MAX_REPLAYS {
            let from = if attempt == 0 { 1 } else { forgotten.midpoint(replayed) };
            if from <= forgotten {
                break;
            }
            let watched = self.api.watch(resource, ("", ""), from, Some(REPLAY), |event| {
                if let WatchEvent::Deleted(fields) = event {
                    deleted.extend(Some(Entry::new(kind, self.side, fields)?).filter(&wanted).map(|entry| entry.uid));
                }
                Ok(())
            });
            match watched.await {
                Ok(()) => replayed = from,
                Err(error) if error.code() == Some(410) => forgotten = from,
                Err(error) => return Err(error),
            }
        }
        Ok(deleted)
    }
}

fn by_name(name: &str) -> String {
    let selector = format!("metadata.name={name}");
    form_urlencoded::Serializer::new(String::new()).append_pair("fieldSelector", &selector).finish()
}
