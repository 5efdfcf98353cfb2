//! A grant's policy applies while everything runs.

use serde_json::json;
use sharing_integration::{Grant, await_refusal, host, put};
use syncer_integration::manifest::{container, pod, service};
use syncer_integration::{IDLE, Replica, Site, assert_contains};
use vc_harness::{Run, SYSTEM_NAMESPACE, eventually};

#[test]
fn a_policy_applies_at_once_to_the_tenants_named_and_its_faults_are_told() {
    let (site, neighbour, syncer) = (Site::in_tenant("alpha"), Site::in_tenant("beta"), Replica::only());
    let published = |name| service(name, json!({"type": "NodePort"}));
    await_refusal(&site, published("first"), "have not been granted");
    let spec = json!({
        "policy": {"nodePorts": true, "nodePort": true, "quota": {"example.com/gpu": 1, "ephemeralStorage": "1Gi"}},
        "down": [{"crd": "clusterversions.tenancy.x-k8s.io"}],
        "up": [{"kind": "Secret", "from": "default/missing"}],
    });
    let grant = Grant::new(site.name(), &["alpha"], spec);
    grant.await_problem("policy.nodePort", "unknown field");
    grant.await_problem("down[0]", "can be granted");
    grant.await_problem("up[0]", "has no Secret default/missing");
    assert_eq!(grant.status()["tenants"], json!(["default/alpha"]));
    put(&site, published("first"));
    await_refusal(&neighbour, published("first"), "have not been granted");

    let asking = |name, resource: &str, amount: &str| {
        let main = container("main", IDLE, json!({"resources": {"limits": {resource: amount}}}));
        pod(name, "", json!({"spec": {"containers": [main]}}))
    };
    put(&site, asking("first", "example.com/gpu", "1"));
    await_refusal(&site, asking("second", "example.com/gpu", "1"), "limited: example.com/gpu=1");
    await_refusal(&site, asking("large", "ephemeral-storage", "2Gi"), "limited: ephemeralStorage=1Gi");
    let description = eventually("the usage", || {
        let text = host().kubectl(&["vc", "describe", "alpha"]).split_whitespace().collect::<Vec<_>>().join(" ");
        if text.contains("example.com/gpu 1 1") { Ok(text) } else { Err(text) }
    });
    for words in
        ["nodePorts true", "ephemeralStorage 0 1Gi", &format!("{} policy.nodePort: unknown field", site.name())]
    {
        assert_contains(&description, words);
    }

    drop(grant);
    await_refusal(&site, published("second"), "have not been granted");
    assert_eq!(Replica::only().pod, syncer.pod);
}

#[test]
fn the_manager_can_give_the_syncer_nothing_but_custom_resources() {
    let manager = format!("--as=system:serviceaccount:{SYSTEM_NAMESPACE}:vc-manager");
    for (group, resource) in
        [("", "nodes"), ("rbac.authorization.k8s.io", "clusterroles"), ("example.com", "*"), ("*", "pods")]
    {
        let mut role = host().get("clusterrole/vc-syncer-grants");
        role["metadata"]["resourceVersion"].take();
        role["rules"] = json!([{"apiGroups": [group], "resources": [resource], "verbs": ["create"]}]);
        let refusal =
            host().command(&["replace", "--dry-run=server", "--filename=-", &manager]).input(role.to_string()).fails();
        assert_contains(&refusal, "only custom resources");
    }
}
