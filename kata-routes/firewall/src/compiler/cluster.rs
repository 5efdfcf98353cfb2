//! Every pod, namespace and NetworkPolicy of the super cluster, and what has changed among them.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::net::IpAddr;
use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kata_routes_table::{IpNet, Key};
use vc_tenancy::{BOUNDARY, keys};

use super::pod::Pod;
use super::policy::Policy;
use super::selector::Labels;

#[derive(Debug, PartialEq)]
pub struct Namespace {
    pub(crate) labels: Labels,
    /// The VirtualCluster's UID.
    pub(crate) tenant: Option<Arc<str>>,
    needs_no_boundary: bool,
}

impl From<ObjectMeta> for Namespace {
    fn from(metadata: ObjectMeta) -> Self {
        let annotation = |key| metadata.annotations.as_ref()?.get(key);
        Self {
            tenant: annotation(keys::VC_UID).map(|uid| uid.as_str().into()),
            // A control plane gets its boundary once it is up, and before anyone can use it.
            needs_no_boundary: annotation(keys::UNISOLATED).or(annotation(keys::ROOT_NAMESPACE)).is_some(),
            labels: metadata.labels.into(),
        }
    }
}

/// These are sets, so they are never larger than the cluster, however far behind their reader is.
#[derive(Default)]
pub struct Changes {
    /// Those that may have joined or left a group.
    pub addresses: HashSet<IpAddr>,
    /// Those whose pods may have other rights.
    pub namespaces: HashSet<Arc<str>>,
    /// Those of this node.
    pub pods: HashSet<Key>,
}

#[derive(Default)]
pub struct Cluster {
    namespaces: HashMap<Arc<str>, Namespace>,
    pods: BTreeMap<Key, Pod>,
    policies: BTreeMap<Key, Policy>,
    /// The pods whose status has each address.
    claims: HashMap<IpAddr, Vec<Key>>,
    local_pods: BTreeSet<Key>,
    pub(crate) service_ranges: Vec<IpNet>,
    pub(crate) changes: Changes,
}

impl Cluster {
    pub fn set_namespace(&mut self, name: Arc<str>, namespace: Option<Namespace>) {
        if self.namespaces.get(&name) == namespace.as_ref() {
            return;
        }
        self.changes.addresses.extend(within(&self.pods, &name).flat_map(|(_, pod)| &pod.addresses));
        self.changes.namespaces.insert(name.clone());
        match namespace {
            Some(namespace) => self.namespaces.insert(name, namespace),
            None => self.namespaces.remove(&name),
        };
    }

    pub fn set_policy(&mut self, key: Key, policy: Option<Policy>) {
        self.changes.namespaces.insert(key.namespace.clone());
        match policy {
            Some(policy) => self.policies.insert(key, policy),
            None => self.policies.remove(&key),
        };
    }

    pub fn set_pod(&mut self, key: Key, pod: Option<Pod>) {
        if self.pods.get(&key) == pod.as_ref() {
            return;
        }
        for address in self.pods.remove(&key).iter().flat_map(|before| &before.addresses) {
            self.changes.addresses.insert(*address);
            let mut claims = self.claims.remove(address).unwrap_or_default();
            claims.retain(|claim| *claim != key);
            self.claims.extend((!claims.is_empty()).then_some((*address, claims)));
        }
        if self.local_pods.remove(&key) {
            self.changes.pods.insert(key.clone());
        }
        let Some(pod) = pod else { return };
        for address in &pod.addresses {
            self.changes.addresses.insert(*address);
            self.claims.entry(*address).or_insert_with(|| Vec::with_capacity(1)).push(key.clone());
        }
        if pod.local.is_some() {
            self.local_pods.insert(key.clone());
            self.changes.pods.insert(key.clone());
        }
        self.pods.insert(key, pod);
    }

    pub fn set_service_ranges(&mut self, ranges: Vec<IpNet>) {
        self.service_ranges = ranges;
        self.changes.pods.extend(self.local_pods.iter().cloned());
    }

    pub fn pod(&self, key: &Key) -> Option<&Pod> {
        self.pods.get(key)
    }

    pub fn is_in_service_range(&self, address: IpAddr) -> bool {
        self.service_ranges.iter().any(|range| range.contains(&address))
    }

    /// The UID of the VirtualCluster that has this namespace.
    pub fn tenant_of(&self, namespace: &str) -> Option<&Arc<str>> {
        self.namespaces.get(namespace)?.tenant.as_ref()
    }

    /// Tenants' unfinished pods on this node.
    pub fn local_pods(&self) -> impl Iterator<Item = (&Key, &Pod)> {
        let of_tenants = self.local_pods.iter().filter(|key| self.tenant_of(&key.namespace).is_some());
        of_tenants.filter_map(|key| self.pods.get_key_value(key))
    }

    /// A stopped pod's status can still show an address that another pod has been given. That one alone has it,
    /// and if they can't be told apart, neither does.
    pub fn pod_at(&self, address: IpAddr) -> Option<(&Key, &Pod)> {
        let claims = || self.claims_to(address).filter(|(_, pod)| !pod.host_network);
        let latest = claims().map(|(_, pod)| pod.networked_at).max()?;
        let mut holders = claims().filter(|(_, pod)| pod.networked_at == latest);
        holders.next().filter(|_| holders.next().is_none())
    }

    /// The pods that selectors find at an address. All of a node's `hostNetwork` pods are at the node's.
    pub(crate) fn pods_at(&self, address: IpAddr) -> impl Iterator<Item = (&Key, &Pod)> {
        self.pod_at(address).into_iter().chain(self.claims_to(address).filter(|(_, pod)| pod.host_network))
    }

    pub(crate) fn claims_to(&self, address: IpAddr) -> impl Iterator<Item = (&Key, &Pod)> {
        self.claims.get(&address).into_iter().flatten().filter_map(|key| self.pods.get_key_value(key))
    }

    pub(crate) fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.claims.keys().copied()
    }

    pub(crate) fn addresses_in(&self, namespace: &str) -> impl Iterator<Item = IpAddr> {
        within(&self.pods, namespace).flat_map(|(_, pod)| pod.addresses.iter().copied())
    }

    pub(crate) fn namespace(&self, name: &str) -> Option<&Namespace> {
        self.namespaces.get(name)
    }

    pub(crate) fn namespace_names(&self) -> impl Iterator<Item = &Arc<str>> {
        self.namespaces.keys()
    }

    pub(crate) fn policies_in(&self, namespace: &str) -> impl Iterator<Item = (&Key, &Policy)> {
        within(&self.policies, namespace)
    }

    /// The syncer writes the boundary before any pod, but the two come by different watches.
    pub(crate) fn knows_boundary(&self, namespace: &str) -> bool {
        self.policies.contains_key(&Key::new(namespace, BOUNDARY))
            || self.namespaces.get(namespace).is_some_and(|it| it.needs_no_boundary)
    }
}

fn within<'a, T>(objects: &'a BTreeMap<Key, T>, namespace: &str) -> impl Iterator<Item = (&'a Key, &'a T)> {
    objects.range(Key::new(namespace, "")..).take_while(move |(key, _)| *key.namespace == *namespace)
}
