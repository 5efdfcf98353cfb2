//! Every Service of the super cluster, whose each is, and a view for each tenant that has a guest on this node.

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use kata_routes_table::{IpNet, Route};

use super::compile::{Rank, compile};
use super::objects::{Key, Service, Slice, Tenancy, Tenant};
use super::view::{View, sentinel};

/// Whose Services a guest gets.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Scope {
    Super,
    /// By the VirtualCluster's UID.
    Tenant(Arc<str>),
}

#[derive(Default)]
pub struct SharedCatalog(Mutex<Catalog>);

impl SharedCatalog {
    pub fn lock(&self) -> MutexGuard<'_, Catalog> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[derive(Default)]
pub struct Catalog {
    services: BTreeMap<Key, Service>,
    slices: HashMap<Key, Slice>,
    /// The slices of each Service, whether or not it exists yet.
    slices_of: HashMap<Key, Vec<Key>>,
    namespaces: HashMap<Arc<str>, Tenancy>,
    tenants: HashMap<Key, Tenant>,
    /// The super cluster's Services that a tenant gets too, by the namespace that says so.
    shares: HashMap<Arc<str>, (Scope, Vec<Key>)>,
    ranges: Vec<IpNet>,
    zone: Option<String>,
    views: HashMap<Scope, View>,
}

impl Catalog {
    pub fn set_service(&mut self, key: Key, service: Option<Service>) {
        match service {
            Some(service) => self.services.insert(key.clone(), service),
            None => self.services.remove(&key),
        };
        self.refresh(&key);
    }

    pub fn set_slice(&mut self, key: Key, slice: Option<Slice>) {
        let service_of = |slice: &Slice| Key { namespace: key.namespace.clone(), name: slice.service.clone() };
        let before = self.slices.remove(&key).as_ref().map(service_of);
        if let Some((service, mut siblings)) = before.as_ref().and_then(|it| self.slices_of.remove_entry(it)) {
            siblings.retain(|sibling| *sibling != key);
            self.slices_of.extend((!siblings.is_empty()).then_some((service, siblings)));
        }
        let after = slice.as_ref().map(service_of);
        if let Some((service, slice)) = after.clone().zip(slice) {
            self.slices_of.entry(service).or_default().push(key.clone());
            self.slices.insert(key, slice);
        }
        before.iter().filter(|_| before != after).chain(&after).for_each(|service| self.refresh(service));
    }

    pub fn set_namespace(&mut self, name: Arc<str>, tenancy: Option<Tenancy>) {
        if self.namespaces.get(&name) == tenancy.as_ref() {
            return;
        }
        let services: Vec<_> = self.services_in(&name).cloned().collect();
        if let Some(view) = self.scope_of(&name).and_then(|scope| self.views.get_mut(&scope)) {
            services.iter().for_each(|service| view.set(Some(service.clone()), Vec::new()));
        }
        match tenancy {
            Some(tenancy) => self.namespaces.insert(name, tenancy),
            None => self.namespaces.remove(&name),
        };
        services.iter().for_each(|service| self.refresh(service));
    }

    /// Takes in what a namespace of a tenant says is shared with it.
    pub fn set_shared(&mut self, namespace: Arc<str>, services: Vec<Key>) {
        let scope = self.scope_of(&namespace).filter(|scope| *scope != Scope::Super && !services.is_empty());
        let before = self.shares.remove(&namespace);
        self.shares.extend(scope.map(|scope| (namespace.clone(), (scope, services))));
        let after = self.shares.get(&namespace).cloned();
        for (scope, services) in before.iter().chain(&after).filter(|_| before != after) {
            services.iter().for_each(|service| self.refresh_in(scope, service));
        }
    }

    pub fn set_tenant(&mut self, key: Key, tenant: Option<Tenant>) {
        let after = tenant.as_ref().and_then(|tenant| tenant.api_server.clone());
        let before = match tenant {
            Some(tenant) => self.tenants.insert(key, tenant),
            None => self.tenants.remove(&key),
        };
        before.and_then(|tenant| tenant.api_server).iter().chain(&after).for_each(|service| self.refresh(service));
    }

