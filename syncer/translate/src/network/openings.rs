//! Gaps in the boundary for some ports of some pods: what a tenant has published, and the ways to the nodes' resolvers
//! and to shared Services.
//!
//! A policy has one selector, so an opening is one policy for the pods that none of the tenant's selects, and one more
//! for each of the tenant's policies that lets something through it.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use ipnet::IpNet;
use serde_json::{Value, json};
use vc_tenancy::keys;
use vc_tenancy::names::short_hash;

use super::peers::{self, Bounds, DNS_PORT, Direction};
use super::rules::{self, Rule, protocol};
use crate::containers::containers;
use crate::json::{Json, Strings, selects};
use crate::policy::ranges::Block;
use crate::{Key, Profile};

pub const PREFIX: &str = "vc-boundary-open-";
/// On the pods whose DNS servers are their node's. A tenant can have that for any pod.
pub const NODE_DNS: &str = "tenancy.x-k8s.io/node-dns";
/// For one namespace. Openings multiply with policies, and a tenant chooses the number of both.
const MAX_BYTES: usize = 256 << 10;
const MAX_STEPS: usize = 100_000;

pub struct Opening {
    /// Unique within the namespace.
    id: String,
    direction: Direction,
    pods: Value,
    /// Each with a protocol, and one number or name.
    ports: Vec<Value>,
    blocks: Vec<Block>,
    /// Pods of the operator's, which a rule for every address allows too, or one that names an alias.
    peers: Vec<Value>,
    aliases: Vec<IpAddr>,
}

/// What a pod calls its ports.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Listener {
    labels: Strings,
    numbers: BTreeMap<(String, String), u64>,
}

pub struct Plan {
    /// By name.
    pub specs: BTreeMap<String, Value>,
    /// If not, the rest stays closed.
    pub is_complete: bool,
}

/// Leads to the nodes' resolvers, unless the operator has named them.
pub fn to_resolvers(bounds: &Bounds<'_>) -> Option<Opening> {
    let network = &bounds.profile.policy.network;
    network.resolvers.is_empty().then(|| Opening {
        id: "dns".into(),
        direction: Direction::Egress,
        pods: json!({"matchLabels": {NODE_DNS: "true"}}),
        ports: peers::ports(DNS_PORT, &["UDP", "TCP"]).items().to_vec(),
        blocks: bounds.survey.possible_resolvers(network),
        peers: Vec::new(),
        aliases: Vec::new(),
    })
}

/// Leads to the pods of a Service, as far as its type or an Ingress publishes it. All of these are copies.
///
/// It is open to every address: which one a node puts in place of a client's is its network plugin's secret.
pub fn to_service(bounds: &Bounds<'_>, service: &Value, backends: &Backends) -> Option<Opening> {
    let (name, spec) = (service["metadata"]["name"].text(), &service["spec"]);
    let is_published = |port: &&Value| {
        let is_backend =
            |wanted: &Value| wanted["number"] == port["port"] || is_same_name(&wanted["name"], &port["name"]);
        matches!(spec["type"].text(), "NodePort" | "LoadBalancer")
            || (protocol(port) == "TCP" && backends.get(name).is_some_and(|ports| ports.iter().any(is_backend)))
    };
    let target = |port: &Value| json!({"protocol": protocol(port), "port": port["targetPort"]});
    let ports = spec["ports"].items().iter().filter(|port| !port["targetPort"].is_null());
    let ports: Vec<Value> = ports.filter(is_published).map(target).collect();
    (!ports.is_empty() && !spec["selector"].strings().is_empty()).then(|| Opening {
        id: format!("service/{name}"),
        direction: Direction::Ingress,
        pods: json!({"matchLabels": spec["selector"]}),
        ports,
        blocks: bounds.survey.everywhere(),
        peers: vec![operators_pods()],
        aliases: Vec::new(),
    })
}

