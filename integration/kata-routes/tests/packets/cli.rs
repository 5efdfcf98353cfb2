//! What the debugging commands say.

use kata_routes_integration::{Tenant, endpoint, endpoints};
use serde_json::{Value, json};
use vc_harness::Run;

use crate::Scene;
use crate::semantics::stock_scene;

/// The exit code and the output of a command about the scene's pod, by the tenant's names.
fn ask(scene: &Scene, verb: &str, more: &[&str]) -> (i32, String) {
    let mut command = scene.node.cli(&[verb, &scene.guest.pod, "--tenant", &scene.tenant.name, "-n", "shop"]);
    let output = command.args(more).output().unwrap();
    (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

fn squeezed(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[test]
fn trace_names_each_kind_of_trouble() {
    let scene = Scene::new("kata");
    let neighbour = Tenant::create();
    let theirs = neighbour.service("web", json!({}), endpoints([1])).port(80).to_string();
    scene.tenant.root().service("apiserver", json!({}), endpoints([1]));
    scene.tenant.service("empty", json!({}), json!([]));
    scene.tenant.service("headless", json!({"clusterIP": "None"}), endpoints([1]));
    let closed = endpoint((scene.guest.address, 0).into(), json!({}));
    scene.tenant.service("broken", json!({}), json!([endpoints([1])[0], closed]));
    let web = scene.service("web", json!({}), endpoints([2])).port(80).to_string();

    for (target, verdict, words) in [
        ("web:80", "ok", "shop/web answers"),
        ("web.shop.svc.cluster.local:udp", "ok", "shop/web answers"),
        (&web, "ok", "shop/web answers"),
        ("kubernetes.default:80", "ok", "default/kubernetes answers"),
        ("wbe:80", "no-such-service", "no Service shop/wbe"),
        ("10.202.0.1:80", "no-such-service", "with the address 10.202.0.1"),
        ("headless:8080", "ok", "shop/headless"),
        (&theirs, "other-tenant", &neighbour.name),
        ("10.96.0.1:443", "other-tenant", "the super cluster"),
        ("web:8080", "wrong-port", "only 80/tcp, 80/udp"),
        ("web:80/sctp", "wrong-port", "no port 80/sctp"),
        ("empty:80", "no-ready-endpoint", "refused"),
        ("broken:80", "backend-unreachable", "1 of 2"),
        ("broken:80/udp", "backend-unreachable", "refused"),
    ] {
        let (code, output) = ask(&scene, "trace", &[target, "-ojson"]);
        let trace: Value = serde_json::from_str(&output).expect(&output);
        assert_eq!((code, &trace["verdict"]), (i32::from(verdict != "ok"), &json!(verdict)), "{target}: {output}");
        assert!(trace["explanation"].as_str().unwrap().contains(words), "{target}: {output}");
    }
    let text = squeezed(&ask(&scene, "trace", &["web:80"]).1);
    for line in ["dev eth0", &format!("Rule {web}/tcp forward 10.200.0.2:8080"), "Probe 10.200.0.2:8080 answered"] {
        assert!(text.contains(line), "{text}");
    }
    assert_eq!(ask(&scene, "trace", &["web"]).0, 2);
}

#[test]
fn show_and_diff_read_the_kernel() {
    for (scene, damage) in [
        (Scene::new("kata"), "nft flush map inet kata-routes services4"),
        (stock_scene(), "iptables -t nat -F KATA-ROUTES"),
    ] {
        let web = scene.service("web", json!({"sessionAffinity": "ClientIP"}), endpoints([2, 3])).port(80);
        let rule = format!("{web}/tcp shop/web forward 10.200.0.2:8080 10.200.0.3:8080 (affinity 10800s)");
        let shown = ask(&scene, "show", &[]).1;
        assert!(squeezed(&shown).contains(&rule) && !shown.contains("Fault"), "{shown}");
        assert_eq!(ask(&scene, "diff", &[]), (0, "The guest holds exactly the rules that it should.\n".to_owned()));

        // The guest daemon undoes the damage within a second, so it may have to be done again.
        let damaged = |verb, more: &[&str]| {
            vc_harness::eventually("the damage to show", || {
                scene.guest.network.shell(damage);
                Some(ask(&scene, verb, more)).filter(|(code, _)| *code == 1).ok_or("all is well")
            })
        };
        assert!(squeezed(&damaged("diff", &[]).1).contains(&format!("{rule} -")));
        assert!(damaged("trace", &["web:80"]).1.contains("are stale"));
    }
}

#[test]
fn a_pod_is_found_by_either_name_and_only_in_its_tenant() {
    let scene = Scene::new("kata");
    scene.settle();
    let (pod, tenant, other) = (&scene.guest.pod, &scene.tenant, Tenant::create());
    let row = format!("{} default/{} shop {pod} synced", scene.node.name, tenant.name);
    for filter in
        [&[][..], &["-n", &tenant.namespace], &["--tenant", &format!("default/{}", tenant.name), "-n", "shop"]]
    {
        assert!(squeezed(&scene.node.cli(&["status"]).args(filter).succeeds()).contains(&row));
    }
    assert_eq!(scene.node.cli(&["status", "--tenant", &other.name]).succeeds(), "No guests.");
    scene.node.cli(&["diff", pod, "-n", &tenant.namespace]).succeeds();
    assert!(scene.node.cli(&["diff", pod, "--tenant", &other.name, "-n", "shop"]).fails().contains("no Kata sandbox"));
}
