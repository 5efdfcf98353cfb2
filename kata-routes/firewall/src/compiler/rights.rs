//! What one pod may do: the rules of all policies that select it.

use std::collections::HashSet;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use kata_routes_table::{Key, Protocol};

use super::cluster::Cluster;
use super::group::{Definition, Group, Groups};
use super::pod::Pod;
use super::policy::{Direction, Port, PortRange, Rule};
use super::ranges::Ranges;

/// In each direction. A packet may be compared with all of them, in the node's time.
const MAX_RULES: usize = 1000;
/// In each direction. The kernel holds them for each pod, in the node's memory.
const MAX_ADDRESSES: usize = 50_000;
/// What a group counts as at least, since each is looked at whenever a pod changes. So there are at most 200.
const LEAST_GROUP: usize = 250;

/// By [`Direction`]. `None` where no policy selects the pod, which allows everything.
#[derive(Clone, Debug, PartialEq)]
pub struct Rights([Option<Vec<Permit>>; 2]);

#[derive(Clone, Debug, PartialEq)]
pub struct Permit {
    /// The name of the policy that gives it.
    pub policy: Arc<str>,
    pub remote: Remote,
    /// The server's. `None` is any protocol and port.
    pub ports: Option<Vec<PortRange>>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Remote {
    Anyone,
    /// If the group has ports, only on these.
    Pods(Arc<Group>),
    Addresses {
        ranges: Ranges,
        except: Arc<Group>,
    },
}

/// Why a connection does not pass.
#[derive(Debug, PartialEq)]
pub struct Refusal {
    pub direction: Direction,
    /// Whose firewall drops it.
    pub pod: Key,
    /// Those that select the pod. None of them has a rule for it.
    pub policies: Vec<Key>,
}

impl Rights {
    pub const NONE: Self = Self([Some(Vec::new()), Some(Vec::new())]);

    /// `None` for a pod of no tenant.
    pub fn of(cluster: &Cluster, key: &Key, pod: &Pod) -> Option<Self> {
        let tenant = cluster.tenant_of(&key.namespace)?;
        Some(Self(Direction::BOTH.map(|direction| {
            let mut policies = selecting(cluster, key, pod, direction).peekable();
            policies.peek()?;
            let rules = policies.flat_map(|(policy, rules)| rules.iter().map(move |rule| (policy, rule)));
            let permits = rules.flat_map(|(policy, rule)| permits(&policy.name, rule, direction, tenant, pod));
            Some(permits.take(MAX_RULES + 1).collect())
        })))
    }

    pub fn permits(&self, direction: Direction) -> Option<&[Permit]> {
        self.0[direction as usize].as_deref()
    }

    pub fn groups(&self, direction: Direction) -> impl Iterator<Item = &Arc<Group>> {
        self.permits(direction).into_iter().flatten().filter_map(Permit::group)
    }

    /// Has `groups` follow what these rights need, and drops the permits past the limits. Says so if there are any.
    pub fn fit(&mut self, cluster: &Cluster, groups: &mut Groups) -> Option<String> {
        let mut complaint = None;
        for (direction, permits) in Direction::BOTH.into_iter().zip(&mut self.0) {
            let Some(permits) = permits else { continue };
            let (mut rules, mut addresses, mut counted) = (0, 0, HashSet::new());
            let too_much = permits.iter().position(|permit| {
                rules += permit.ports.as_ref().map_or(1, Vec::len);
                // Rules with the same peers share their sets.
                if let Some(group) = permit.group().filter(|group| counted.insert(&group.name)) {
                    addresses += groups.follow(cluster, group).max(LEAST_GROUP);
                    if let Remote::Addresses { ranges, .. } = &permit.remote {
                        addresses += ranges.iter().len();
                    }
                }
                rules > MAX_RULES || addresses > MAX_ADDRESSES
            });
            if let Some(index) = too_much {
                complaint = Some(format!(
                    "its {direction} policies need more than {MAX_RULES} rules or {MAX_ADDRESSES} addresses, so what \
                     {} and those after it allow is partly refused",
                    permits[index].policy
                ));
                permits.truncate(index);
            }
        }
        complaint
    }