/// Leads to the endpoints of a Service that the operator shares.
///
/// Pods are named by their selector, which holds while no syncer follows them, and never for an address's next owner.
/// Addresses are for what a selector does not match: hand-written endpoints, and pods on a node's network.
pub fn to_shared(service: &Value, slices: &[Value], is_node: impl Fn(IpAddr) -> bool) -> Vec<Opening> {
    let (key, spec) = (Key::of(service), &service["spec"]);
    let aliases: Vec<IpAddr> = spec["clusterIPs"].items().iter().filter_map(|it| it.text().parse().ok()).collect();
    let opening = |id: &str, ports: &Value, number: &str| {
        let ports = ports.items().iter().filter(|port| !port[number].is_null());
        Opening {
            id: format!("shared/{key}/{id}"),
            direction: Direction::Egress,
            pods: json!({}),
            ports: ports.map(|port| json!({"protocol": protocol(port), "port": port[number]})).collect(),
            blocks: Vec::new(),
            peers: Vec::new(),
            aliases: aliases.clone(),
        }
    };
    let (has_selector, mut openings) = (!spec["selector"].strings().is_empty(), Vec::new());
    if has_selector {
        let peers = vec![peers::in_namespace(key.namespace(), Some(spec["selector"].clone()))];
        openings.push(Opening { peers, ..opening("", &spec["ports"], "targetPort") });
    }
    for slice in slices {
        let addresses = slice["endpoints"].items().iter().filter_map(|it| it["addresses"][0].text().parse().ok());
        let addresses = addresses.filter(|address| !has_selector || is_node(*address));
        let blocks = addresses.map(|address| Block::from(&IpNet::from(address))).collect();
        openings.push(Opening { blocks, ..opening(slice["metadata"]["name"].text(), &slice["ports"], "port") });
    }
    openings.retain(|it| !(it.ports.is_empty() || (it.blocks.is_empty() && it.peers.is_empty())));
    openings
}

/// The ports that Ingresses and routes name, by Service.
pub type Backends = BTreeMap<String, Vec<Value>>;

pub fn backends(ingresses: impl IntoIterator<Item = Value>) -> Backends {
    let mut backends = Backends::new();
    for ingress in ingresses {
        let paths = ingress["spec"]["rules"].items().iter().flat_map(|rule| rule["http"]["paths"].items());
        let all = paths.map(|path| &path["backend"]).chain([&ingress["spec"]["defaultBackend"]]);
        for service in all.map(|backend| &backend["service"]).filter(|service| !service.is_null()) {
            backends.entry(service["name"].text().to_owned()).or_default().push(service["port"].clone());
        }
    }
    backends
}

/// `policies` are the names and specs of the tenant's own in the namespace. `pods` gives the copies of its pods, and is
/// called only if a port goes by a name in one place and otherwise in another.
pub fn plan(
    profile: &Profile,
    openings: &[Opening],
    policies: &[(String, Value)],
    pods: impl FnOnce() -> BTreeSet<Listener>,
) -> Plan {
    let mut planner = Planner { specs: BTreeMap::new(), bytes: 0, steps: 0, listeners: LazyCell::new(pods) };
    let is_complete = planner.add_all(profile, openings, policies).is_some();
    Plan { specs: planner.specs, is_complete }
}

/// Its methods give `None` once a limit is reached.
struct Planner<F> {
    specs: BTreeMap<String, Value>,
    bytes: usize,
    steps: usize,
    listeners: LazyCell<BTreeSet<Listener>, F>,
}

impl<F: FnOnce() -> BTreeSet<Listener>> Planner<F> {
    fn add_all(&mut self, profile: &Profile, openings: &[Opening], policies: &[(String, Value)]) -> Option<()> {
        for opening in openings {
            self.add(opening, "", &opening.direction.undecided(), &[Rule::new(opening.direction, &Value::Null)])?;
        }
        for (name, spec) in policies {
            let selector = profile.filter.pod_selector(&spec["podSelector"]);
            for direction in rules::directions(spec) {
                let rules = spec[direction.names().1].items().iter().map(|rule| Rule::new(direction, rule));
                let rules: Vec<Rule> = rules.filter(Rule::names_addresses).collect();
                for opening in openings.iter().filter(|it| it.direction == direction && !rules.is_empty()) {
                    self.add(opening, name, &selector, &rules)?;
                }
            }
        }
        Some(())
    }

