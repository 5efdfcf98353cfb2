//! Fills a cluster's stores by lists, and keeps them current by watches.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures::future::try_join_all;
use tokio::time::{Instant, sleep_until};
use vc_daemon::Backoff;

use crate::api::{ApiError, WatchEvent};
use crate::change::Change;
use crate::cluster::{Cache, Cluster};
use crate::entry::Entry;
use crate::kind::{Keep, Kind, Watch};
use crate::lock::lock;
use crate::store::{Item, Store};

/// An apiserver that ends every watch at once must not make us spin.
const SHORTEST_WATCH: Duration = Duration::from_secs(1);
/// When an apiserver is asked again for a kind that it does not serve. One whose CRD is new is about to be.
const DISCOVERY: Backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(40));

#[derive(Debug, thiserror::Error)]
pub enum WatchError {
    #[error("the objects take more than the {0} bytes that may be cached")]
    OverLimit(usize),
    #[error("can't {verb} {}: {cause}", kind.resource().plural)]
    Api { verb: &'static str, kind: Kind, cause: ApiError },
    /// A list was not to be trusted, for this reason.
    #[error("{0}")]
    Unconfirmed(String),
}

/// A list that has not been taken into the store yet.
struct Listing<'a> {
    cluster: &'a Cluster,
    watch: &'a Watch,
    items: Vec<Item>,
    /// By how many bytes it is larger than what it replaces.
    growth: usize,
    version: u64,
}

impl Drop for Listing<'_> {
    fn drop(&mut self) {
        self.cluster.listed_bytes.fetch_sub(self.growth, Relaxed);
    }
}

impl Cluster {
    /// Lists the kinds whose watch can't go on from where it was. `confirm` is asked before any list is believed.
    pub async fn list_where_needed<F>(&self, watches: &[Watch], confirm: impl Fn() -> F) -> Result<(), WatchError>
    where
        F: Future<Output = Result<(), String>>,
    {
        loop {
            let needed = watches.iter().filter(|watch| self.position(watch.kind).is_none());
            let listings = try_join_all(needed.map(|watch| self.list(watch)).collect::<Vec<_>>()).await?;
            if listings.iter().any(Option::is_some) {
                confirm().await.map_err(WatchError::Unconfirmed)?;
            }
            if listings.into_iter().flatten().map(Listing::accept).filter(|is_accepted| !is_accepted).count() == 0 {
                return Ok(());
            }
        }
    }

    /// Keeps a kind current until that fails. Called again, it goes on where it was, if the apiserver lets it.
    pub async fn follow<F>(&self, watch: &Watch, confirm: impl Fn() -> F) -> WatchError
    where
        F: Future<Output = Result<(), String>>,
    {
        let mut discovery = DISCOVERY;
        loop {
            // Boxed, or each of thousands of idle watches would keep room for it.
            if let Err(error) = Box::pin(self.list_where_needed(std::slice::from_ref(watch), &confirm)).await {
                return error;
            }
            let Some(version) = self.position(watch.kind) else {
                discovery.wait().await;
                continue;
            };
            let started = Instant::now();
            let ended =
                self.api.watch(watch.kind.resource(), watch.query(), version, None, |it| self.take(watch.kind, it));
            if let Err(cause) = ended.await {
                let is_passing =
                    matches!(cause, ApiError::Unreachable(_)) || matches!(cause.code(), Some(401 | 429 | 503));
                if let Some(cache) = lock(&self.state).caches.get_mut(&watch.kind) {
                    cache.can_resume = is_passing;
                }
                if cause.code() != Some(410) {
                    return self.failure("watch", watch.kind, cause);
                }
            }
            sleep_until(started + SHORTEST_WATCH).await;
        }
    }

    /// From now on only stubs are kept of the objects in this namespace.
    pub fn set_aside(&self, namespace: &str) {
        let state = &mut *lock(&self.state);
        if state.aside.insert(namespace.to_owned()) {
            state.caches.values_mut().for_each(|cache| cache.store.set_aside(namespace));
        }
    }

    /// For a namespace that has gone.
    pub fn forget_namespace(&self, namespace: &str) {
        lock(&self.state).aside.remove(namespace);
    }

