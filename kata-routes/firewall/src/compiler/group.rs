//! The pods that a rule stands for. They are kept apart from the rules, so a pod's coming or going changes no rule.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::net::IpAddr;
use std::sync::Arc;

use kata_routes_table::{Key, Protocol};

use super::cluster::Cluster;
use super::pod::Pod;
use super::policy::{Namespaces, Peers};

/// An address, with a port in a group of named ports and with 0 in the others.
pub type Member = (IpAddr, u16);

#[derive(Debug)]
pub struct Group {
    /// The same for the same definition, so that pods share a group and a restart finds it in the kernel.
    pub name: String,
    /// Of the pod whose rule it is.
    tenant: Arc<str>,
    definition: Definition,
}

#[derive(Debug)]
pub(crate) enum Definition {
    /// The pods that the selectors match.
    Selected(Arc<Peers>),
    /// The pods in the ranges that are not the tenant's. No `ipBlock` matches them.
    Strangers(Arc<Peers>),
    /// The ports of this name, on these peers or on any pod.
    NamedPorts { peers: Option<Arc<Peers>>, protocol: Protocol, name: String },
}

impl PartialEq for Group {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Group {
    pub(crate) fn new(tenant: &Arc<str>, definition: Definition) -> Arc<Self> {
        let (kind, peers, port) = match &definition {
            Definition::Selected(peers) => ("pods", Some(peers), ""),
            Definition::Strangers(peers) => ("strangers", Some(peers), ""),
            Definition::NamedPorts { peers, protocol, name } => (protocol.name(), peers.as_ref(), name.as_str()),
        };
        let peers = peers.map_or(0, |peers| peers.digest).to_be_bytes();
        let digest = kata_routes_table::hash(&[tenant.as_bytes(), &peers, port.as_bytes()]);
        Arc::new(Self { name: format!("{kind}-{digest:016x}"), tenant: tenant.clone(), definition })
    }

    pub fn has_ports(&self) -> bool {
        matches!(self.definition, Definition::NamedPorts { .. })
    }

    pub fn members_at(&self, cluster: &Cluster, address: IpAddr) -> BTreeSet<Member> {
        let is_own = |key: &Key| cluster.tenant_of(&key.namespace) == Some(&self.tenant);
        let is_member = match &self.definition {
            Definition::Selected(peers) => cluster.pods_at(address).any(|pod| peers.select(cluster, pod)),
            Definition::Strangers(peers) => {
                peers.ranges.contains(address)
                    && cluster.claims_to(address).any(|(_, pod)| !pod.host_network)
                    && !cluster.pod_at(address).is_some_and(|(key, _)| is_own(key))
            }
            Definition::NamedPorts { peers, protocol, name } => {
                let is_peer = |pod: &(&Key, &Pod)| {
                    peers.as_ref().is_none_or(|peers| {
                        peers.select(cluster, *pod) || (peers.ranges.contains(address) && is_own(pod.0))
                    })
                };
                let ports = cluster.pods_at(address).filter(is_peer).flat_map(|it| it.1.ports_named(name, *protocol));
                return ports.map(|port| (address, port)).collect();
            }
        };
        is_member.then_some((address, 0)).into_iter().collect()
    }

    pub fn members(&self, cluster: &Cluster) -> BTreeSet<Member> {
        let members_at = |address| self.members_at(cluster, address);
        let (Definition::Selected(peers) | Definition::NamedPorts { peers: Some(peers), .. }) = &self.definition else {
            return cluster.addresses().flat_map(members_at).collect();
        };
        let is_in_scope = |name: &&Arc<str>| {
            peers.selectors.iter().any(|it| it.namespaces.contain(cluster, name))
                || (self.has_ports() && cluster.tenant_of(name) == Some(&self.tenant))
        };
        let namespaces = cluster.namespace_names().filter(is_in_scope);
        namespaces.flat_map(|name| cluster.addresses_in(name)).flat_map(members_at).collect()
    }
}

impl Peers {
    fn select(&self, cluster: &Cluster, (key, pod): (&Key, &Pod)) -> bool {
        self.selectors.iter().any(|it| it.pods.matches(&pod.labels) && it.namespaces.contain(cluster, &key.namespace))
    }
}

impl Namespaces {
    /// One that has not been seen yet is in none.
    fn contain(&self, cluster: &Cluster, name: &str) -> bool {
        cluster.namespace(name).is_some_and(|namespace| match self {
            Self::Named(own) => **own == *name,
            Self::Selected(selector) => selector.matches(&namespace.labels),
        })
    }
}

#[derive(Debug, Default)]
pub struct Delta {
    pub joined: Vec<Member>,
    pub left: Vec<Member>,
}

/// The members of the groups that this node's pods have in their rights.
#[derive(Default)]
pub struct Groups(HashMap<String, (Arc<Group>, BTreeSet<Member>)>);

impl Groups {
    /// Starts to follow a group, and returns its size.
    pub fn follow(&mut self, cluster: &Cluster, group: &Arc<Group>) -> usize {
        self.0.entry(group.name.clone()).or_insert_with(|| (group.clone(), group.members(cluster))).1.len()
    }

    pub fn members(&self, group: &Group) -> impl Iterator<Item = Member> {
        self.0.get(&group.name).into_iter().flat_map(|(_, members)| members.iter().copied())
    }

    /// Looks at these addresses again, and returns what has changed, by group name.
    pub fn update(&mut self, cluster: &Cluster, addresses: &HashSet<IpAddr>) -> HashMap<String, Delta> {
        let mut deltas = HashMap::new();
        for (name, (group, members)) in &mut self.0 {
            let mut delta = Delta::default();
            for &address in addresses {
                let after = group.members_at(cluster, address);
                delta.left.extend(members.range((address, 0)..=(address, u16::MAX)).filter(|it| !after.contains(it)));
                delta.joined.extend(after.into_iter().filter(|member| members.insert(*member)));
            }
            for member in &delta.left {
                members.remove(member);
            }
            if !delta.joined.is_empty() || !delta.left.is_empty() {
                deltas.insert(name.clone(), delta);
            }
        }
        deltas
    }

    pub fn keep_only<'a>(&mut self, used: impl Iterator<Item = &'a Arc<Group>>) {
        let used: HashSet<_> = used.map(|group| &group.name).collect();
        self.0.retain(|name, _| used.contains(name));
    }
}