    fn spend(&mut self, steps: usize) -> Option<()> {
        self.steps = self.steps.saturating_add(steps);
        (self.steps <= MAX_STEPS).then_some(())
    }

    /// Adds what these rules let through the opening, for the pods that `selector` selects too.
    fn add(&mut self, opening: &Opening, policy: &str, selector: &Value, rules: &[Rule<'_>]) -> Option<()> {
        self.spend(1 + selector.to_string().len() / 100)?;
        let Some(pods) = both(&opening.pods, selector) else { return Some(()) };
        let mut allowed = Vec::new();
        for rule in rules {
            self.spend(opening.ports.len() * rule.ports().len().max(1))?;
            let mut ports = Vec::new();
            for port in &opening.ports {
                if rule.covers(port) || (opening.direction == Direction::Ingress && self.means(rule, port, &pods)?) {
                    ports.push(port.clone());
                }
            }
            if ports.is_empty() {
                continue;
            }
            self.spend(rules::weight(&opening.blocks) * rules::weight(&rule.blocks).max(1))?;
            let names_alias = opening.aliases.iter().any(|alias| rule.contains(*alias));
            let mut peers = if names_alias {
                opening.blocks.iter().cloned().map(peers::ip_peer).collect()
            } else {
                rule.cut(&opening.blocks)
            };
            if names_alias || rule.is_for_everyone() {
                peers.extend_from_slice(&opening.peers);
            }
            allowed.extend(rule.with(peers, ports.into()));
        }
        if !allowed.is_empty() {
            let spec = peers::policy(pods, opening.direction, allowed);
            self.bytes += spec.to_string().len();
            (self.bytes <= MAX_BYTES).then_some(())?;
            self.specs.insert(format!("{PREFIX}{}", short_hash(&format!("{} {policy}", opening.id), 16)), spec);
        }
        Some(())
    }

    /// Whether the rule covers the port by another name or number, in every one of these pods that has it.
    fn means(&mut self, rule: &Rule<'_>, port: &Value, pods: &Value) -> Option<bool> {
        let is_by_name = |other: &Value| other["port"].is_string() || port["port"].is_string();
        if !rule.ports().iter().any(|other| protocol(other) == protocol(port) && is_by_name(other)) {
            return Some(false);
        }
        self.spend(self.listeners.len() * (rule.ports().len() + pods.to_string().len() / 100))?;
        let mut verdicts = self.listeners.iter().filter(|pod| selects(pods, &pod.labels)).filter_map(|pod| {
            let number = pod.number(port)?;
            let is_it = |other: &Value| protocol(other) == protocol(port) && pod.number(other) == Some(number);
            Some(rule.covers(&json!({"protocol": protocol(port), "port": number})) || rule.ports().iter().any(is_it))
        });
        Some(verdicts.next() == Some(true) && verdicts.all(|is_covered| is_covered))
    }
}

impl Listener {
    pub fn of(pod: &Value) -> Self {
        let ports = containers(&pod["spec"]).flat_map(|container| container["ports"].items());
        let named = ports.filter_map(|port| {
            Some(((protocol(port).to_owned(), port["name"].as_str()?.to_owned()), port["containerPort"].as_u64()?))
        });
        Self { labels: pod["metadata"]["labels"].strings(), numbers: named.collect() }
    }