    /// Reads what was set aside of a namespace. Nobody is told of it.
    pub async fn take_back(&self, namespace: &str) -> Result<(), ApiError> {
        let watches: Vec<Watch> = {
            let state = &mut *lock(&self.state);
            state.aside.remove(namespace);
            let partial = state.caches.values().filter(|cache| cache.store.has_stubs_in(namespace));
            partial.map(|cache| cache.watch.clone()).collect()
        };
        let fill = |Watch { kind, filter, .. }| async move {
            let mut entries = Vec::new();
            let listed = self.api.list(kind.resource(), (namespace, filter), |fields| {
                Entry::new(kind, self.side, fields).map(|entry| entries.push(Arc::new(entry)))
            });
            listed.await?;
            let state = &mut *lock(&self.state);
            if !state.aside.contains(namespace)
                && let Some(store) = state.store(kind)
            {
                store.fill(namespace, entries);
            }
            Ok::<_, ApiError>(())
        };
        try_join_all(watches.into_iter().map(fill)).await.map(drop)
    }

    fn position(&self, kind: Kind) -> Option<u64> {
        lock(&self.state).caches.get(&kind).filter(|cache| cache.can_resume).map(|cache| cache.store.watched)
    }

    /// `None` if the apiserver does not serve the kind.
    async fn list<'a>(&'a self, watch: &'a Watch) -> Result<Option<Listing<'a>>, WatchError> {
        let (kind, resource) = (watch.kind, watch.kind.resource());
        let mut replaced = self.read(kind, Store::bytes);
        let mut listing = Listing { cluster: self, watch, items: Vec::new(), growth: 0, version: 0 };
        let listed = if matches!(kind.keep, Keep::Nothing) {
            self.api.present_version(resource).await
        } else {
            let listed = self.api.list(resource, watch.query(), |fields| {
                let entry = Arc::new(Entry::new(kind, self.side, fields)?);
                let growth = entry.footprint().saturating_sub(replaced);
                replaced = replaced.saturating_sub(entry.footprint());
                listing.growth += growth;
                listing.items.push(lock(&self.state).item(entry));
                self.has_room_for(self.listed_bytes.fetch_add(growth, Relaxed) + growth)
            });
            listed.await
        };
        match listed {
            Ok(version) => listing.version = version,
            Err(cause) if cause.is_not_found() && matches!(self.api.serves(resource).await, Ok(false)) => {
                lock(&self.state).caches.remove(&kind);
                return Ok(None);
            }
            Err(cause) => return Err(self.failure("list", kind, cause)),
        }
        Ok(Some(listing))
    }

    fn take(&self, kind: Kind, event: WatchEvent<'_>) -> Result<(), ApiError> {
        let entry = |fields| Entry::new(kind, self.side, fields).map(Arc::new);
        let reach = |version| lock(&self.state).store(kind).into_iter().for_each(|store| store.watched = version);
        match event {
            WatchEvent::Bookmark(version) => reach(version),
            WatchEvent::Changed(fields) if matches!(kind.keep, Keep::Nothing) => {
                let new = entry(fields)?;
                reach(new.version);
                (self.on_change)(Change { side: self.side, kind, old: None, new: Some(new), is_from_list: false });
            }
            WatchEvent::Changed(fields) => {
                let entry = entry(fields)?;
                self.change(kind, false, |state| {
                    let item = state.item(entry);
                    state.store(kind)?.changed(item)
                });
                self.has_room_for(0)?;
            }
            WatchEvent::Deleted(fields) => {
                let last = entry(fields)?;
                self.change(kind, false, |state| {
                    state.last_deleted.take_if(|(_, earlier)| earlier.version < last.version);
                    state.last_deleted.get_or_insert((kind, last.clone()));
                    state.store(kind)?.deleted(last)
                });
            }
        }
        Ok(())
    }

    fn failure(&self, verb: &'static str, kind: Kind, cause: ApiError) -> WatchError {
        match cause {
            ApiError::TooLarge => WatchError::OverLimit(self.byte_limit.load(Relaxed)),
            cause => WatchError::Api { verb, kind, cause },
        }
    }
}

impl Listing<'_> {
    /// Refuses a list that lacks the objects of a namespace which was taken back meanwhile.
    fn accept(mut self) -> bool {
        let (items, watch, mut is_accepted) = (std::mem::take(&mut self.items), self.watch, false);
        self.cluster.change(watch.kind, true, |state| {
            if items.iter().any(|item| matches!(item, Item::Stub(key, _) if !state.aside.contains(key.namespace()))) {
                return Vec::new();
            }
            is_accepted = true;
            let items =
                items.into_iter().map(|item| if let Item::Whole(entry) = item { state.item(entry) } else { item });
            let items = items.collect();
            let new = || Cache { watch: watch.clone(), store: Store::default(), can_resume: true };
            let cache = state.caches.entry(watch.kind).or_insert_with(new);
            cache.can_resume = true;
            cache.store.listed(items, self.version)
        });
        is_accepted
    }
}

impl Watch {
    fn query(&self) -> (&str, &str) {
        (&self.namespace, self.filter)
    }
}
