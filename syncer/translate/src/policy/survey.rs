//! The addresses that the super cluster is seen to have. They count as inside, whatever `clusterRanges` says.

use std::net::IpAddr;

use ipnet::{IpNet, Ipv4Net, Ipv6Net};
use serde_json::Value;

use super::Network;
use super::ranges::Block;
use crate::json::Json;

/// Exceptions of one sort in the rules of every namespace.
const MAX_MISSED: usize = 100;
/// Node addresses in the few rules that lead to the nodes' resolvers.
const MAX_NODES: usize = 1000;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Survey {
    /// The ranges of pods and Services.
    networks: Vec<IpNet>,
    internal: Vec<IpNet>,
    /// The nodes' ExternalIPs, which in a cloud lie scattered among other people's addresses.
    external: Vec<IpNet>,
    has_ipv6: bool,
}

pub fn node_addresses(status: &Value) -> impl Iterator<Item = (&str, IpAddr)> {
    let addresses = status["addresses"].items().iter();
    addresses.filter_map(|it| Some((it["type"].text(), it["address"].text().parse::<IpAddr>().ok()?.to_canonical())))
}

pub fn pod_ranges(node_spec: &Value) -> impl Iterator<Item = IpNet> {
    node_spec["podCIDRs"].items().iter().filter_map(|range| range.text().parse().ok())
}

impl Survey {
    pub fn new(nodes: impl IntoIterator<Item = Value>, service_ranges: &[IpNet], has_ipv6_pods: bool) -> Self {
        let (mut networks, mut internal, mut external) = (service_ranges.to_vec(), Vec::new(), Vec::new());
        for node in nodes {
            networks.extend(pod_ranges(&node["spec"]));
            for (sort, address) in node_addresses(&node["status"]) {
                let list = if sort == "ExternalIP" { &mut external } else { &mut internal };
                list.push(IpNet::from(address));
            }
        }
        let [networks, internal, external] = [networks, internal, external].map(|ranges| IpNet::aggregate(&ranges));
        let has_ipv6 = has_ipv6_pods || networks.iter().chain(&internal).any(|range| range.addr().is_ipv6());
        Self { networks, internal, external, has_ipv6 }
    }

    /// Every address that pods can talk to. Azure's policy manager skips a whole policy that names an IPv6 range, so
    /// only clusters with IPv6 get any. IPv4 is always there, as pods with IPv6 alone may reach it by NAT.
    pub fn everywhere(&self) -> Vec<Block> {
        let ipv6 = self.has_ipv6.then(|| IpNet::V6(Ipv6Net::default()));
        [IpNet::V4(Ipv4Net::default())].iter().chain(&ipv6).map(Block::from).collect()
    }

    /// These ranges without the exceptions, as far as pods can talk to them.
    pub fn blocks(&self, ranges: &[IpNet], except: &[IpNet]) -> Vec<Block> {
        let everywhere = self.everywhere();
        let blocks = ranges.iter().map(|cidr| Block { cidr: *cidr, except: except.to_vec() });
        blocks.filter_map(|block| everywhere.iter().find_map(|family| family.intersection(&block))).collect()
    }

    /// The addresses beyond the super cluster that a tenant's pods may talk to.
    pub fn outside(&self, network: &Network) -> Vec<Block> {
        let mut inside = network.cluster_ranges.clone();
        inside.extend(widened(missed(network, self.networks.iter().chain(&self.internal))));
        let external = missed(network, &self.external);
        if external.len() <= MAX_MISSED {
            inside.extend(external);
        }
        let families: Vec<IpNet> = self.everywhere().iter().map(|family| family.cidr).collect();
        [self.blocks(&families, &inside), self.blocks(&network.allowed_ranges, &[])].concat()
    }

    /// Where the nodes' resolvers may be if nobody has named them. The super cluster's own DNS is not there: it would
    /// list every tenant's Services.
    pub fn possible_resolvers(&self, network: &Network) -> Vec<Block> {
        let mut except = widened(self.networks.clone());
        if self.internal.len() + self.external.len() <= MAX_NODES {
            except.extend(self.internal.iter().chain(&self.external));
        }
        self.blocks(&network.cluster_ranges, &except)
    }

    /// What the operator should set, because there are too many nodes to list.
    pub fn advice(&self, network: &Network) -> Vec<&'static str> {
        let is_widened = missed(network, self.networks.iter().chain(&self.internal)).len() > MAX_MISSED;
        let has_open_nodes = missed(network, &self.external).len() > MAX_MISSED;
        let has_open_dns = network.resolvers.is_empty() && self.internal.len() + self.external.len() > MAX_NODES;
        let advice = [
            (is_widened, "addresses near those of nodes and pods count as inside too; set network.clusterRanges"),
            (has_open_nodes, "the nodes' ExternalIPs count as outside; add them to network.clusterRanges"),
            (has_open_dns, "tenants' DNS may reach port 53 of the nodes; set network.resolvers"),
        ];
        advice.into_iter().filter_map(|(applies, text)| applies.then_some(text)).collect()
    }
}

