//! The kinds that are synced at present. They can come and go while the syncer runs.

use std::collections::HashMap;
use std::sync::Arc;

use syncer_cache::{Change, Kind, Side};
use syncer_translate::Key;
use tokio::sync::watch::{Receiver, Sender};

use crate::handler::{Flow, Handler, Interest};

pub struct Registry<C, P>(Sender<Arc<Kinds<C, P>>>);

type InTenant<C> = fn(&C, &Key, &Change);
type InSuperCluster<P> = fn(&P, &Change);

/// The registry at one moment.
pub struct Kinds<C, P> {
    /// In the order in which a new tenant's objects are worked on.
    pub handlers: Vec<Arc<Handler<C, P>>>,
    by_kind: HashMap<Kind, Arc<Handler<C, P>>>,
    in_tenant: HashMap<(Side, Kind), Vec<InTenant<C>>>,
    in_super_cluster: HashMap<Kind, Vec<InSuperCluster<P>>>,
}

impl<C, P> Registry<C, P> {
    pub(crate) fn new(handlers: Vec<Handler<C, P>>) -> Self {
        Self(Sender::new(Kinds::index(handlers.into_iter().map(Arc::new).collect())))
    }

    /// Takes the place of any handler for the same group and resource.
    pub fn add(&self, handler: Handler<C, P>) {
        self.0.send_modify(|kinds| {
            let mut handlers = kinds.without(handler.kind);
            handlers.push(Arc::new(handler));
            *kinds = Kinds::index(handlers);
        });
    }

    /// Its objects stay as they are, on both sides.
    pub fn remove(&self, kind: Kind) {
        self.0.send_modify(|kinds| *kinds = Kinds::index(kinds.without(kind)));
    }

    pub fn get(&self, kind: Kind) -> Option<Arc<Handler<C, P>>> {
        self.0.borrow().by_kind.get(&kind).cloned()
    }

    /// The handler for the objects that go down under this group and name in the API.
    pub fn going_down(&self, group: &str, name: &str) -> Option<Arc<Handler<C, P>>> {
        let is_it = |handler: &&Arc<Handler<C, P>>| {
            let resource = handler.kind.resource();
            handler.flow == Flow::Down
                && handler.kind.part.is_empty()
                && (resource.kind, resource.group()) == (name, group)
        };
        self.0.borrow().handlers.iter().find(is_it).cloned()
    }

    pub(crate) fn kinds(&self) -> Arc<Kinds<C, P>> {
        self.0.borrow().clone()
    }

    pub(crate) fn subscribe(&self) -> Receiver<Arc<Kinds<C, P>>> {
        self.0.subscribe()
    }
}

impl<C, P> Kinds<C, P> {
    fn index(handlers: Vec<Arc<Handler<C, P>>>) -> Arc<Self> {
        let (mut in_tenant, mut in_super_cluster) = <(HashMap<_, Vec<_>>, HashMap<_, Vec<_>>)>::default();
        for interest in handlers.iter().flat_map(|handler| &handler.interests) {
            match *interest {
                Interest::InTenant(side, kind, react) => in_tenant.entry((side, kind)).or_default().push(react),
                Interest::InSuperCluster(kind, react) => in_super_cluster.entry(kind).or_default().push(react),
            }
        }
        let by_kind = handlers.iter().map(|handler| (handler.kind, handler.clone())).collect();
        Arc::new(Self { handlers, by_kind, in_tenant, in_super_cluster })
    }

    fn without(&self, kind: Kind) -> Vec<Arc<Handler<C, P>>> {
        self.handlers.iter().filter(|handler| handler.kind != kind).cloned().collect()
    }

    pub fn get(&self, kind: Kind) -> Option<&Handler<C, P>> {
        self.by_kind.get(&kind).map(Arc::as_ref)
    }

    pub fn interested_in_tenant(&self, change: &Change) -> &[InTenant<C>] {
        self.in_tenant.get(&(change.side, change.kind)).map_or(&[], Vec::as_slice)
    }

    pub fn interested_in_super_cluster(&self, change: &Change) -> &[InSuperCluster<P>] {
        self.in_super_cluster.get(&change.kind).map_or(&[], Vec::as_slice)
    }
}
