//! What NetworkPolicies mean, after the API reference. It shares no code with what it judges, and panics on a
//! policy that an apiserver would refuse.

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnet::IpNet;
use serde_json::Value;

pub struct Network {
    /// The labels of each namespace.
    pub namespaces: BTreeMap<String, Value>,
    /// Each policy's namespace and spec.
    pub policies: Vec<(String, Value)>,
    /// Whether an `ipBlock` matches the addresses of pods, on which network plugins differ.
    pub blocks_match_pods: bool,
}

#[derive(Clone, Debug)]
pub struct Host {
    pub address: IpAddr,
    /// The namespace and labels of a pod.
    pub pod: Option<(String, Value)>,
}

#[derive(Clone, Copy, Debug)]
pub struct Port {
    pub protocol: &'static str,
    pub number: u16,
    /// What the destination's container calls it.
    pub name: &'static str,
}

impl Network {
    pub fn allows(&self, from: &Host, to: &Host, port: Port) -> bool {
        self.lets(from, ("Egress", "egress", "to"), to, port)
            && self.lets(to, ("Ingress", "ingress", "from"), from, port)
    }

    fn lets(&self, subject: &Host, (direction, rules, peers): (&str, &str, &str), other: &Host, port: Port) -> bool {
        let Some((namespace, labels)) = &subject.pod else { return true };
        let applies = |(home, spec): &&(String, Value)| {
            home == namespace
                && matches(&spec["podSelector"], labels)
                && items(&spec["policyTypes"]).iter().any(|listed| listed == direction)
        };
        let mut policies = self.policies.iter().filter(applies).peekable();
        policies.peek().is_none()
            || policies.flat_map(|(_, spec)| items(&spec[rules])).any(|rule| {
                is_empty_or_any(&rule["ports"], |range| covers(range, port))
                    && is_empty_or_any(&rule[peers], |peer| self.is_peer(namespace, peer, other))
            })
    }

    fn is_peer(&self, home: &str, peer: &Value, host: &Host) -> bool {
        let block = &peer["ipBlock"];
        if !block.is_null() {
            let holds = |range: &Value| parse(text(range)).contains(&host.address);
            let is_visible = host.pod.is_none() || self.blocks_match_pods;
            return is_visible && holds(&block["cidr"]) && !items(&block["except"]).iter().any(holds);
        }
        let Some((namespace, labels)) = &host.pod else { return false };
        let is_in_scope = match &peer["namespaceSelector"] {
            Value::Null => namespace == home,
            selector => matches(selector, &self.namespaces[namespace]),
        };
        is_in_scope && matches(&peer["podSelector"], labels)
    }
}

/// As Go does, in which most network plugins are written: `::ffff:10.0.0.0/104` is `10.0.0.0/8`.
fn parse(range: &str) -> IpNet {
    let range: IpNet = range.parse().expect("a range");
    let address = range.network().to_canonical();
    IpNet::new(address, range.prefix_len() - if address == range.network() { 0 } else { 96 }).expect("a prefix")
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn is_empty_or_any(list: &Value, holds: impl Fn(&Value) -> bool) -> bool {
    items(list).is_empty() || items(list).iter().any(holds)
}

fn covers(range: &Value, port: Port) -> bool {
    let is_port = match (&range["port"], range["port"].as_u64()) {
        (_, Some(first)) => (first..=range["endPort"].as_u64().unwrap_or(first)).contains(&port.number.into()),
        (name, None) => name.is_null() || name == port.name,
    };
    is_port && range["protocol"].as_str().unwrap_or("TCP") == port.protocol
}

fn matches(selector: &Value, labels: &Value) -> bool {
    let holds = |expression: &Value| {
        let value = &labels[text(&expression["key"])];
        match text(&expression["operator"]) {
            "In" => items(&expression["values"]).contains(value),
            "NotIn" => !items(&expression["values"]).contains(value),
            "Exists" => !value.is_null(),
            "DoesNotExist" => value.is_null(),
            other => panic!("there is no operator {other:?}"),
        }
    };
    selector["matchLabels"].as_object().into_iter().flatten().all(|(key, value)| labels[key] == *value)
        && items(&selector["matchExpressions"]).iter().all(holds)
}
