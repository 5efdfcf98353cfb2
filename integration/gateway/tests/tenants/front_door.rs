//! One address for all tenants.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use gateway_integration::{behind_the_gateway, stage};
use manager_integration::{Trial, assert_contains};
use serde_json::json;
use syncer_integration::manifest::web;
use vc_harness::{Cluster, Run, SYSTEM_NAMESPACE, eventually, eventually_eq, free_port};

fn patch(trial: &Trial, spec: serde_json::Value) {
    trial.home.kubectl(&["patch", &trial.object(), "--type=merge", "-p", &json!({"spec": spec}).to_string()]);
}

#[test]
fn kubectl_works_through_it_at_once_and_only_from_the_allowed_ranges() {
    let trial = Trial::running("shop", &["--expose=Gateway"]);
    let (tenant, system) = (trial.tenant(), trial.home.within(SYSTEM_NAMESPACE));
    tenant.apply(web("web", json!({})));
    let config = tenant.kubectl(&["config", "view"]);
    assert_contains(&config, &format!("server: https://{}:443", system.field("service/vc-gateway", ".spec.clusterIP")));
    assert_contains(&config, &format!("tls-server-name: shop.{}.vc.lab", trial.home.name()));

    let mut watch =
        tenant.command(&["get", "configmaps", "--watch", "--output=name"]).stdout(Stdio::piped()).background();
    let mut lines = BufReader::new(watch.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert!(lines.any(|line| line == "configmap/kube-root-ca.crt"));
    tenant.kubectl(&["create", "configmap", "later"]);
    assert!(lines.any(|line| line == "configmap/later"));

    tenant.await_condition("pod/web", "Ready");
    assert_eq!(
        tenant.command(&["exec", "-i", "web", "--", "wc", "-c"]).input(vec![0; 3_000_000]).succeeds(),
        "3000000"
    );
    let port = free_port();
    let _forward = tenant.command(&["port-forward", "web", &format!("{port}:8080")]).stdout(Stdio::null()).background();
    eventually_eq("the page", Ok("web".into()), || {
        Command::new("curl").args(["-sS", &format!("127.0.0.1:{port}")]).attempt()
    });
    // Other tests' pods may trouble other checks.
    let diagnosis = trial.vc("doctor", &[]).attempt().unwrap_or_else(|all| all);
    assert_contains(&diagnosis, "ok    gateway: it leads shop.");

    patch(&trial, json!({"exposure": {"allowedSourceRanges": ["192.0.2.0/24"]}}));
    assert_contains(&trial.vc("doctor", &[]).attempt().unwrap_err(), "FAIL  gateway");
    patch(&trial, json!({"exposure": {"allowedSourceRanges": ["192.0.2.0/24", "10.99.0.1", "10.244.1.1"]}}));
    eventually("the tenant", || tenant.try_get("pod/web"));
}

#[test]
#[ignore = "slow: two control planes, and a restart of one"]
fn a_tenant_that_moves_in_keeps_its_kubeconfigs_and_nobody_takes_its_names() {
    let trial = Trial::running("moved", &["--expose=NodePort", "--extra-name=api.moved.example"]);
    let (own_name, earlier) = (format!("moved.{}.vc.lab", trial.home.name()), trial.folder.path().join("earlier"));
    std::fs::copy(trial.kubeconfig(), &earlier).unwrap();
    let earlier = Cluster::from_kubeconfig(earlier);
    let identity = |cluster: &Cluster, name: &str| {
        let name = format!("--tls-server-name={name}");
        cluster.try_kubectl(&["get", "namespace/kube-system", "--output=jsonpath={.metadata.uid}", &name])
    };
    let uid = identity(&earlier, "kubernetes");

    let thief = behind_the_gateway("thief", json!({}));
    for (name, words) in [(own_name.as_str(), "is kept for the tenant"), ("api.moved.example", "another tenant has it")]
    {
        patch(&thief, json!({"exposure": {"extraNames": [name]}}));
        thief.await_status("Running", "NameTaken", words);
    }
    // While both ask for it and neither holds it, it leads nowhere.
    patch(&thief, json!({"exposure": {"extraNames": [own_name]}}));
    trial.create(&["moved", "--expose=Gateway"]).succeeds();
    patch(&thief, json!({"exposure": {"extraNames": [own_name, "api.moved.example"]}}));
    thief.await_status("Running", "NameTaken", "");
    assert_eq!(
        [&own_name, "api.moved.example"].map(|name| identity(&trial.tenant(), name)),
        [uid.clone(), uid.clone()]
    );
    assert_eq!(identity(&earlier, "kubernetes"), uid);

    patch(&trial, json!({"exposure": {"gatewayOnly": true}}));
    eventually_eq("the node port to close", true, || identity(&earlier, "kubernetes").is_err());
    assert_eq!(identity(&trial.tenant(), &own_name), uid);
}

#[test]
#[ignore = "slow: waits out an idle time"]
fn a_load_balancer_stays_after_the_move_and_keeps_its_tenant_awake_until_it_is_closed() {
    let trial = Trial::running("balanced", &[]);
    trial.create(&["balanced", "--expose=LoadBalancer", "--timeout=1s"]).fails();
    trial.await_status("Running", "LoadBalancerPending", "no address yet");
    trial.give_load_balancer_address("apiserver-lb", "10.96.0.252");
    trial.create(&["balanced"]).succeeds();
    let earlier = trial.folder.path().join("earlier");
    std::fs::copy(trial.kubeconfig(), &earlier).unwrap();
    let earlier = Cluster::from_kubeconfig(earlier);
    assert_contains(&earlier.kubectl(&["config", "view"]), "https://10.96.0.252:6443");

    trial.create(&["balanced", "--expose=Gateway"]).succeeds();
    patch(&trial, json!({"sleep": {"after": "1m"}}));
    eventually("its reason to stay awake", || {
        let obstacle = trial.home.field(&trial.object(), ".status.sleep.obstacle");
        obstacle.contains("gatewayOnly").then_some(()).ok_or(obstacle)
    });
    assert_eq!(stage(&trial), "Awake");
    earlier.get("namespace/default");

    patch(&trial, json!({"exposure": {"gatewayOnly": true}}));
    eventually_eq("it to sleep", "Asleep", || stage(&trial));
    assert!(!trial.root().exists("service/apiserver-lb"));
    trial.tenant().get("namespace/default");
}