    fn allow(&self, cluster: &Cluster, direction: Direction, remote: IpAddr, protocol: Protocol, port: u16) -> bool {
        let is_allowed = |permit: &Permit| {
            let is_peer = match &permit.remote {
                Remote::Anyone => true,
                Remote::Pods(group) => {
                    group.members_at(cluster, remote).contains(&(remote, if group.has_ports() { port } else { 0 }))
                }
                Remote::Addresses { ranges, except } => {
                    ranges.contains(remote) && except.members_at(cluster, remote).is_empty()
                }
            };
            is_peer && permit.ports.as_ref().is_none_or(|ports| ports.iter().any(|it| it.contains(protocol, port)))
        };
        self.permits(direction).is_none_or(|permits| permits.iter().any(is_allowed))
    }
}

impl Permit {
    fn group(&self) -> Option<&Arc<Group>> {
        match &self.remote {
            Remote::Anyone => None,
            Remote::Pods(group) | Remote::Addresses { except: group, .. } => Some(group),
        }
    }
}

impl Cluster {
    /// What becomes of a new connection, at both of its ends.
    pub fn judge(&self, from: IpAddr, to: SocketAddr, protocol: Protocol) -> Result<(), Refusal> {
        for (direction, own, remote) in [(Direction::Egress, from, to.ip()), (Direction::Ingress, to.ip(), from)] {
            if let Some((key, pod)) = self.pod_at(own).filter(|_| own != remote)
                && let Some(mut rights) = Rights::of(self, key, pod)
            {
                rights.fit(self, &mut Groups::default());
                if !rights.allow(self, direction, remote, protocol, to.port()) {
                    let policies = selecting(self, key, pod, direction).map(|(policy, _)| policy.clone()).collect();
                    return Err(Refusal { direction, pod: key.clone(), policies });
                }
            }
        }
        Ok(())
    }
}

fn selecting<'a>(
    cluster: &'a Cluster,
    key: &Key,
    pod: &Pod,
    direction: Direction,
) -> impl Iterator<Item = (&'a Key, &'a [Rule])> {
    let policies = cluster.policies_in(&key.namespace).filter(|(_, policy)| policy.pods.matches(&pod.labels));
    policies.filter_map(move |(key, policy)| Some((key, policy.rules[direction as usize].as_deref()?)))
}

fn permits(policy: &Arc<str>, rule: &Rule, direction: Direction, tenant: &Arc<str>, pod: &Pod) -> Vec<Permit> {
    let permit = |remote, ports| Permit { policy: policy.clone(), remote, ports };
    let (mut permits, mut numbered) = (Vec::new(), Vec::new());
    for port in rule.ports.iter().flatten().take(MAX_RULES + 1) {
        match (port, direction) {
            (Port::Numbered(range), _) => numbered.push(*range),
            // A name is always the server's.
            (&Port::Named(protocol, ref name), Direction::Ingress) => {
                numbered.extend(pod.ports_named(name, protocol).map(|first| PortRange {
                    protocol,
                    first,
                    last: first,
                }));
            }
            (&Port::Named(protocol, ref name), Direction::Egress) => {
                let (peers, name) = (rule.peers.clone(), name.clone());
                let group = Group::new(tenant, Definition::NamedPorts { peers, protocol, name });
                permits.push(permit(Remote::Pods(group), Some(vec![PortRange { protocol, first: 0, last: u16::MAX }])));
            }
        }
    }
    if rule.ports.is_some() && numbered.is_empty() {
        return permits;
    }
    let ports = rule.ports.is_some().then_some(numbered);
    let Some(peers) = &rule.peers else {
        permits.push(permit(Remote::Anyone, ports));
        return permits;
    };
    if !peers.selectors.is_empty() {
        permits.push(permit(Remote::Pods(Group::new(tenant, Definition::Selected(peers.clone()))), ports.clone()));
    }
    if !peers.ranges.is_empty() {
        let except = Group::new(tenant, Definition::Strangers(peers.clone()));
        permits.push(permit(Remote::Addresses { ranges: peers.ranges.clone(), except }, ports));
    }
    permits
}
