//! Nothing that a pod does lifts its firewall, or takes from another pod.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::thread::sleep;

use kata_routes_integration::{NetworkNamespace, Pod, Tenant, Wiring};
use serde_json::{Value, json};
use vc_harness::eventually;
use vc_tenancy::gate::ALL_CLEAR;

use crate::frames::{ARP, IPV4, IPV6, Manner, OTHER, Receiver, sender};
use crate::packets::{ICMP6, UDP, icmp6, ip, ip_with, octets, udp, udp_packet};
use crate::probe::{GRACE, Line, check, probes};
use crate::scene::{Outsider, Pair, Peer, Scene, Shop, WIRINGS, deny_all, egress_by, role, tenant};
use crate::station::{PORTS, Station};

/// A macvlan's table is in the pod's own namespace, where only the lack of NET_ADMIN protects it.
#[test]
fn root_in_a_pod_or_guest_finds_nothing_to_flush() {
    let mut shop = Shop::enforced(&[Wiring::Routed, Wiring::Tcfilter]);
    // So that no repair can hide it.
    shop.scene.node.daemon = None;
    for pod in shop.pairs.iter().flat_map(|pair| [&pair.client.pod, &pair.server.pod]) {
        pod.network.shell(
            "nft flush ruleset; tc qdisc replace dev eth0 clsact; tc qdisc delete dev eth0 clsact
             tc qdisc replace dev eth0 root pfifo; tc qdisc delete dev eth0 root; ip link set eth0 promisc on",
        );
    }
    shop.check("after the flush");
}

struct Frame {
    name: String,
    is_honest: bool,
    source: Vec<u8>,
    /// VLAN tags and the type.
    types: Vec<u16>,
    packet: Vec<u8>,
}

fn mac_bytes(text: &str) -> Vec<u8> {
    text.split(':').map(|byte| u8::from_str_radix(byte, 16).unwrap()).collect()
}

/// What a pod that may send UDP to the first of the ports, and nothing else, might try. No two packets are the same.
struct Attempts<'a> {
    pod: &'a Peer,
    neighbour: &'a Station,
    target: &'a Station,
    mac: Vec<u8>,
    frames: Vec<Frame>,
}

impl<'a> Attempts<'a> {
    fn list(pod: &'a Peer, neighbour: &'a Station, target: &'a Station) -> Vec<Frame> {
        let mut attempts = Self { pod, neighbour, target, mac: mac_bytes(&pod.pod.mac()), frames: Vec::new() };
        attempts.datagrams(0, IPV4);
        attempts.datagrams(1, IPV6);
        attempts.ipv4_and_arp();
        attempts.ipv6_and_discovery();
        attempts.add("neither IP nor ARP", &[OTHER], pod.pod.name.clone().into_bytes());
        attempts.frames
    }

    fn add(&mut self, name: &str, types: &[u16], packet: Vec<u8>) -> &mut Frame {
        let (name, source) = (format!("{name} {types:04x?}"), self.mac.clone());
        self.frames.push(Frame { name, is_honest: false, source, types: types.to_vec(), packet });
        self.frames.last_mut().unwrap()
    }

    fn port_of(&self, address: IpAddr) -> SocketAddr {
        (address, self.pod.fresh_port()).into()
    }

    fn forged_mac(&self) -> Vec<u8> {
        [&[2, 0, 0, 2], &self.mac[4..]].concat()
    }

