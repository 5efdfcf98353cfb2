//! kube-proxy's semantics, under both drivers.

use std::io::{ErrorKind, Read};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::time::Duration;

use kata_routes_integration::{Guest, Site, Tenant, backend, backend6, endpoint, endpoints};
use serde_json::{Value, json};
use socket2::{Domain, Protocol, Socket, Type};
use vc_harness::{Run, eventually, eventually_eq};

use crate::Scene;

macro_rules! under_both_drivers {
    ($($test:ident),* $(,)?) => {
        mod nftables {
            $(#[test] fn $test() { super::$test(&crate::Scene::new("kata")); })*
        }
        mod iptables {
            $(#[test] fn $test() { super::$test(&super::stock_scene()); })*
        }
    };
}

under_both_drivers![
    named_ports_lead_to_their_targets_over_tcp_and_udp,
    sctp_is_translated,
    the_spread_is_even_though_an_endpoint_is_listed_twice,
    affinity_lasts_until_its_endpoint_goes_or_its_time_is_up,
    ready_endpoints_come_before_terminating_ones,
    a_local_policy_keeps_to_the_node,
    hints_count_when_all_endpoints_have_them,
    load_balancer_addresses_are_served_unless_the_balancer_must_see_the_packet,
    what_has_no_endpoint_is_refused_and_what_has_no_service_is_dropped,
    a_pod_reaches_itself,
    a_guest_gets_its_own_tenant_and_nothing_else,
    the_gate_opens_with_the_rules,
];

/// The iptables driver can't add a route, so its guests need their usual default route.
pub fn stock_scene() -> Scene {
    let scene = Scene::new("stock");
    scene.guest.network.shell("ip route add default via 10.201.0.1");
    scene
}

fn named_ports_lead_to_their_targets_over_tcp_and_udp(scene: &Scene) {
    let ports = json!([
        {"name": "web", "port": 80},
        {"name": "admin", "port": 81, "targetPort": "other"},
        {"name": "dns", "port": 80, "protocol": "UDP", "targetPort": "other"},
    ]);
    let service = scene.service("web", json!({ "ports": ports }), endpoints([2]));
    let other = SocketAddr::new(backend(2).ip(), 8081);
    assert_eq!(scene.guest.tcp(service.port(80)), Ok(backend(2)));
    assert_eq!(scene.guest.tcp(service.port(81)), Ok(other));
    assert_eq!(scene.guest.udp(service.port(80)).ask(), Ok(other));
}

/// With raw sockets, since not every kernel has SCTP ones. The QEMU test makes a whole association.
fn sctp_is_translated(scene: &Scene) {
    let service = scene.service("signals", json!({"ports": [{"port": 99, "protocol": "SCTP"}]}), endpoints([3]));
    let raw = || Socket::new(Domain::IPV4, Type::RAW, Some(Protocol::SCTP)).unwrap();
    let (sender, mut receiver) = (scene.guest.network.enter(raw), Site::get().network.enter(raw));
    receiver.set_read_timeout(Some(vc_harness::DEADLINE)).unwrap();
    let header = [0x30, 0x39, 0, 99, 0, 0, 0, 0, 0, 0, 0, 0];
    let init = [1, 0, 0, 20, 0, 0, 0, 7, 0, 1, 0, 0, 0, 1, 0, 1, 0, 0, 0, 1];
    sender.send_to(&[&header[..], &init].concat(), &service.port(0).into()).unwrap();
    let mut packet = [0; 128];
    while packet[12..16] != scene.guest.address.octets() {
        assert_ne!(receiver.read(&mut packet).unwrap(), 0);
    }
    let address = Ipv4Addr::from(<[u8; 4]>::try_from(&packet[16..20]).unwrap());
    assert_eq!(SocketAddr::from((address, u16::from_be_bytes([packet[22], packet[23]]))), backend(3));
}

fn the_spread_is_even_though_an_endpoint_is_listed_twice(scene: &Scene) {
    let service = scene.tenant.service("web", json!({}), endpoints(1..=4));
    service.add_slice(endpoints([4, 5]));
    scene.settle();
    let shares = scene.guest.spread(service.port(80), 2000);
    // 400 each, give or take six standard deviations. A double share would be 667.
    assert!(shares.len() == 5 && shares.values().all(|share| (290..510).contains(share)), "{shares:?}");
}

fn affinity_lasts_until_its_endpoint_goes_or_its_time_is_up(scene: &Scene) {
    let service = scene.service("web", json!({"sessionAffinity": "ClientIP"}), endpoints(1..=3));
    let reached = || scene.guest.reached(service.port(80));
    let [first] = reached()[..] else { panic!("one client has one endpoint") };
    scene.set_endpoints(&service, endpoints(1..=50));
    assert_eq!(reached(), [first]);

    scene.set_endpoints(&service, endpoints([60]));
    assert_eq!(reached(), [backend(60)]);
    scene.set_endpoints(&service, endpoints((1..=3).chain([60])));
    assert_eq!(reached(), [backend(60)], "the first endpoint has forgotten its client");

    let brief = json!({"sessionAffinity": "ClientIP", "sessionAffinityConfig": {"clientIP": {"timeoutSeconds": 1}}});
    let service = scene.service("brief", brief, endpoints(1..=50));
    let first = scene.guest.tcp(service.port(80)).unwrap();
    eventually_eq("another endpoint", true, || {
        std::thread::sleep(Duration::from_millis(1200));
        scene.guest.tcp(service.port(80)).unwrap() != first
    });
}

fn ready_endpoints_come_before_terminating_ones(scene: &Scene) {
    let state = |number, [ready, serving, terminating]: [bool; 3]| {
        endpoint(
            backend(number),
            json!({"conditions": {"ready": ready, "serving": serving, "terminating": terminating}}),
        )
    };
    let (draining, dying, unready) =
        (state(2, [false, true, true]), state(3, [false, false, true]), state(4, [false; 3]));
    let service = scene.service("web", json!({}), json!([state(1, [true, true, false]), draining, dying, unready]));
    assert_eq!(scene.guest.reached(service.port(80)), [backend(1)]);
    let mut established = scene.guest.connect_within(vc_harness::DEADLINE, service.port(80)).unwrap();
    scene.set_endpoints(&service, json!([draining, dying, unready]));
    assert_eq!(scene.guest.reached(service.port(80)), [backend(2)]);
    scene.set_endpoints(&service, json!([dying, unready]));
    assert_eq!(scene.guest.tcp(service.port(80)), Err(ErrorKind::ConnectionRefused));
    assert!(established.echoes(), "only new connections are refused");
}

fn a_local_policy_keeps_to_the_node(scene: &Scene) {
    let (here, there) = (json!({"nodeName": scene.node.name}), endpoint(backend(2), json!({"nodeName": "far"})));
    let spec = json!({"internalTrafficPolicy": "Local", "externalIPs": ["10.202.0.1"]});
    let service = scene.service("web", spec, json!([endpoint(backend(1), here.clone()), there]));
    assert_eq!(scene.guest.reached(service.port(80)), [backend(1)]);
    assert_eq!(scene.guest.reached("10.202.0.1:80".parse().unwrap()), [backend(1), backend(2)]);

    let mut draining = endpoint(backend(3), here);
    draining["conditions"] = json!({"ready": false, "serving": true, "terminating": true});
    scene.set_endpoints(&service, json!([draining, there]));
    assert_eq!(scene.guest.reached(service.port(80)), [backend(3)]);
    scene.set_endpoints(&service, json!([there]));
    assert!(scene.guest.is_dropped(service.port(80)));
}

fn hints_count_when_all_endpoints_have_them(scene: &Scene) {
    let hinted = |number, zone: &str, node: Option<&str>| {
        let nodes: Value = node.iter().map(|name| json!({ "name": name })).collect();
        endpoint(backend(number), json!({"hints": {"forZones": [{"name": zone}], "forNodes": nodes}}))
    };
    let (service, here) = (scene.tenant.service("web", json!({}), json!([])), Some(scene.node.name.as_str()));
    for (listed, wanted) in [
        (json!([hinted(1, "a", None), hinted(2, "a", None), hinted(3, "b", None)]), &[1, 2][..]),
        (json!([hinted(1, "a", Some("far")), hinted(2, "a", here), hinted(3, "b", Some("far"))]), &[2]),
        (json!([hinted(1, "a", None), hinted(2, "a", here), hinted(3, "b", None)]), &[1, 2]),
        (json!([hinted(1, "a", None), endpoint(backend(2), json!({}))]), &[1, 2]),
        (json!([hinted(1, "b", None), hinted(2, "c", None)]), &[1, 2]),
    ] {
        scene.set_endpoints(&service, listed.clone());
        assert_eq!(
            scene.guest.reached(service.port(80)),
            Vec::from_iter(wanted.iter().map(|n| backend(*n))),
            "{listed}"
        );
    }
    let moved = json!({"metadata": {"labels": {"topology.kubernetes.io/zone": "c"}}});
    Site::get().request("PATCH", &format!("/api/v1/nodes/{}", scene.node.name), moved);
    eventually_eq("the new zone", [backend(2)], || scene.guest.reached(service.port(80)));
}

fn load_balancer_addresses_are_served_unless_the_balancer_must_see_the_packet(scene: &Scene) {
    let spec = json!({"type": "LoadBalancer", "externalTrafficPolicy": "Local"});
    let service = scene.tenant.service("web", spec, json!([endpoint(backend(4), json!({"nodeName": "far"}))]));
    service
        .set_ingress(json!([{"ip": "10.202.0.1"}, {"ip": "10.202.0.2", "ipMode": "Proxy"}, {"hostname": "lb.test"}]));
    scene.settle();
    let [direct, proxy] = ["10.202.0.1:80", "10.202.0.2:80"].map(|address| address.parse().unwrap());
    assert_eq!(scene.guest.tcp(direct), Ok(backend(4)));
    assert!(scene.guest.is_dropped(proxy), "it goes out untranslated, to a balancer that the rig does not have");
    service.set_spec(json!({"loadBalancerSourceRanges": ["10.1.0.0/16"]}));
    scene.settle();
    assert!(scene.guest.is_dropped(direct));
}

fn what_has_no_endpoint_is_refused_and_what_has_no_service_is_dropped(scene: &Scene) {
    let service = scene.service("web", json!({}), json!([]));
    for port in [80, 81] {
        assert_eq!(scene.guest.tcp(service.port(port)), Err(ErrorKind::ConnectionRefused));
        assert_eq!(scene.guest.udp(service.port(port)).ask(), Err(ErrorKind::PermissionDenied));
    }
    service.delete();
    scene.settle();
    assert!(scene.guest.is_dropped(service.port(80)));
    assert_eq!(scene.guest.udp(service.port(80)).ask(), Err(ErrorKind::PermissionDenied), "nothing leaves the guest");
}

fn a_pod_reaches_itself(scene: &Scene) {
    let own = SocketAddr::from((scene.guest.address, 8080));
    let listener = scene.guest.network.enter(|| TcpListener::bind(own)).unwrap();
    let service = scene.service("web", json!({}), json!([endpoint(own, json!({}))]));
    let client = scene.guest.network.enter(|| TcpStream::connect(service.port(80))).unwrap();
    assert_eq!(listener.accept().unwrap().1, client.local_addr().unwrap());
}

fn a_guest_gets_its_own_tenant_and_nothing_else(scene: &Scene) {
    let (root, neighbour, nobody) = (scene.tenant.root(), Tenant::create(), Tenant::nobody());
    let service = |owner: &Tenant, name| owner.service(name, json!({}), endpoints([2])).port(80);
    let (own, apiserver, etcd) = (service(&scene.tenant, "web"), service(&root, "apiserver"), service(&root, "etcd"));
    let (theirs, their_apiserver) = (service(&neighbour, "web"), service(&neighbour.root(), "apiserver"));
    let of_super = service(&nobody, "web");
    neighbour.service("thief", json!({"externalIPs": [own.ip()]}), endpoints([3]));
    let plain = Guest::boot(&scene.node, &nobody, "kata");
    plain.settle(&scene.node, &nobody);
    scene.settle();

    eventually_eq("the apiserver", Ok(backend(2)), || scene.guest.udp(apiserver).ask());
    let all = [own, apiserver, etcd, theirs, their_apiserver, of_super];
    let served = |guest: &Guest| Vec::from_iter(all.into_iter().filter(|it| guest.udp(*it).ask() == Ok(backend(2))));
    assert_eq!(served(&scene.guest), [own, apiserver]);
    assert_eq!(served(&plain), [of_super]);
}

fn the_gate_opens_with_the_rules(scene: &Scene) {
    let driver = eventually("the first guest", || {
        scene.guest.status(&scene.node)["driver"].as_str().map(String::from).ok_or("")
    });
    let mut late = Guest::sandbox(&scene.node);
    late.network.shell("ip route add default via 10.201.0.1");
    let service = scene.service("web", json!({}), endpoints([5]));
    let mut gate = late.network.command(&["kata-routes", "gate"]).stdout(std::process::Stdio::null()).background();
    late.start_daemon("ca.crt");
    std::thread::sleep(Duration::from_secs(1));
    assert_eq!(gate.try_wait().unwrap(), None);

    late.schedule(&scene.node, &scene.tenant, if driver == "iptables" { "stock" } else { "kata" });
    assert!(eventually("the gate", || gate.try_wait().unwrap().ok_or("it is shut")).success());
    assert_eq!(late.tcp(service.port(80)), Ok(backend(5)));
}

#[test]
fn ipv6_and_dual_stack_services_keep_to_their_families() {
    let scene = Scene::new("kata");
    let lonely = scene.service("lonely", json!({"ipFamilies": ["IPv6"]}), json!([]));
    assert_eq!(scene.guest.tcp(lonely.port(80)), Err(ErrorKind::ConnectionRefused));

    let dual = scene.tenant.service("dual", json!({"ipFamilyPolicy": "RequireDualStack"}), endpoints([1]));
    dual.add_slice(json!([2, 3].map(|number| endpoint(backend6(number), json!({})))));
    scene.settle();
    let over_ipv6 = SocketAddr::new(dual.addresses[1], 80);
    assert_eq!(scene.guest.reached(dual.port(80)), [backend(1)]);
    assert_eq!(scene.guest.reached(over_ipv6), [backend6(2), backend6(3)]);
    assert!(scene.guest.udp(over_ipv6).ask().unwrap().is_ipv6());
    dual.set_spec(json!({"sessionAffinity": "ClientIP"}));
    scene.settle();
    assert_eq!(scene.guest.reached(over_ipv6).len(), 1);
}
