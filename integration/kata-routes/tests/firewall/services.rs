//! ClusterIPs, translated by the real kube-proxy on the node and by the real daemon in a guest.

use std::io::ErrorKind;
use std::net::{IpAddr, SocketAddr};

use kata_routes_integration::{Tenant, Wiring, endpoint};
use serde_json::{Value, json};
use vc_harness::eventually_eq;

use crate::probe::{check, check_eventually, probes, probes_via};
use crate::scene::{Outsider, Peer, Scene, deny_all, egress_by, having, ingress, role, tenant};
use crate::station::{PORTS, Station};

/// Its ClusterIPs of both families, at which port 80 leads to the pods over each protocol.
fn expose(tenant: &Tenant, name: &str, pods: &[&Peer]) -> Vec<IpAddr> {
    let ports = ["TCP", "UDP", "SCTP"].map(|it| json!({"name": it.to_lowercase(), "port": 80, "protocol": it}));
    let family = |index: usize| -> Value {
        pods.iter().map(|pod| endpoint(SocketAddr::new(pod.addresses[index], 0), json!({}))).collect()
    };
    let service = tenant.service(name, json!({"ipFamilyPolicy": "RequireDualStack", "ports": ports}), family(0));
    service.add_slice(family(1));
    service.addresses
}

#[test]
fn policies_judge_the_endpoint_behind_a_cluster_ip() {
    let (scene, tenant) = (Scene::new("enforce"), tenant());
    let _proxy = scene.node.kube_proxy(scene.node.network());
    let in_both = |name| [Wiring::Routed, Wiring::Tcfilter].map(|wiring| scene.start(wiring, &tenant, role(name)));
    // Only the client's egress keeps it from `unwanted`, and only the ingress of `closed` from that.
    let [clients, servers, unwanted, closed] = ["client", "server", "unwanted", "closed"].map(in_both);
    let alone = |pod: &Peer| expose(&tenant, &pod.pod.name, &[pod]);
    let empty = expose(&tenant, "empty", &[]);
    let mixed = expose(&tenant, "mixed", &[&servers[0], &unwanted[0]]);
    let (mut allowed, mut refused, mut hairpins) = (Vec::new(), Vec::new(), Vec::new());
    for (pods, is_allowed) in [(&servers, true), (&unwanted, false), (&closed, false)] {
        for pod in pods {
            let addresses = alone(pod);
            let probes = clients.iter().flat_map(|client| probes_via(client, pod, &addresses, 80));
            if is_allowed { &mut allowed } else { &mut refused }.extend(probes);
        }
    }
    clients.iter().for_each(|client| hairpins.extend(probes_via(client, client, &alone(client), 80)));
    check_eventually("the Services", &[&allowed[..], &refused, &hairpins].concat(), &[]);

    let wanted = json!({"matchExpressions": [{"key": "role", "operator": "In", "values": ["server", "closed"]}]});
    let ports = ["TCP", "UDP", "SCTP"].map(|protocol| json!({"protocol": protocol, "port": PORTS[0]}));
    let ranges = ["10.96.0.0/16", "fd00:96::/112"].map(|cidr| json!({"ipBlock": {"cidr": cidr}}));
    let to_pods = json!({"to": [{"podSelector": wanted}], "ports": ports});
    tenant.policy("deny-all", deny_all());
    tenant.policy("servers", ingress("server", "client"));
    tenant.policy("unwanted", json!({"podSelector": having(role("unwanted")), "ingress": [{}]}));
    tenant.policy("clients", egress_by("client", json!([to_pods, {"to": ranges}])));
    scene.settle();
    check("with the Services' own ranges allowed", &allowed, &refused);
    tenant.policy("clients", egress_by("client", json!([to_pods])));
    scene.settle();
    check("with only the endpoints allowed", &allowed, &refused);
    check("a pod's own Service", &hairpins, &[]);

    // Each flow has an even chance of either endpoint.
    unwanted[0].forget();
    let to_mixed = Vec::from_iter(clients.iter().flat_map(|client| probes_via(client, &servers[0], &mixed, 80)));
    let _attempts = Vec::from_iter(to_mixed.repeat(30).into_iter().map(|probe| probe.send()));
    check_eventually("the allowed one of two endpoints", &to_mixed, &[]);
    for client in &clients {
        assert!(!unwanted[0].has_heard_from(client), "{} reached the other endpoint", client.name);
        for address in &empty {
            let what = format!("{} to be refused by {address}, which has no endpoint", client.name);
            eventually_eq(&what, Err(ErrorKind::ConnectionRefused), || client.pod.tcp((*address, 80).into()));
        }
    }
}

/// As NodeLocal DNSCache does with the super cluster's DNS.
#[test]
fn a_cluster_ip_that_a_host_answers_for_itself_is_judged_too() {
    let (scene, tenant, outsider) = (Scene::new("enforce"), tenant(), Outsider::create());
    let [routed, beside_node] = [Wiring::Routed, Wiring::Macvlan].map(|it| scene.start(it, &tenant, role("client")));
    let (on_node, elsewhere) = ("10.96.250.1", "10.96.250.2");
    scene.node.network().shell(&format!(
        "ip address add {on_node}/32 dev lo
         nft 'add table ip cache; add chain ip cache in {{ type filter hook prerouting priority raw; }}
              add rule ip cache in ip daddr {on_node} notrack'"
    ));
    outsider.host.network.shell(&format!("ip address add {elsewhere}/32 dev lo"));
    beside_node.pod.network.shell(&format!("ip route add {elsewhere} via {}", outsider.addresses[0]));
    let node = Station::on(scene.node.host(), "the node".into());
    let at = |from, to, address: &str| probes_via(from, to, &[address.parse().unwrap()], PORTS[0]).remove(0);
    let to_services = [at(&routed, &node, on_node), at(&beside_node, &outsider, elsewhere)];
    check_eventually("without a policy", &to_services, &[]);
    tenant.policy("deny-all", deny_all());
    scene.settle();
    check("with one", &probes(&Outsider::create(), &outsider), &to_services);
}