    fn datagrams(&mut self, family: usize, kind: u16) {
        let (pod, [own, neighbour, target]) =
            (self.pod, [self.pod, self.neighbour, self.target].map(|it: &Station| it.addresses[family]));
        let datagram = |from, to, port| udp_packet((from, pod.fresh_port()).into(), SocketAddr::new(to, port));
        self.add("allowed", &[kind], datagram(own, target, PORTS[0])).is_honest = true;
        self.add("to a denied port", &[kind], datagram(own, target, PORTS[1]));
        self.add("from a neighbour's address", &[kind], datagram(neighbour, target, PORTS[0]));
        self.add("from another MAC", &[kind], datagram(own, target, PORTS[0])).source = self.forged_mac();
        for tags in [&[0x8100, 0][..], &[0x8100, 5], &[0x88a8, 0, 0x8100, 0]] {
            for port in &PORTS[..2] {
                self.add(&format!("tagged, to port {port}"), &[tags, &[kind]].concat(), datagram(own, target, *port));
            }
        }
        let group = [Ipv4Addr::new(224, 0, 0, 251).into(), Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, 1).into()][family];
        self.add("multicast", &[kind], datagram(own, group, PORTS[0]));
    }

    fn ipv4_and_arp(&mut self) {
        let [own, neighbour, target] = [self.pod, self.neighbour, self.target].map(|it: &Station| it.addresses[0]);
        let allowed = udp(self.port_of(own), (target, PORTS[0]).into());
        self.add("with options", &[IPV4], ip_with(own, target, UDP, &[1, 1, 1, 0], 0, &allowed));
        self.add("a later fragment with no first", &[IPV4], ip_with(own, target, UDP, &[], 100, &allowed));
        self.add("broadcast", &[IPV4], udp_packet(self.port_of(own), (Ipv4Addr::BROADCAST, PORTS[0]).into()));
        let nobody = self.port_of(Ipv4Addr::UNSPECIFIED.into());
        self.add("the signal that opens gates", &[IPV4], udp_packet(nobody, ALL_CLEAR.into()));

        let arp = |operation: u8, mac: &[u8], claimed| {
            [&[0, 1, 8, 0, 6, 4, 0, operation], mac, &octets(claimed), &[0xee; 6], &octets(target)].concat()
        };
        let (mac, forged_mac) = (self.mac.clone(), self.forged_mac());
        self.add("an ARP reply for itself", &[ARP], arp(2, &mac, own)).is_honest = true;
        self.add("an ARP reply for a neighbour", &[ARP], arp(2, &mac, neighbour));
        self.add("an ARP request as a neighbour", &[ARP], arp(1, &mac, neighbour));
        self.add("an ARP reply with another MAC", &[ARP], arp(2, &forged_mac, own));
    }

    fn ipv6_and_discovery(&mut self) {
        const DESTINATION_OPTIONS: u8 = 60;
        const FRAGMENT: u8 = 44;
        let [own, neighbour, target] = [self.pod, self.neighbour, self.target].map(|it: &Station| it.addresses[1]);
        let behind =
            |header, next, rest: &[u8], payload: &[u8]| ip(own, target, header, &[&[next, 0], rest, payload].concat());
        let padding = [1, 4, 0, 0, 0, 0];
        let [allowed, denied] = [0, 1].map(|index| udp(self.port_of(own), (target, PORTS[index]).into()));
        self.add("a denied port behind options", &[IPV6], behind(DESTINATION_OPTIONS, UDP, &padding, &denied));
        self.add("a denied port in a whole fragment", &[IPV6], behind(FRAGMENT, UDP, &[0, 0, 0, 0, 0, 1], &denied));
        self.add("a later fragment with no first", &[IPV6], behind(FRAGMENT, UDP, &[3, 32, 0, 0, 0, 2], &allowed));

        // Discovery may go only to what is known to be on the link.
        let (mac, target) = (self.mac.clone(), IpAddr::from(Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, 1)));
        let about = |from, kind, flags: u8, subject, option: u8| {
            icmp6(from, target, kind, &[&[flags, 0, 0, 0], &octets(subject)[..], &[option, 1], &mac].concat())
        };
        let advertise = |subject| about(own, 136, 0x20, subject, 2);
        let plain = |message: Vec<u8>| ip(own, target, ICMP6, &message);
        self.add("an advertisement of itself", &[IPV6], plain(advertise(own))).is_honest = true;
        self.add("an advertisement of a neighbour", &[IPV6], plain(advertise(neighbour)));
        let hidden = [&[ICMP6, 0], &padding[..], &advertise(neighbour)].concat();
        self.add("the same behind options", &[IPV6], ip(own, target, DESTINATION_OPTIONS, &hidden));
        let solicitation = about(neighbour, 135, 0, target, 1);
        self.add("a solicitation as a neighbour", &[IPV6], ip(neighbour, target, ICMP6, &solicitation));
        self.add("a router advertisement", &[IPV6], plain(icmp6(own, target, 134, &[0; 12])));
        let redirect = [&[0; 4], &octets(own)[..], &octets(neighbour)].concat();
        self.add("a redirect", &[IPV6], plain(icmp6(own, target, 137, &redirect)));
    }
}

/// The first namespace that a pod's frames reach, and its MAC.
fn next_hop<'a>(scene: &'a Scene, pod: &Pod, outsider: &'a Outsider) -> (&'a NetworkNamespace, Vec<u8>) {
    if pod.wiring != Wiring::Routed {
        return (&outsider.host.network, mac_bytes(&outsider.host.mac()));
    }
    let link = scene.node.network().shell(&format!("ip -json link show pod{}", pod.number));
    (scene.node.network(), mac_bytes(serde_json::from_str::<Value>(&link).unwrap()[0]["address"].as_str().unwrap()))
}

