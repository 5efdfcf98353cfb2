//! No moment in a pod's life is without its rules, or with another pod's.

use std::net::{SocketAddr, UdpSocket};
use std::thread::sleep;

use kata_routes_integration::{Node, PATIENCE, Pod, Site, Tenant, Wiring};
use serde_json::json;
use vc_harness::{Background, eventually, eventually_eq};
use vc_tenancy::gate::FIREWALL_FAILURE;

use crate::probe::{GRACE, check, check_eventually, probes, probes_of};
use crate::scene::{Outsider, Peer, Scene, Shop, WIRINGS, deny_all, egress, ingress, role, tenant};
use crate::station::{Protocol, Station};

/// A later pod passes its gate first, so the daemon has had its chance to open these.
#[track_caller]
fn assert_shut<'a>(scene: &Scene, gates: impl IntoIterator<Item = &'a mut Background>, why: &str) {
    let _later = Pod::start(&scene.node, Wiring::Routed, &tenant(), json!({}));
    scene.settle();
    for (index, gate) in gates.into_iter().enumerate() {
        assert_eq!(gate.try_wait().unwrap(), None, "gate {index} opened {why}");
    }
}

#[test]
fn a_gate_waits_for_the_pods_address_and_for_the_boundary() {
    let (scene, outsider) = (Scene::new("enforce"), Outsider::create());
    let (unreported, unbounded) = (Tenant::create(), Tenant::create());
    unreported.policy("vc-boundary", deny_all());
    unbounded.policy("something-else", ingress("server", "client"));
    let create = |tenant| {
        WIRINGS.map(|wiring| {
            let mut pod = Pod::wire(&scene.node, wiring);
            pod.create(tenant, json!({}), json!([]));
            (pod.gate(), Peer::from(pod))
        })
    };
    let mut waiting = Vec::from_iter([create(&unreported), create(&unbounded)].into_iter().flatten());
    waiting[WIRINGS.len()..].iter().for_each(|(_, peer)| peer.pod.report_addresses());
    assert_shut(&scene, waiting.iter_mut().map(|(gate, _)| gate), "too early");

    let control = Outsider::create();
    waiting[..WIRINGS.len()].iter().for_each(|(_, peer)| peer.pod.report_addresses());
    unbounded.policy("vc-boundary", deny_all());
    for (gate, peer) in waiting {
        peer.pod.await_gate(gate);
        let both_ways = [probes(&peer, &outsider), probes(&outsider, &peer)].concat();
        check("right after the gate", &probes(&control, &outsider), &both_ways);
    }
}

#[test]
fn gates_stay_shut_on_a_node_where_the_daemon_has_never_run() {
    let (mut node, tenant, outsider) = (Node::with_network(), tenant(), Outsider::create());
    let mut waiting = WIRINGS.map(|wiring| {
        let mut pod = Pod::wire(&node, wiring);
        pod.schedule(&tenant, json!({}));
        (pod.gate(), Peer::from(pod))
    });
    tenant.policy("deny-all", deny_all());
    for (gate, peer) in &mut waiting {
        check_eventually("the network, which nothing guards yet", &probes(peer, &outsider), &[]);
        assert_eq!(gate.try_wait().unwrap(), None);
    }
    let control = Outsider::create();
    node.start_firewall("enforce");
    for (gate, peer) in waiting {
        peer.pod.await_gate(gate);
        check("right after the gate", &probes(&control, &outsider), &probes(&peer, &outsider));
    }
}

#[test]
fn a_pods_first_datagram_reaches_what_it_may_and_nothing_else() {
    let shop = Shop::enforced(&WIRINGS);
    for wiring in WIRINGS {
        let mut client = Peer::from(Pod::wire(&shop.scene.node, wiring));
        let gate = client.pod.gate();
        client.pod.schedule(&shop.tenant, role("client"));
        client.pod.await_gate(gate);
        let first = |to| probes_of(Protocol::Udp, &client, to)[0].send();
        let (refused, allowed) = (first(&shop.outsider), Vec::from_iter(shop.pairs.iter().map(|it| first(&it.server))));
        for (attempt, to) in allowed.iter().zip(WIRINGS) {
            let what = format!("the answer to the first datagram from {wiring:?} to {to:?}");
            eventually(&what, || attempt.is_answered().then_some(()).ok_or("there is none"));
        }
        assert!(!refused.has_arrived(), "{wiring:?}");
        client.pod.report_running();
    }
}

/// A socket for each family.
fn bind(station: &Station, port: u16) -> [UdpSocket; 2] {
    station.addresses.map(|address| station.inside(|| UdpSocket::bind((address, port))).unwrap())
}

fn send(from: &UdpSocket, to: &UdpSocket) {
    let _ = from.send_to(b"?", to.local_addr().unwrap());
}

fn exchange(callers: &[UdpSocket; 2], called: &[UdpSocket; 2]) {
    for (from, to) in callers.iter().zip(called).flat_map(|(caller, called)| [(caller, called), (called, caller)]) {
        to.set_read_timeout(Some(PATIENCE)).unwrap();
        send(from, to);
        to.recv(&mut [0]).unwrap();
    }
}

fn sender_heard_by(socket: &UdpSocket) -> Option<SocketAddr> {
    socket.set_nonblocking(true).unwrap();
    socket.recv_from(&mut [0]).ok().map(|(_, from)| from)
}

