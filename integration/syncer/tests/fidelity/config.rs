//! ConfigMaps and Secrets.

use serde_json::json;
use syncer_integration::manifest::{list, merged, object, pod_with_volumes};
use syncer_integration::{Site, like_kubernetes};
use vc_harness::{Run, eventually, eventually_eq};

like_kubernetes!(files_follow_late_arrival_edits_and_replacement);

fn files_follow_late_arrival_edits_and_replacement(site: &Site) {
    let volumes = json!([
        {"name": "map", "configMap": {"name": "settings"}},
        {"name": "secret", "secret": {"secretName": "password"}},
        {"name": "optional", "projected": {"sources": [{"secret": {"name": "vc-tokens-mine", "optional": true}}]}},
    ]);
    let env = json!({"env": [{"name": "KEY", "valueFrom": {"secretKeyRef": {"name": "variables", "key": "key"}}}]});
    site.apply(pod_with_volumes("p", volumes, env, json!({})));
    site.await_event("pod/p", "configmap \"settings\" not found");

    let map =
        |value: &str| object("ConfigMap", "settings", json!({"data": {"key": value}, "binaryData": {"raw": "/wA="}}));
    let secret = |name: &str, value: &str| object("Secret", name, json!({"stringData": {"key": value}}));
    site.apply(list([map("1"), secret("password", "1"), secret("variables", "late")]));
    let files = "echo $(cat /map/key /secret/key /optional/key 2>/dev/null)";
    site.await_output("p", files, "11");
    assert_eq!(site.shell("p", "echo $KEY $(xxd -p /map/raw)"), "late ff00");

    site.apply(list([map("2"), secret("password", "2"), secret("vc-tokens-mine", "2")]));
    site.await_output("p", files, "222");

    // Neither change is possible by an update.
    let frozen = merged(map("3"), json!({"immutable": true}));
    let retyped = merged(secret("password", "3"), json!({"type": "example.com/other"}));
    site.command(&["replace", "--force", "--filename=-"]).input(list([frozen, retyped]).to_string()).succeeds();
    site.await_output("p", files, "332");
}

#[test]
fn a_secret_is_copied_only_while_it_is_used() {
    let site = Site::in_tenant("alpha");
    let secrets =
        ["mounted", "pull", "unused"].map(|name| object("Secret", name, json!({"stringData": {"key": name}})));
    site.apply(list(secrets));
    let volumes = json!([{"name": "secret", "secret": {"secretName": "mounted"}}]);
    let spec = json!({"spec": {"imagePullSecrets": [{"name": "pull"}], "automountServiceAccountToken": false}});
    site.apply(pod_with_volumes("p", volumes, json!({}), spec));
    site.ready("p");
    let copies = || site.real().kubectl(&["get", "secrets", "--output=name"]);
    assert_eq!(copies(), "secret/mounted\nsecret/pull");

    site.kubectl(&["delete", "pod/p"]);
    eventually_eq("the copies to go", "", copies);
}

#[test]
fn a_namespace_takes_its_copy_along_and_can_be_made_again() {
    let site = Site::in_tenant("alpha");
    let (name, real) = (site.name(), site.real());
    site.apply(pod_with_volumes("p", json!([]), json!({}), json!({})));
    site.ready("p");
    let copy = format!("namespace/{}", site.real_name());
    let first = real.field(&copy, ".metadata.uid");

    site.kubectl(&["delete", "namespace", name, "--timeout=180s"]);
    site.kubectl(&["create", "namespace", name]);
    eventually("a pod in the new namespace", || site.try_apply(pod_with_volumes("p", json!([]), json!({}), json!({}))));
    site.ready("p");
    assert_ne!(real.field(&copy, ".metadata.uid"), first);
}