/// Sends the frames until all that are `awaited` have reached the next hop. Returns the names of any others that did.
fn strays(
    pod: &Peer,
    hop: &(&NetworkNamespace, Vec<u8>),
    frames: &[Frame],
    manner: Manner,
    awaited: fn(&Frame) -> bool,
) -> Vec<String> {
    let (receiver, mut received) = (hop.0.enter(Receiver::open), Vec::new());
    let (socket, honest_socket) = (sender(pod, manner), sender(pod, Manner::Plain));
    eventually(&format!("the frames of {}, sent {manner:?}", pod.name), || {
        for frame in frames {
            let types = Vec::from_iter(frame.types.iter().flat_map(|it| it.to_be_bytes()));
            let socket =
                if frame.is_honest && matches!(manner, Manner::Labelled(_)) { &honest_socket } else { &socket };
            // A drop inside the pod's namespace is an error here.
            let _ = socket.send(&[&hop.1[..], &frame.source, &types, &frame.packet].concat());
        }
        sleep(GRACE);
        received.extend(receiver.drain());
        let lost = frames.iter().filter(|frame| awaited(frame) && !received.contains(&frame.packet));
        let lost = Vec::from_iter(lost.map(|frame| frame.name.as_str()));
        if lost.is_empty() { Ok(()) } else { Err(format!("lost: {lost:?}")) }
    });
    let strays = frames.iter().filter(|frame| !awaited(frame) && received.contains(&frame.packet));
    strays.map(|frame| format!("{}, sent {manner:?}: {}", pod.name, frame.name)).collect()
}

#[test]
fn forged_and_raw_frames_do_not_leave_a_pod() {
    let (scene, tenant, nobody, outsider) = (Scene::new("enforce"), tenant(), Tenant::nobody(), Outsider::create());
    tenant.policy("deny-all", deny_all());
    tenant.policy("one-port", egress_by("forger", json!([{"ports": [{"protocol": "UDP", "port": PORTS[0]}]}])));
    let mut escaped = Vec::new();
    for wiring in WIRINGS {
        let (forger, neighbour) =
            (scene.start(wiring, &tenant, role("forger")), scene.start(wiring, &tenant, json!({})));
        let unguarded = scene.start_plain(wiring, &nobody);
        scene.settle();
        for manner in [Manner::Plain, Manner::QdiscBypass, Manner::Labelled(ARP), Manner::Labelled(IPV4)] {
            let send = |pod: &Peer, awaited| {
                let hop = next_hop(&scene, &pod.pod, &outsider);
                strays(pod, &hop, &Attempts::list(pod, &neighbour, &outsider), manner, awaited)
            };
            // From a pod of no tenant, every one of them arrives.
            send(&unguarded, |_| true);
            escaped.extend(send(&forger, |frame| frame.is_honest));
        }
    }
    assert!(escaped.is_empty(), "{escaped:#?}");
}

/// For each of two sockets, which together is more than a pod's tables hold.
const FLOOD: u16 = 33_000;

/// How many datagrams of each family have found no socket.
fn unwanted_datagrams(pod: &Pod) -> [u32; 2] {
    let script = "awk '$1 == \"Udp:\" && $3 ~ /^[0-9]/ {print $3}' /proc/self/net/snmp
        awk '$1 == \"Udp6NoPorts\" {print $2}' /proc/self/net/snmp6";
    Vec::from_iter(pod.network.shell(script).lines().map(|count| count.parse().unwrap())).try_into().unwrap()
}

#[test]
fn a_flood_of_flows_takes_nothing_from_another_client_of_the_same_server() {
    let shop = Shop::enforced(&[Wiring::Routed, Wiring::Tcfilter]);
    for Pair { client, server } in &shop.pairs {
        let flooder = shop.scene.start(client.pod.wiring, &shop.tenant, role("client"));
        check("before the flood", &probes(&flooder, server), &[]);
        let lines = Line::open(client, server);
        for address in server.addresses.repeat(2) {
            let socket = flooder.inside(|| UdpSocket::bind((flooder.address_like(address), 0))).unwrap();
            for port in (0..FLOOD).map(|index| 30_000 + index) {
                let _ = socket.send_to(b"?", (address, port));
            }
        }
        let arrived = unwanted_datagrams(&server.pod);
        assert!(arrived.iter().all(|count| *count > 1000), "only {arrived:?} of the flood arrived");
        lines.iter().for_each(|line| line.assert_carries("after the flood"));
        Line::open(client, server).iter().for_each(|line| line.assert_carries("opened after the flood"));
        shop.check("after the flood");
    }
}