/// The heir is of another tenant and has no policy, so only the neighbour's rules stand between the two.
fn hand_over_addresses(is_old_object_deleted: bool) {
    let (scene, tenant, other_tenant, outsider) = (Scene::new("enforce"), tenant(), tenant(), Outsider::create());
    tenant.policy("deny-all", deny_all());
    for (from, to) in [("old", "neighbour"), ("neighbour", "old")] {
        tenant.policy(&format!("{from}-out"), egress(from, to));
        tenant.policy(&format!("{to}-in"), ingress(to, from));
    }
    for wiring in WIRINGS {
        let [mut old, neighbour] = ["old", "neighbour"].map(|name| scene.start(wiring, &tenant, role(name)));
        scene.settle();
        check("before", &[probes(&old, &neighbour), probes(&neighbour, &old)].concat(), &probes(&old, &outsider));
        let [called, caller] = [7000, 7001].map(|port| bind(&neighbour, port));
        exchange(&bind(&old, 7000), &called);
        exchange(&caller, &bind(&old, 7001));

        old.pod.remove_sandbox();
        if is_old_object_deleted {
            old.pod.delete();
        }
        let mut heir = Peer::from(Pod::wire_as(&scene.node, wiring, old.pod.number));
        heir.pod.schedule(&other_tenant, role("old"));
        heir.pod.pass_gate(heir.pod.gate());
        let inherited = [bind(&heir, 7000), bind(&heir, 7001)];
        let flows = Vec::from_iter(inherited.iter().flatten().zip(called.iter().chain(&caller)));
        // The first round is sent at once, and the second when IPv6 is sure to work.
        for when in ["right after the heir's gate", "later"] {
            for (heirs, neighbours) in &flows {
                send(heirs, neighbours);
                send(neighbours, heirs);
            }
            check(when, &probes(&heir, &outsider), &[probes(&heir, &neighbour), probes(&neighbour, &heir)].concat());
        }
        sleep(GRACE);
        for socket in flows.into_iter().flat_map(<[_; 2]>::from) {
            assert_eq!(sender_heard_by(socket), None, "an old flow lives on, in {wiring:?}, to {socket:?}");
        }
    }
}

#[test]
fn an_address_carries_no_rights_or_flows_to_its_next_pod() {
    hand_over_addresses(true);
}

/// The runtime frees an address before the kubelet reports that its pod has ended.
#[test]
fn nor_does_it_while_the_old_pods_object_still_names_it() {
    hand_over_addresses(false);
}

#[test]
fn a_guest_whose_device_the_node_cannot_see_is_reported_and_held() {
    let (scene, tenant) = (Scene::new("enforce"), tenant());
    let mut pod = Pod::wire(&scene.node, Wiring::Passthrough);
    let mut gate = pod.gate();
    pod.schedule(&tenant, json!({}));
    let message = eventually("the event", || tenant.events(&pod.name, FIREWALL_FAILURE).pop().ok_or("there is none"));
    assert!(message.contains("VFIO"), "{message}");
    assert_shut(&scene, [&mut gate], "with no firewall");
    let pods = |state| scene.node.metric(&format!(r#"kata_routes_firewall_pods{{state="{state}"}}"#));
    eventually_eq("the metric", 1.0, || pods("failing"));
    assert!(pods("guarded") >= 2.0);
}

#[test]
fn pods_are_held_and_told_why_for_as_long_as_the_kernel_refuses_their_rules() {
    let (mut node, tenant) = (Node::with_network(), tenant());
    node.start_firewall_without_net_admin();
    let mut pod = Pod::wire(&node, Wiring::Routed);
    let mut gate = pod.gate();
    pod.schedule(&tenant, json!({}));
    let message = eventually("the event", || tenant.events(&pod.name, FIREWALL_FAILURE).pop().ok_or("there is none"));
    assert!(message.contains("kernel refused the rules") && message.contains("NF_TABLES_NETDEV"), "{message}");
    assert_eq!(gate.try_wait().unwrap(), None);
    node.start_firewall("enforce");
    pod.await_gate(gate);
}

#[test]
fn a_pod_on_the_nodes_network_is_reported() {
    let (scene, tenant) = (Scene::new("enforce"), tenant());
    let spec = json!({"nodeName": scene.node.name, "hostNetwork": true, "containers": [{"name": "c", "image": "i"}]});
    let path = format!("/api/v1/namespaces/{}/pods", tenant.namespace);
    Site::get().request("POST", &path, json!({"metadata": {"name": "on-host"}, "spec": spec}));
    let message = eventually("the event", || tenant.events("on-host", FIREWALL_FAILURE).pop().ok_or("there is none"));
    assert!(message.contains("hostNetwork"), "{message}");
}

#[test]
fn a_pod_that_could_get_past_rules_in_its_own_namespace_is_reported() {
    let (scene, tenant) = (Scene::new("enforce"), tenant());
    let [inside, outside] =
        [Wiring::Macvlan, Wiring::Routed].map(|wiring| Pod::start(&scene.node, wiring, &tenant, json!({})));
    let message =
        eventually("the event", || tenant.events(&inside.name, FIREWALL_FAILURE).pop().ok_or("there is none"));
    assert!(message.contains("drops NET_RAW"), "{message}");
    assert_eq!(tenant.events(&outside.name, FIREWALL_FAILURE).len(), 0);
}
