//! What the debugging commands and the metrics say about the firewall.

use std::net::{IpAddr, SocketAddr, UdpSocket};

use kata_routes_integration::{Tenant, Wiring, endpoint};
use serde_json::{Value, json};
use vc_harness::{Run, eventually, eventually_eq};
use vc_tenancy::keys;

use crate::probe::{check, probes, probes_of};
use crate::scene::{Pair, Peer, Shop, deny_all, egress, ingress, role, tenant};
use crate::station::Protocol;

const BOTH: [Wiring; 2] = [Wiring::Routed, Wiring::Tcfilter];

/// The exit code and the output of a command about a pod, by the tenant's names.
fn ask(shop: &Shop, tenant: &Tenant, verb: &str, pod: &Peer, more: &[&str]) -> (i32, String) {
    let mut command = shop.scene.node.cli(&[verb, &pod.pod.name, "--tenant", &tenant.name, "-n", "shop"]);
    let output = command.args(more).output().unwrap();
    (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

fn ask_json(shop: &Shop, verb: &str, pod: &Peer) -> (i32, Value) {
    let (code, output) = ask(shop, &shop.tenant, verb, pod, &["-ojson"]);
    (code, serde_json::from_str(&output).expect(&output))
}

/// Services reach the daemon by watches that no marker follows, so this waits.
#[track_caller]
fn assert_trace(shop: &Shop, tenant: &Tenant, from: &Peer, target: &str, verdict: &str, words: &str) {
    eventually(&format!("the trace from {} to {target} to say {verdict} and {words:?}", from.name), || {
        let (code, output) = ask(shop, tenant, "trace", from, &[target, "-ojson"]);
        let trace: Value = serde_json::from_str(&output).unwrap_or_default();
        let explanation = trace["explanation"].as_str().unwrap_or_default();
        let is_right = code == i32::from(verdict != "ok") && trace["verdict"] == verdict && explanation.contains(words);
        if is_right && !explanation.contains(&tenant.namespace) { Ok(()) } else { Err(output) }
    });
}

fn as_endpoint(peer: &Peer, hostname: &str) -> Value {
    let pod = json!({"kind": "Pod", "namespace": peer.pod.namespace, "name": peer.pod.name});
    endpoint(SocketAddr::new(peer.addresses[0], 0), json!({"hostname": hostname, "targetRef": pod}))
}

#[test]
fn trace_names_the_policy_at_either_end() {
    let shop = Shop::enforced(&BOTH);
    let (tenant, _proxy) = (&shop.tenant, shop.scene.node.kube_proxy(shop.scene.node.network()));
    let (server, closed) = (&shop.pairs[0].server, shop.scene.start(Wiring::Tcfilter, tenant, role("closed")));
    let unwanted = shop.scene.start(Wiring::Routed, tenant, role("unwanted"));
    tenant.policy("to-closed", egress("client", "closed"));
    tenant.policy("unwanted", ingress("unwanted", "client"));
    for (name, peer) in [("web", server), ("closed", &closed), ("unwanted", &unwanted)] {
        tenant.service(name, json!({}), json!([as_endpoint(peer, name)]));
    }
    let members = json!([as_endpoint(&closed, "db-0"), as_endpoint(server, "db-1")]);
    tenant.service("db", json!({"clusterIP": "None", "ports": [{"name": "sql", "port": 8080}]}), members);
    // As the syncer copies an ExternalName Service.
    for name in ["web", "closed"] {
        let alias = tenant.service(&format!("{name}-alias"), json!({"clusterIP": "None", "ports": []}), json!([]));
        alias.annotate(keys::EXTERNAL_NAME, &format!("{name}.shop.svc.cluster.local"));
    }
    shop.scene.settle();

    let at = |peer: &Peer, family: usize| SocketAddr::new(peer.addresses[family], 8080).to_string();
    for Pair { client, .. } in &shop.pairs {
        for (target, verdict, words) in [
            ("web:80", "ok", "shop/web"),
            (&at(server, 0), "ok", ""),
            (&at(server, 1), "ok", ""),
            ("db-1.db:8080", "ok", ""),
            ("web-alias:80", "ok", "web"),
            ("closed:80", "ingress-denied", "shop/deny-all"),
            (&at(&closed, 1), "ingress-denied", "shop/deny-all"),
            ("db-0.db:8080", "ingress-denied", "shop/deny-all"),
            ("closed-alias:80", "ingress-denied", "shop/deny-all"),
            ("unwanted:80/udp", "egress-denied", "shop/deny-all"),
            (&at(&unwanted, 0), "egress-denied", "shop/deny-all"),
            ("db-2.db:8080", "no-such-service", "db-2"),
        ] {
            assert_trace(&shop, tenant, client, target, verdict, words);
        }
    }

    let (neighbour, target) = (Tenant::create(), at(server, 0));
    neighbour.policy("vc-boundary", deny_all());
    let stranger = shop.scene.start(Wiring::Routed, &neighbour, role("client"));
    assert_trace(&shop, &neighbour, &stranger, &target, "egress-denied", "the tenant boundary");
}

#[test]
fn show_and_diff_read_the_firewall_from_the_kernel() {
    let shop = Shop::enforced(&BOTH);
    for Pair { client, server } in &shop.pairs {
        let (code, shown) = ask_json(&shop, "show", server);
        let peers = |address: &IpAddr| shown["firewall"].to_string().contains(&address.to_string());
        assert!(code == 0 && client.addresses.iter().all(peers), "{shown}");
        let text = ask(&shop, &shop.tenant, "show", server, &[]).1;
        assert!(text.contains(&client.addresses[0].to_string()), "{text}");
        assert_eq!(ask_json(&shop, "diff", server).0, 0);

        // The daemon may undo the damage first, so it may have to be done again.
        let (network, table) = shop.table_of(&server.pod);
        eventually("the damage to show", || {
            network.shell(&format!("nft flush table {table}"));
            let (code, diff) = ask_json(&shop, "diff", server);
            let has_faults = [&diff["faults"], &diff["firewall"]["faults"]].iter().any(|it| it[0].is_string());
            if code == 1 && has_faults { Ok(()) } else { Err(diff) }
        });
        eventually_eq("the repair", 0, || ask_json(&shop, "diff", server).0);
    }
}

#[test]
fn drops_are_listed_by_pod_and_counted_by_tenant() {
    let shop = Shop::enforced(&BOTH);
    let (node, bystanders) = (&shop.scene.node, tenant());
    let bystander = shop.scene.start(Wiring::Routed, &bystanders, json!({}));
    let count = |tenant: &Tenant| {
        node.metric(&format!(r#"kata_routes_firewall_drops_total{{tenant="default/{}"}}"#, tenant.name))
    };
    for wiring in BOTH {
        let (pod, before) = (shop.scene.start(wiring, &shop.tenant, json!({})), count(&shop.tenant));
        let (out, back) =
            (probes_of(Protocol::Tcp, &pod, &shop.outsider), probes_of(Protocol::Udp, &shop.outsider, &pod));
        for (direction, protocol, probe) in [("egress", "tcp", out[0]), ("ingress", "udp", back[1])] {
            let wanted = json!({
                "node": node.name, "tenant": format!("default/{}", shop.tenant.name), "namespace": "shop",
                "pod": pod.pod.name, "direction": direction, "protocol": protocol, "port": probe.address.port(),
                "source": probe.from.address_like(probe.address.ip()), "destination": probe.address.ip(),
            });
            eventually(&format!("the drop {wanted}"), || {
                check("a refusal", &probes(&bystander, &shop.outsider), &[probe]);
                let drops = ask_json(&shop, "drops", &pod).1;
                assert!(drops.as_array().unwrap().iter().all(|it| it["pod"] == pod.pod.name), "{drops}");
                let is_it = |it: &Value| wanted.as_object().unwrap().iter().all(|(key, value)| it[key] == *value);
                drops
                    .as_array()
                    .unwrap()
                    .iter()
                    .any(|it| is_it(it) && it["ageSeconds"].is_number())
                    .then_some(())
                    .ok_or(drops)
            });
        }
        eventually_eq("the tenant's count", true, || count(&shop.tenant) >= before + 4.0);
        assert!(node.cli(&["drops", "--tenant", &shop.tenant.name]).succeeds().contains(&pod.pod.name));
    }
    assert_eq!(count(&bystanders), 0.0);
    assert_eq!(node.cli(&["drops", "--tenant", &bystanders.name, "-ojson"]).succeeds(), "[]");

    // Each of them is counted, but not each listed.
    let (client, before) = (&shop.pairs[0].client, count(&shop.tenant));
    let socket = client.inside(|| UdpSocket::bind("0.0.0.0:0")).unwrap();
    (10_000..30_000).for_each(|port| drop(socket.send_to(b"?", (shop.outsider.addresses[0], port))));
    eventually_eq("the count of a burst", true, || count(&shop.tenant) >= before + 20_000.0);
    let listed = ask_json(&shop, "drops", client).1.as_array().unwrap().len();
    assert!((1..5000).contains(&listed), "{listed} are listed");
}
