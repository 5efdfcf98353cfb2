//! Whom a tenant's pods and its control plane may talk to.

use std::net::IpAddr;

use http::Uri;
use ipnet::IpNet;
use serde_json::{Value, json};
use vc_tenancy::control_plane::API_PORT;
use vc_tenancy::{BOUNDARY, VN_AGENT_PORT};

use super::peers::{Bounds, DNS_PORT, Direction, api_server_labels, in_namespace, ip_peer, own_pods, policy, ports};
use super::rules::{Rule, within_boundary};
use crate::json::Json;
use crate::policy::ranges::Block;

/// What may come in, what may go out, and that nothing else may.
pub const NAMES: [&str; 3] = ["vc-boundary-ingress", "vc-boundary-egress", BOUNDARY];

fn deny_all() -> Value {
    json!({"podSelector": {}, "policyTypes": ["Ingress", "Egress"]})
}

/// The specs for [`NAMES`] in each of a tenant's super namespaces.
pub fn around_pods(bounds: &Bounds<'_>) -> [Value; 3] {
    let [ingress, egress] = Direction::BOTH.map(|direction| {
        policy(direction.undecided(), direction, within_boundary(bounds, &Rule::new(direction, &Value::Null), &[]))
    });
    [ingress, egress, deny_all()]
}

/// The specs for [`NAMES`] in the root namespace. A tenant can make its apiserver call any address.
pub fn around_control_plane(bounds: &Bounds<'_>, own_namespace: &str) -> [Value; 3] {
    let profile = bounds.profile;
    let each_other = json!({"podSelector": {}});
    let ingress = policy(
        json!({"matchLabels": api_server_labels()}),
        Direction::Ingress,
        vec![json!({"ports": ports(API_PORT, &["TCP"])})],
    );
    let mut peers = vec![
        each_other.clone(),
        own_pods(profile),
        in_namespace(own_namespace, Some(json!({"app.kubernetes.io/name": "vc-syncer"}))),
    ];
    peers.extend(profile.policy.network.control_plane_ranges.iter().map(ip_peer));
    let mut rules = vec![
        json!({"to": peers}),
        // The super cluster's DNS may be pods, a cache on each node or a cloud's, and no peer names them all.
        json!({"ports": ports(DNS_PORT, &["UDP", "TCP"])}),
        json!({"ports": ports(VN_AGENT_PORT, &["TCP"])}),
    ];
    rules.extend(profile.providers.iter().filter_map(|provider| to_provider(bounds, provider)));
    let mut closed = deny_all();
    closed.set("ingress", json!([{"from": [each_other, in_namespace(own_namespace, None)]}]));
    [ingress, policy(json!({}), Direction::Egress, rules), closed]
}

/// The provider's port, within the operator's `issuerRanges`: on its address if the URL has one, and else on all of
/// them, since what a name resolves to can change at any time.
fn to_provider(bounds: &Bounds<'_>, provider: &Uri) -> Option<Value> {
    let network = &bounds.profile.policy.network;
    // A range that is partly inside the super cluster's, such as 0.0.0.0/0, stands for its part outside.
    let allowed = network.issuer_ranges.iter().flat_map(|range| {
        let (block, is_inside) =
            (Block::from(range), network.cluster_ranges.iter().any(|inside| inside.contains(range)));
        if is_inside {
            vec![block]
        } else {
            bounds.outside.iter().filter_map(|outside| outside.intersection(&block)).collect()
        }
    });
    let address = provider.host()?.trim_matches(['[', ']']).parse::<IpAddr>().ok();
    let narrowed =
        |block: Block| address.map_or(Some(block.clone()), |it| block.intersection(&Block::from(&IpNet::from(it))));
    let peers: Vec<Value> = allowed.filter_map(narrowed).map(ip_peer).collect();
    // A rule without peers would allow every address.
    (!peers.is_empty()).then(|| json!({"to": peers, "ports": ports(provider.port_u16().unwrap_or(443), &["TCP"])}))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::survey::Survey;
    use crate::testing::profile;

    #[test]
    fn a_provider_is_reached_only_on_its_port_and_within_the_operators_ranges() {
        let reaches = |ranges: &[&str], url: &str, address: &str| {
            let (profile, survey) = (profile(json!({"network": {"issuerRanges": ranges}})), Survey::default());
            let rule = to_provider(&Bounds::new(&profile, &survey), &url.parse().unwrap())?;
            let block = |peer: &Value| serde_json::from_value::<Block>(peer["ipBlock"].clone()).unwrap();
            let is_in = rule["to"].items().iter().any(|peer| block(peer).contains(address.parse().unwrap()));
            is_in.then(|| rule["ports"][0]["port"].as_u64().unwrap())
        };
        assert_eq!(reaches(&[], "https://id.example", "192.0.2.1"), None);
        assert_eq!(reaches(&["0.0.0.0/0"], "https://id.example", "192.0.2.1"), Some(443));
        assert_eq!(reaches(&["0.0.0.0/0"], "https://id.example", "169.254.169.254"), None);
        assert_eq!(reaches(&["0.0.0.0/0"], "https://10.1.0.1", "10.1.0.1"), None);
        assert_eq!(reaches(&["10.1.0.0/24"], "https://10.1.0.1:8443/a", "10.1.0.1"), Some(8443));
        assert_eq!(reaches(&["10.1.0.0/24"], "https://10.1.0.1:8443/a", "10.1.0.2"), None);
    }
}
