//! The routing table that the guests of one tenant share, and its recent history.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::sync::Arc;

use kata_routes_table::{Action, Destination, Frontend, Protocol, Route, Table};
use tokio::sync::watch;
use tokio::time::Instant;
use vc_proto::Commit;
use vc_tenancy::gate::{LISTENER, SENTINEL};

use super::compile::Rank;
use super::objects::Key;

/// How many changed routes are remembered. A guest that is further behind gets a snapshot, so none needs a queue.
const JOURNAL_LENGTH: usize = 4096;

/// The size of a view, in endpoint entries of 32 bytes. A Service that would take it past this is left out.
const MAX_WEIGHT: usize = 1_000_000;
/// What a route costs besides its endpoints.
const ROUTE_WEIGHT: usize = 10;

/// The route that opens the start gate.
pub fn sentinel() -> Route {
    let destination = Destination::Port(Frontend::new(SENTINEL.into(), Protocol::Tcp));
    Route::new(destination, Action::Forward { backends: vec![LISTENER.into()], affinity: None })
}

/// A snapshot, or a delta if its commit has a base.
pub struct Update {
    pub put: Vec<Arc<Route>>,
    pub remove: Vec<Destination>,
    pub commit: Commit,
}

pub struct View {
    table: Table,
    /// What each Service asks for. The first claim to a destination is in the table.
    claims: BTreeMap<(Destination, Rank, Option<Key>), Arc<Route>>,
    claimed: HashMap<Option<Key>, Box<[(Destination, Rank)]>>,
    weight: usize,
    left_out: BTreeSet<Key>,
    /// Each changed route is a generation, so the last entry is the current one.
    journal: VecDeque<(Destination, Instant)>,
    generation: watch::Sender<u64>,
}

impl View {
    pub fn new() -> Self {
        Self {
            table: Table::default(),
            claims: BTreeMap::new(),
            claimed: HashMap::new(),
            weight: 0,
            left_out: BTreeSet::new(),
            journal: VecDeque::new(),
            generation: watch::Sender::new(0),
        }
    }

    pub fn table(&self) -> &Table {
        &self.table
    }

    pub fn generation(&self) -> u64 {
        *self.generation.borrow()
    }

    pub fn subscribe(&self) -> watch::Receiver<u64> {
        self.generation.subscribe()
    }

    pub fn is_used(&self) -> bool {
        !self.generation.is_closed()
    }

    /// The Services for which there was no room.
    pub fn left_out(&self) -> &BTreeSet<Key> {
        &self.left_out
    }

    /// Replaces the routes of one Service, or with `None` the built-in ones.
    pub fn set(&mut self, service: Option<Key>, mut routes: Vec<(Rank, Route)>) {
        let before = self.claimed.remove(&service).unwrap_or_default();
        for &(destination, rank) in &before {
            self.weight -= self.claims.remove(&(destination, rank, service.clone())).as_deref().map_or(0, weight);
        }
        if let Some(key) = &service {
            self.left_out.remove(key);
            if !routes.is_empty()
                && self.weight + routes.iter().map(|(_, route)| weight(route)).sum::<usize>() > MAX_WEIGHT
            {
                self.left_out.insert(key.clone());
                routes.clear();
            }
        }
        let after: Box<[_]> = routes.iter().map(|(rank, route)| (route.destination, *rank)).collect();
        for (rank, route) in routes {
            self.weight += weight(&route);
            let twin = self.claims.insert((route.destination, rank, service.clone()), Arc::new(route));
            self.weight -= twin.as_deref().map_or(0, weight);
        }
        before.iter().chain(&after).for_each(|(destination, _)| self.settle(*destination));
        if !after.is_empty() {
            self.claimed.insert(service, after);
        }
    }

    /// The Service whose route to `destination` is in the table.
    pub fn service_of(&self, destination: Destination) -> Option<&Key> {
        self.winner(destination)?.0.as_ref()
    }

