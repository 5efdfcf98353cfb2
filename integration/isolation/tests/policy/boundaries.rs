//! The policies of the boundary as objects. `network` shows what they do to packets.

use isolation_integration::{Site, items, object};
use serde_json::{Value, json};
use vc_harness::{Cluster, eventually};
use vc_tenancy::keys;

fn fences_everything(policies: &Value) -> bool {
    let is_fence = |policy: &Value| {
        policy["spec"]["podSelector"] == json!({}) && policy["spec"]["policyTypes"] == json!(["Ingress", "Egress"])
    };
    items(&policies["items"]).iter().any(is_fence)
}

#[test]
fn every_namespace_and_the_control_plane_are_fenced() {
    let site = Site::new("beta", "fenced");
    for namespace in [site.super_name.clone(), site.tenant.root_namespace()] {
        eventually(&format!("the fence of {namespace}"), || {
            let policies = Cluster::super_cluster().within(&namespace).try_get("networkpolicies")?;
            fences_everything(&policies).then_some(()).ok_or(policies.to_string())
        });
    }
}

#[test]
fn a_policy_that_allows_everything_stays_within_the_boundary() {
    let site = Site::new("beta", "open");
    let everyone = json!([{"namespaceSelector": {}}, {"ipBlock": {"cidr": "0.0.0.0/0"}}]);
    let spec = json!({"podSelector": {}, "ingress": [{}, {"from": everyone}], "egress": [{}, {"to": everyone}]});
    site.apply(object("NetworkPolicy", "open", json!({"spec": spec})));

    let (copy, uid) = (site.copy("networkpolicy/open"), site.tenant.virtual_cluster()["metadata"]["uid"].take());
    for (direction, side) in [("ingress", "from"), ("egress", "to")] {
        assert!(!items(&copy["spec"][direction]).is_empty());
        for rule in items(&copy["spec"][direction]) {
            assert!(!items(&rule[side]).is_empty(), "{rule} allows everyone");
            for peer in items(&rule[side]) {
                let is_every_namespace = peer["namespaceSelector"] == json!({});
                let owner = &peer["namespaceSelector"]["matchLabels"][keys::TENANT];
                assert!(!is_every_namespace && (owner.is_null() || *owner == uid), "{peer}");
                if peer["ipBlock"]["cidr"] == "0.0.0.0/0" {
                    assert!(items(&peer["ipBlock"]["except"]).contains(&json!("10.0.0.0/8")), "{peer}");
                }
            }
        }
    }
}
