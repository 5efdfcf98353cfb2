//! What belongs to an allowed flow passes with it, and what is exempt from policies.

use std::io::ErrorKind;
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::thread::sleep;
use std::time::Duration;

use kata_routes_integration::{Node, Pod, Tenant, Wiring};
use serde_json::json;
use vc_harness::{eventually, eventually_eq};

use crate::packets::{checksummed, udp_packet};
use crate::probe::{GRACE, Line, Probe, check, check_eventually, probes, probes_of};
use crate::scene::{Pair, Peer, Shop, WIRINGS, deny_all, egress_by, role};
use crate::station::{PORTS, Protocol, Station, raw_socket, transport};

const CLOSED_PORT: u16 = 9;

fn pings_and_fragments<'a>(from: &'a Station, to: &'a Station) -> Vec<Probe<'a>> {
    let large = probes_of(Protocol::Udp, from, to).map(|probe| Probe { bytes: 5000, ..probe });
    [probes_of(Protocol::Ping, from, to), large].concat()
}

#[test]
fn replies_pings_and_fragments_pass_for_allowed_flows_only() {
    let shop = Shop::enforced(&WIRINGS);
    let (mut allowed, mut refused, outsider) = (Vec::new(), Vec::new(), &shop.outsider);
    for Pair { client, server } in &shop.pairs {
        for other in &shop.pairs {
            allowed.extend([probes(client, &other.server), pings_and_fragments(client, &other.server)].concat());
        }
        let ways: [(&Station, &Station); 3] = [(server, client), (client, outsider), (outsider, server)];
        refused.extend(ways.into_iter().flat_map(|(from, to)| pings_and_fragments(from, to)));
    }
    check("under deny-all", &allowed, &refused);
    shop.tenant.delete_policies();
    shop.scene.settle();
    check("without policies", &refused, &[]);
}

#[test]
fn a_change_cuts_established_connections() {
    let shop = Shop::enforced(&WIRINGS);
    let lines = Vec::from_iter(shop.pairs.iter().flat_map(|pair| Line::open(&pair.client, &pair.server)));
    lines.iter().for_each(|line| line.assert_carries("at first"));
    shop.pairs.iter().for_each(|pair| pair.client.pod.relabel(role("former-client")));
    shop.scene.settle();
    lines.iter().for_each(Line::speak);
    shop.scene.settle();
    lines.iter().for_each(Line::assert_silent);
}

#[test]
fn errors_about_allowed_flows_come_back() {
    let shop = Shop::enforced(&WIRINGS);
    for Pair { client, server } in &shop.pairs {
        for address in server.addresses {
            let flow = client.pod.udp((address, CLOSED_PORT).into());
            let what = format!("{} to hear that the port of {address} is closed", client.name);
            eventually_eq(&what, Err(ErrorKind::ConnectionRefused), || flow.ask_within(Duration::from_secs(1)));
        }
    }

    // The error comes from a router, which no policy names.
    let far = Node::with_network();
    let narrow = Peer::from(Pod::wire(&far, Wiring::Routed));
    far.network().shell(&format!("ip link set pod{} mtu 1300", narrow.pod.number));
    narrow.pod.network.shell("ip link set eth0 mtu 1300");
    let blocks = narrow.addresses.map(|address| json!({"ipBlock": {"cidr": ipnet::IpNet::from(address)}}));
    shop.tenant.policy("to-narrow", egress_by("client", json!([{ "to": blocks }])));
    shop.scene.settle();
    let small = shop.pairs.iter().flat_map(|pair| probes_of(Protocol::Udp, &pair.client, &narrow));
    check_eventually("small datagrams", &Vec::from_iter(small.clone()), &[]);
    check("path MTU discovery", &Vec::from_iter(small.map(|probe| Probe { bytes: 1400, ..probe })), &[]);
}