    /// What brings a guest from generation `held` to the current one.
    pub fn update(&self, held: Option<u64>) -> Update {
        let changes = held.and_then(|held| self.changes_since(held));
        let base = held.filter(|_| changes.is_some());
        let commit = Commit { base, generation: self.generation(), digest: self.table.digest() };
        let Some(changes) = changes else {
            return Update { put: self.table.routes().cloned().collect(), remove: Vec::new(), commit };
        };
        let changed: BTreeSet<_> = changes.map(|(destination, _)| *destination).collect();
        Update {
            put: changed.iter().filter_map(|destination| self.table.get(*destination).cloned()).collect(),
            remove: changed.into_iter().filter(|destination| self.table.get(*destination).is_none()).collect(),
            commit,
        }
    }

    /// When the oldest remembered change after generation `held` was made.
    pub fn stale_since(&self, held: u64) -> Option<Instant> {
        self.changes_since(held).map_or(self.journal.front(), |mut changes| changes.next()).map(|(_, time)| *time)
    }

    fn changes_since(&self, held: u64) -> Option<impl Iterator<Item = &(Destination, Instant)>> {
        let missed = self.generation().checked_sub(held)?.try_into().ok()?;
        Some(self.journal.range(self.journal.len().checked_sub(missed)?..))
    }

    fn winner(&self, destination: Destination) -> Option<(&Option<Key>, &Arc<Route>)> {
        let ((found, _, service), route) = self.claims.range((destination, Rank::BuiltIn, None)..).next()?;
        (*found == destination).then_some((service, route))
    }

    fn settle(&mut self, destination: Destination) {
        let route = self.winner(destination).map(|(_, route)| route.clone());
        if self.table.set(destination, route.clone()) != route {
            if self.journal.len() == JOURNAL_LENGTH {
                self.journal.pop_front();
            }
            self.journal.push_back((destination, Instant::now()));
            self.generation.send_modify(|generation| *generation += 1);
        }
    }
}

fn weight(route: &Route) -> usize {
    ROUTE_WEIGHT + route.backends().len() + route.draining.len()
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn claim(port: u16, rank: Rank, action: Action) -> (Rank, Route) {
        (rank, Route::new(Destination::Port(Frontend::new(([10, 96, 0, 1], port).into(), Protocol::Tcp)), action))
    }

    #[test]
    fn an_external_address_never_takes_a_cluster_ip() {
        let (mut view, first, owner) = (View::new(), Key::new("a", "a"), Key::new("z", "z"));
        let destination = claim(80, Rank::External, Action::Drop).1.destination;
        view.set(Some(first.clone()), vec![claim(80, Rank::External, Action::Drop)]);
        view.set(Some(owner.clone()), vec![claim(80, Rank::ClusterIp, Action::Reject)]);
        assert_eq!(view.service_of(destination), Some(&owner));
        view.set(Some(owner), Vec::new());
        assert_eq!(view.service_of(destination), Some(&first));
        assert_eq!(view.table().get(destination).unwrap().action, Action::Drop);
    }

    #[test]
    fn a_guest_behind_the_journal_gets_a_snapshot() {
        let mut view = View::new();
        let routes = (0..=JOURNAL_LENGTH as u16).map(|port| claim(port, Rank::ClusterIp, Action::Drop));
        view.set(Some(Key::new("a", "a")), routes.collect());
        assert_eq!(view.update(Some(0)).commit.base, None);
        assert_eq!(view.update(Some(1)).commit.base, Some(1));
        assert_eq!(view.journal.len(), JOURNAL_LENGTH);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn deltas_add_up_to_the_table(steps in vec(("[abc]", vec((0..4_u16, any::<bool>()), 0..3), any::<bool>()), 0..30)) {
            let (mut view, mut guest, mut held) = (View::new(), Table::default(), 0);
            for (name, ports, listens) in steps {
                let action = |drops| if drops { Action::Drop } else { Action::Reject };
                let routes = ports.into_iter().map(|(port, drops)| claim(port, Rank::External, action(drops)));
                view.set(Some(Key::new("a", &name)), routes.collect());
                if listens {
                    let update = view.update(Some(held));
                    update.put.into_iter().for_each(|route| drop(guest.set(route.destination, Some(route))));
                    update.remove.into_iter().for_each(|destination| drop(guest.set(destination, None)));
                    held = update.commit.generation;
                    prop_assert_eq!(&guest, view.table());
                }
            }
        }
    }
}