fn missed<'a>(network: &Network, ranges: impl IntoIterator<Item = &'a IpNet>) -> Vec<IpNet> {
    let is_missed = |range: &IpNet| !network.cluster_ranges.iter().any(|known| known.contains(range));
    ranges.into_iter().copied().filter(is_missed).collect()
}

/// At most [`MAX_MISSED`] ranges that hold all of these.
fn widened(mut ranges: Vec<IpNet>) -> Vec<IpNet> {
    while ranges.len() > MAX_MISSED {
        let host_bits = |range: &IpNet| range.max_prefix_len() - range.prefix_len();
        let least = ranges.iter().map(host_bits).min().unwrap_or_default();
        for range in ranges.iter_mut().filter(|range| host_bits(range) == least) {
            *range = range.supernet().unwrap_or(*range);
        }
        ranges = IpNet::aggregate(&ranges);
    }
    ranges
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::testing::{node, profile, seeded};

    fn network() -> Network {
        profile(json!({})).policy.network
    }

    fn holds(blocks: &[Block], address: &str) -> bool {
        blocks.iter().any(|block| block.contains(address.parse().unwrap()))
    }

    #[test]
    fn what_cluster_ranges_miss_is_inside() {
        let mut public = node("2001:db8:1::5", &["2001:db8:2::/64", "198.18.0.0/24"]);
        public.at("status").list("addresses").push(json!({"type": "ExternalIP", "address": "203.0.113.9"}));
        let outside = Survey::new([public], &["34.118.224.0/20".parse().unwrap()], false).outside(&network());
        for address in ["2001:db8:1::5", "2001:db8:2::9", "198.18.0.7", "203.0.113.9", "34.118.224.10", "10.0.0.1"] {
            assert!(!holds(&outside, address), "{address}");
        }
        for address in ["2001:db8:1::6", "198.18.1.7", "203.0.113.10"] {
            assert!(holds(&outside, address), "{address}");
        }
    }

    #[test]
    fn nodes_within_cluster_ranges_change_nothing() {
        let nodes = [node("10.0.0.7", &["10.244.1.0/24"]), node("192.168.0.9", &[])];
        let survey = Survey::new(nodes, &["10.96.0.0/16".parse().unwrap()], false);
        assert_eq!(survey.outside(&network()), Survey::default().outside(&network()));
        assert!(survey.advice(&network()).is_empty());
    }

    #[test]
    fn ipv6_is_there_once_a_node_a_range_or_a_pod_has_it() {
        let has_ipv6 = |survey: Survey| holds(&survey.outside(&network()), "2001:db8::1");
        assert!(!has_ipv6(Survey::new([node("10.0.0.7", &[])], &[], false)));
        assert!(has_ipv6(Survey::new([node("fd00::7", &[])], &[], false)));
        assert!(has_ipv6(Survey::new([node("10.0.0.7", &["fd01::/64"])], &[], false)));
        assert!(has_ipv6(Survey::new([], &["fd02::/108".parse().unwrap()], false)));
        assert!(has_ipv6(Survey::new([], &[], true)));
    }

    #[test]
    fn too_many_scattered_external_addresses_shut_nobody_else_out_and_are_reported() {
        let public =
            |index| json!({"status": {"addresses": [{"type": "ExternalIP", "address": format!("34.{index}.0.1")}]}});
        let survey = Survey::new((0..=MAX_MISSED).map(public), &[], false);
        assert_eq!(survey.outside(&network()), Survey::default().outside(&network()));
        assert!(survey.advice(&network()).concat().contains("ExternalIPs"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 16, ..seeded() })]

        #[test]
        fn any_number_of_nodes_is_inside_by_a_bounded_list(addresses in prop::collection::vec(any::<IpAddr>(), 0..400)) {
            let addresses: Vec<String> = addresses.iter().map(|address| address.to_canonical().to_string()).collect();
            let outside = Survey::new(addresses.iter().map(|address| node(address, &[])), &[], false).outside(&network());
            prop_assert!(addresses.iter().all(|address| !holds(&outside, address)));
            let exceptions: usize = outside.iter().map(|block| block.except.len()).sum();
            prop_assert!(exceptions <= MAX_MISSED + network().cluster_ranges.len());
        }
    }
}