    pub fn set_zone(&mut self, zone: Option<String>) {
        if self.zone != zone {
            self.zone = zone;
            self.services.keys().cloned().collect::<Vec<_>>().iter().for_each(|service| self.refresh(service));
        }
    }

    pub fn set_ranges(&mut self, ranges: Vec<IpNet>) {
        self.views.values_mut().for_each(|view| view.set(None, built_in(&ranges)));
        self.ranges = ranges;
    }

    /// Compiles the view if it has to. It is kept while someone subscribes to it.
    pub fn view(&mut self, scope: &Scope) -> &View {
        let view = self.views.remove(scope).unwrap_or_else(|| {
            let mut view = View::new();
            view.set(None, built_in(&self.ranges));
            let namespaces = self.namespaces.keys().filter(|name| self.scope_of(name).as_ref() == Some(scope));
            for service in namespaces.flat_map(|name| self.services_in(name)).chain(self.shared_with(scope)) {
                view.set(Some(service.clone()), self.routes(scope, service));
            }
            view
        });
        self.views.entry(scope.clone()).or_insert(view)
    }

    /// The Services that would make this scope's table too large.
    pub fn left_out(&self, scope: &Scope) -> impl Iterator<Item = &Key> + use<'_> {
        self.views.get(scope).into_iter().flat_map(View::left_out)
    }

    pub fn drop_unused_views(&mut self) {
        self.views.retain(|_, view| view.is_used());
    }

    /// `None` for a namespace that has not been seen yet. Its Services go to nobody, and its pods wait.
    pub fn scope_of(&self, namespace: &str) -> Option<Scope> {
        Some(match self.namespaces.get(namespace)? {
            Tenancy::Super => Scope::Super,
            Tenancy::Tenant { uid, .. } => Scope::Tenant(uid.clone()),
        })
    }

    /// The VirtualCluster's namespace and name.
    pub fn tenant_name(&self, scope: &Scope) -> Option<&Key> {
        self.tenant(scope).map(|(key, _)| key)
    }

    /// For a sentence.
    pub fn owner_name(&self, scope: &Scope) -> String {
        self.tenant_name(scope).map_or_else(|| "the super cluster".to_owned(), |name| format!("tenant {name}"))
    }

    /// An object's name as its owner knows it.
    pub fn own_name(&self, key: &Key) -> Key {
        match self.namespaces.get(&key.namespace) {
            Some(Tenancy::Tenant { namespace: Some(namespace), .. }) => Key::new(namespace, &key.name),
            Some(Tenancy::Tenant { .. }) if self.is_offered(key) => Key::new("default", "kubernetes"),
            _ => key.clone(),
        }
    }

    /// The Services that guests of this scope get.
    pub fn offered(&self, scope: &Scope) -> impl Iterator<Item = (&Key, &Service)> {
        self.services.iter().filter(move |(key, _)| self.gets(scope, key))
    }

    pub fn service(&self, key: &Key) -> Option<&Service> {
        self.services.get(key)
    }

    /// Anyone's Service that has this address.
    pub fn service_at(&self, address: IpAddr) -> Option<&Key> {
        self.services.iter().find_map(|(key, service)| service.has_address(address).then_some(key))
    }

    fn tenant(&self, scope: &Scope) -> Option<(&Key, &Tenant)> {
        self.tenants.iter().find(|(_, tenant)| matches!(scope, Scope::Tenant(uid) if *uid == tenant.uid))
    }

    fn shared_with(&self, scope: &Scope) -> impl Iterator<Item = &Key> {
        self.shares.values().filter(move |(own, _)| own == scope).flat_map(|(_, services)| services)
    }

    fn gets(&self, scope: &Scope, service: &Key) -> bool {
        match self.scope_of(&service.namespace) {
            Some(owner) if owner == *scope => self.is_offered(service),
            Some(Scope::Super) => self.shared_with(scope).any(|shared| shared == service),
            _ => false,
        }
    }

    /// Of a root namespace, the tenant gets only its apiserver.
    fn is_offered(&self, key: &Key) -> bool {
        match self.namespaces.get(&key.namespace) {
            Some(Tenancy::Tenant { uid, namespace: None }) => {
                let tenant = self.tenant(&Scope::Tenant(uid.clone()));
                tenant.is_some_and(|(_, tenant)| tenant.api_server.as_ref() == Some(key))
            }
            known => known.is_some(),
        }
    }