/// Whether `to` gets a "port unreachable" from `from`, about a datagram that nobody sent.
fn gets_made_up_error(from: &Station, to: &Station, address: IpAddr) -> bool {
    let [kind, code] = if address.is_ipv4() { [3, 3] } else { [1, 4] };
    let quoted = udp_packet((address, to.fresh_port()).into(), (from.address_like(address), PORTS[0]).into());
    let error = checksummed([&[kind, code, 0, 0, 0, 0, 0, 0], &quoted[..]].concat(), 2, &[]);
    let ear = to.inside(|| raw_socket(Protocol::Ping, address));
    let _ = from.inside(|| raw_socket(Protocol::Ping, address).send_to(&error, (address, 0)));
    sleep(GRACE);
    hears(&ear, &quoted)
}

fn hears(ear: &UdpSocket, ending: &[u8]) -> bool {
    ear.set_nonblocking(true).unwrap();
    let mut packet = [0; 256];
    let mut read =
        || ear.recv_from(&mut packet).map(|(length, from)| transport(&packet[..length], from).ends_with(ending));
    std::iter::from_fn(|| read().ok()).any(|is_it| is_it)
}

#[test]
fn errors_about_other_flows_do_not() {
    let shop = Shop::enforced(&WIRINGS);
    let mut ways: Vec<(&Station, &Station, IpAddr)> = Vec::new();
    for Pair { server, .. } in &shop.pairs {
        ways.extend(server.addresses.map(|address| (&*shop.outsider, &**server, address)));
        ways.extend(shop.outsider.addresses.map(|address| (&**server, &*shop.outsider, address)));
    }
    for (from, to, address) in &ways {
        assert!(!gets_made_up_error(from, to, *address), "{} -> {} at {address}", from.name, to.name);
    }
    shop.tenant.delete_policies();
    for (from, to, address) in &ways {
        let what = format!("an error from {} to {} at {address}, without policies", from.name, to.name);
        eventually(&what, || gets_made_up_error(from, to, *address).then_some(()).ok_or("it is lost"));
    }
}

#[test]
fn only_its_own_node_may_probe_a_pod() {
    let (shop, other) = (Shop::enforced(&WIRINGS), Node::with_network());
    let (own, other) =
        (Station::on(shop.scene.node.host(), "its node".into()), Station::on(other.host(), "another node".into()));
    let (mut allowed, mut refused) = (Vec::new(), Vec::new());
    for Pair { server, .. } in &shop.pairs {
        allowed.extend(probes_of(Protocol::Tcp, &own, server));
        refused.extend([probes(&other, server), probes(server, &own)].concat());
        // A pod reaches itself too.
        let itself = SocketAddr::new(server.addresses[0], PORTS[0]);
        allowed.push(Probe { from: server, to: server, protocol: Protocol::Tcp, address: itself, bytes: 1 });
    }
    check("under deny-all", &allowed, &refused);
    shop.tenant.delete_policies();
    refused.retain(|probe| probe.protocol == Protocol::Tcp);
    check_eventually("the same without policies", &refused, &[]);
}

#[test]
fn pods_of_no_tenant_are_left_alone() {
    let (shop, nobody) = (Shop::enforced(&[Wiring::Routed]), Tenant::nobody());
    nobody.policy("deny-all", deny_all());
    let plain = WIRINGS.map(|wiring| shop.scene.start_plain(wiring, &nobody));
    // A later pod's gate proves that the daemon has looked at the runtime's sandboxes again.
    let _later = shop.scene.start(Wiring::Routed, &shop.tenant, json!({}));
    shop.scene.settle();
    let both_ways = plain.iter().flat_map(|pod| [probes(pod, &shop.outsider), probes(&shop.outsider, pod)]);
    let to_tenant = plain.iter().flat_map(|pod| probes(pod, &shop.pairs[0].server));
    check("beside a tenant", &Vec::from_iter(both_ways.flatten()), &Vec::from_iter(to_tenant));
    for pod in plain.iter().map(|peer| &peer.pod) {
        let (network, table) = shop.table_of(pod);
        assert!(!network.shell("nft list tables").lines().any(|line| line.ends_with(&table)), "{table}");
    }
}