    fn number(&self, port: &Value) -> Option<u64> {
        let by_name = || self.numbers.get(&(protocol(port).to_owned(), port["port"].text().to_owned())).copied();
        port["port"].as_u64().or_else(by_name)
    }
}

fn is_same_name(one: &Value, other: &Value) -> bool {
    one.is_string() && one == other
}

/// The pods that are no tenant's, such as an ingress controller's or a load balancer's. No `ipBlock` matches them.
fn operators_pods() -> Value {
    json!({"namespaceSelector": peers::lacking(keys::TENANT), "podSelector": peers::lacking(keys::CLUSTER)})
}

/// Selects what both select, or is `None` if their labels contradict each other.
fn both(one: &Value, other: &Value) -> Option<Value> {
    let mut labels = one["matchLabels"].strings();
    for (key, value) in other["matchLabels"].strings() {
        if *labels.entry(key).or_insert_with(|| value.clone()) != value {
            return None;
        }
    }
    let mut selector = json!({"matchLabels": labels});
    selector.set_or_omit("matchExpressions", [one, other].map(|it| it["matchExpressions"].items()).concat());
    Some(selector)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::survey::Survey;
    use crate::testing::profile;

    fn opening(name: &str, sort: &str, backends: &Backends) -> Option<Opening> {
        let ports = json!([{"name": "a", "port": 1, "targetPort": 81}, {"name": "b", "port": 2, "targetPort": "http"}]);
        let spec = json!({"type": sort, "selector": {"app": "web"}, "ports": ports});
        let service = json!({"metadata": {"name": name}, "spec": spec});
        to_service(&Bounds::new(&profile(json!({})), &Survey::default()), &service, backends)
    }

    fn allowing(ports: Value) -> Value {
        json!({"podSelector": {}, "policyTypes": ["Ingress"], "ingress": [{"ports": ports}]})
    }

    #[test]
    fn an_ingress_publishes_the_ports_that_it_names() {
        let targets = |service: &str, port: Value| {
            let path = json!({"backend": {"service": {"name": service, "port": port}}});
            let backends = backends([json!({"spec": {"rules": [{"http": {"paths": [path]}}]}})]);
            let ports = opening("web", "ClusterIP", &backends).into_iter().flat_map(|opening| opening.ports);
            ports.map(|mut port| port.unset("port")).collect::<Value>()
        };
        assert_eq!(targets("web", json!({"number": 1})), json!([81]));
        assert_eq!(targets("web", json!({"name": "b"})), json!(["http"]));
        assert_eq!(targets("web", json!({"number": 81})), json!([]));
        assert_eq!(targets("other", json!({"number": 1})), json!([]));
    }

    #[test]
    fn a_name_stands_for_a_number_only_if_it_does_in_every_pod() {
        let pod = |number: &u16| {
            let containers = json!([{"ports": [{"name": "http", "containerPort": number}]}]);
            Listener::of(&json!({"metadata": {"labels": {"app": "web"}}, "spec": {"containers": containers}}))
        };
        let openings = Vec::from_iter(opening("web", "NodePort", &Backends::new()));
        let policies = [("p".to_owned(), allowing(json!([{"port": 80}])))];
        for (numbers, count) in [(&[80][..], 2), (&[80, 90], 1), (&[], 1)] {
            let plan = plan(&profile(json!({})), &openings, &policies, || numbers.iter().map(pod).collect());
            assert_eq!(plan.specs.len(), count, "{numbers:?}");
        }
    }

    #[test]
    fn services_times_policies_is_bounded() {
        let openings = (0..50).filter_map(|index| opening(&index.to_string(), "NodePort", &Backends::new()));
        let policies: Vec<_> = (0..500).map(|index| (index.to_string(), allowing(json!([])))).collect();
        let plan = plan(&profile(json!({})), &openings.collect::<Vec<_>>(), &policies, BTreeSet::new);
        let bytes: usize = plan.specs.values().map(|spec| spec.to_string().len()).sum();
        assert!(!plan.is_complete && plan.specs.len() > 50 && bytes <= MAX_BYTES);
    }
}