    fn services_in(&self, namespace: &str) -> impl Iterator<Item = &Key> {
        let from = self.services.range(Key::new(namespace, "")..).map(|(key, _)| key);
        from.take_while(move |key| *key.namespace == *namespace)
    }

    fn routes(&self, scope: &Scope, key: &Key) -> Vec<(Rank, Route)> {
        let Some(service) = self.services.get(key).filter(|_| self.gets(scope, key)) else { return Vec::new() };
        let slices = self.slices_of.get(key).into_iter().flatten().filter_map(|slice| self.slices.get(slice));
        compile(key, service, &slices.collect::<Vec<_>>(), self.zone.as_deref())
    }

    fn refresh(&mut self, service: &Key) {
        let sharers =
            self.shares.values().filter(|(_, services)| services.contains(service)).map(|(scope, _)| scope.clone());
        let scopes: Vec<Scope> = self.scope_of(&service.namespace).into_iter().chain(sharers).collect();
        scopes.iter().for_each(|scope| self.refresh_in(scope, service));
    }

    fn refresh_in(&mut self, scope: &Scope, service: &Key) {
        if !self.views.contains_key(scope) {
            return;
        }
        self.place(scope, service);
        // The change may have made room.
        loop {
            let Some(waiting) = self.left_out(scope).find(|key| *key != service).cloned() else { break };
            if !self.place(scope, &waiting) {
                break;
            }
        }
    }

    /// Returns whether the view has room for the Service.
    fn place(&mut self, scope: &Scope, service: &Key) -> bool {
        let routes = self.routes(scope, service);
        self.views.get_mut(scope).is_some_and(|view| {
            view.set(Some(service.clone()), routes);
            !view.left_out().contains(service)
        })
    }
}

fn built_in(ranges: &[IpNet]) -> Vec<(Rank, Route)> {
    ranges.iter().copied().map(Route::range).chain([sentinel()]).map(|route| (Rank::BuiltIn, route)).collect()
}

#[cfg(test)]
mod tests {
    use kata_routes_table::Protocol;
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::super::objects::{Endpoint, Port};
    use super::*;

    fn scopes() -> [Scope; 3] {
        [Scope::Super, Scope::Tenant("0".into()), Scope::Tenant("1".into())]
    }

    /// One of each sort of watch event, made of a few small numbers.
    fn apply(catalog: &mut Catalog, (kind, [namespace, name, variant], exists): (u8, [u8; 3], bool)) {
        let key = Key::new(&namespace.to_string(), &name.to_string());
        let ports = [Port { name: "".into(), protocol: Protocol::Tcp, number: 80 }].into();
        let (cluster_ips, external_ips) =
            ([[10, 96, namespace, name].into()].into(), [[1, 1, 1, variant].into()].into());
        let (address, for_zones) = ([10, 0, 0, name].into(), [name.to_string()].into());
        let endpoint = Endpoint {
            address,
            ready: true,
            serving: true,
            terminating: false,
            local: true,
            for_this_node: None,
            for_zones,
        };
        match kind {
            0 => catalog.set_service(
                key,
                exists.then_some(Service {
                    cluster_ips,
                    external_ips,
                    ports,
                    affinity_seconds: None,
                    local: false,
                    external_name: None,
                }),
            ),
            1 => catalog.set_slice(
                key,
                exists.then(|| Slice { service: variant.to_string().into(), ports, endpoints: [endpoint].into() }),
            ),
            2 => {
                let tenant =
                    Tenancy::Tenant { uid: name.to_string().into(), namespace: (variant > 0).then(String::new) };
                catalog.set_namespace(key.namespace, exists.then_some(if name == 2 { Tenancy::Super } else { tenant }));
            }
            3 => {
                let uid = variant.to_string();
                let tenant = Tenant { uid: uid.as_str().into(), api_server: Some(key) };
                catalog.set_tenant(Key::new("default", &uid), exists.then_some(tenant));
            }
            _ => catalog.set_zone(exists.then(|| variant.to_string())),
        }
    }

    #[test]
    fn a_tenant_gets_a_service_of_the_super_cluster_while_it_is_shared() {
        let (mut catalog, [_, own, neighbour]) = (Catalog::default(), scopes());
        // The namespaces 0 and 1 are tenants', 2 is the super cluster's, and each has the Service 0.
        for namespace in 0..3 {
            apply(&mut catalog, (2, [namespace, namespace, 1], true));
            apply(&mut catalog, (0, [namespace, 0, namespace], true));
        }
        let gets = |catalog: &mut Catalog, scope: &Scope, namespace: u8| {
            catalog.view(scope).table().get(Route::other_ports([10, 96, namespace, 0].into()).destination).is_some()
        };
        assert!(!gets(&mut catalog, &own, 2));
        catalog.set_shared("0".into(), vec![Key::new("2", "0"), Key::new("1", "0")]);
        assert!(gets(&mut catalog, &own, 2) && !gets(&mut catalog, &own, 1) && !gets(&mut catalog, &neighbour, 2));
        apply(&mut catalog, (0, [2, 0, 2], false));
        assert!(!gets(&mut catalog, &own, 2));
        apply(&mut catalog, (0, [2, 0, 2], true));
        assert!(gets(&mut catalog, &own, 2));
        catalog.set_shared("0".into(), Vec::new());
        assert!(!gets(&mut catalog, &own, 2));
    }

    #[test]
    fn a_service_that_would_make_a_view_too_large_waits_for_room() {
        let (mut catalog, key) = (Catalog::default(), |host: u8| Key::new("a", &host.to_string()));
        catalog.set_namespace("a".into(), Some(Tenancy::Super));
        catalog.view(&Scope::Super);
        for host in 0..10 {
            let ports =
                (0..1000).map(|number| Port { name: format!("p{number}").into(), protocol: Protocol::Tcp, number });
            let (ready, serving, terminating, local, for_this_node) = (true, true, false, false, None);
            let endpoints = (0..100).map(|last| IpAddr::from([10, 0, 0, last]));
            let endpoints = endpoints.map(|address| Endpoint {
                address,
                ready,
                serving,
                terminating,
                local,
                for_this_node,
                for_zones: [].into(),
            });
            let slice =
                Slice { service: key(host).name, ports: ports.clone().collect(), endpoints: endpoints.collect() };
            let (cluster_ips, external_ips) = ([[10, 96, 0, host].into()].into(), [].into());
            catalog.set_slice(key(host), Some(slice));
            catalog.set_service(
                key(host),
                Some(Service {
                    cluster_ips,
                    external_ips,
                    ports: ports.collect(),
                    affinity_seconds: None,
                    local,
                    external_name: None,
                }),
            );
        }
        let has_last = |catalog: &mut Catalog| {
            catalog.view(&Scope::Super).table().get(Route::other_ports([10, 96, 0, 9].into()).destination).is_some()
        };
        assert_eq!(Vec::from_iter(catalog.left_out(&Scope::Super)), [&key(9)]);
        assert!(!has_last(&mut catalog));
        catalog.set_service(key(0), None);
        assert_eq!(catalog.left_out(&Scope::Super).count(), 0);
        assert!(has_last(&mut catalog));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_view_that_follows_events_equals_a_new_one_and_holds_only_its_own(
            events in vec((0..5_u8, [0..3_u8, 0..3, 0..3], proptest::bool::weighted(0.8)), 0..80),
        ) {
            let mut catalog = Catalog::default();
            scopes().iter().for_each(|scope| _ = catalog.view(scope));
            events.into_iter().for_each(|event| apply(&mut catalog, event));
            let followed = scopes().map(|scope| catalog.view(&scope).table().clone());
            catalog.drop_unused_views();
            for (scope, table) in scopes().iter().zip(followed) {
                prop_assert_eq!(catalog.view(scope).table(), &table);
                for route in table.routes() {
                    if let IpAddr::V4(address) = route.destination.address()
                        && let [10, 96, namespace, _] = address.octets()
                    {
                        prop_assert_eq!(catalog.scope_of(&namespace.to_string()), Some(scope.clone()));
                    }
                }
            }
        }
    }
}
