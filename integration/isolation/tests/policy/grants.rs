//! What lab-values.yaml allows and denies the tenant `favoured`.

use isolation_integration::{Site, list, object, pending_pod};
use serde_json::json;
use vc_harness::{Cluster, eventually, eventually_eq};

use crate::forbidden::{claim_spec, ingress, service};
use crate::{HOSTILE, assert_refused};

#[test]
#[ignore = "slow: needs a tenant of its own"]
fn node_ports_load_balancers_and_domains() {
    let site = Site::new("favoured", "exposed");
    let services = ["NodePort", "LoadBalancer"].map(|sort| service(&sort.to_lowercase(), json!({"type": sort})));
    site.apply(list(services.into_iter().chain([ingress("own", Some("shop.favoured.example.com"))])));
    assert_eq!(site.copy("service/nodeport")["spec"]["type"], "NodePort");
    assert_eq!(site.copy("service/loadbalancer")["spec"]["type"], "LoadBalancer");
    assert_eq!(site.copy("ingress/own")["spec"]["rules"][0]["host"], "shop.favoured.example.com");

    for host in ["other.example.com", "notfavoured.example.com", "*.example.com"] {
        assert_refused(site.try_apply(ingress("foreign", Some(host))), host);
    }
    assert_refused(site.try_apply(ingress("every-host", None)), "host");
    assert_refused(site.try_apply(service("external", json!({"externalIPs": ["192.0.2.1"]}))), "externalIPs");
    let chosen = json!({"type": "LoadBalancer", "loadBalancerIP": "192.0.2.1"});
    assert_refused(site.try_apply(service("chosen", chosen)), "loadBalancerIP");
}

#[test]
#[ignore = "slow: needs a tenant of its own"]
fn pods_are_forced_into_kata_and_onto_the_operators_nodes() {
    let site = Site::new("favoured", "placed");
    site.apply(pending_pod("p", json!({}), json!({"tolerations": [{"key": "dedicated", "operator": "Exists"}]})));
    let spec = site.copy("pod/p")["spec"].take();
    assert_eq!(spec["runtimeClassName"], "kata");
    assert_eq!(spec["nodeSelector"]["kubernetes.io/os"], "linux");
    assert_eq!(spec["tolerations"][0]["key"], "dedicated");

    for (selector, reason) in [(json!({"kubernetes.io/os": "windows"}), "can only be"), (json!({"gpu": "yes"}), "gpu")]
    {
        assert_refused(site.try_apply(pending_pod("q", json!({}), json!({"nodeSelector": selector}))), reason);
    }
}

#[test]
#[ignore = "slow: needs a tenant of its own"]
fn a_public_storage_class_must_be_on_the_allowlist_too() {
    let site = Site::new("favoured", "classes");
    let claim = |class: &str| {
        object("PersistentVolumeClaim", class, json!({"spec": claim_spec(json!({"storageClassName": class}))}))
    };
    site.apply(claim("standard"));
    site.copy("persistentvolumeclaim/standard");
    assert_refused(site.try_apply(claim("immediate")), "immediate");
    assert!(!site.exists("storageclass/immediate"));
}

#[test]
#[ignore = "slow: needs a tenant of its own"]
fn nothing_is_published_without_the_protection_that_it_asks_for() {
    let site = Site::new("favoured", "protected");
    for (mut manifest, key) in [
        (ingress("a", Some("a.favoured.example.com")), "nginx.ingress.kubernetes.io/auth-url"),
        (service("a", json!({"type": "LoadBalancer"})), "networking.gke.io/load-balancer-type"),
    ] {
        let open = manifest.clone();
        manifest["metadata"]["annotations"] = json!({key: "Internal"});
        assert_refused(site.try_apply(&manifest), key);
        site.apply(open);
        assert_refused(site.try_apply(&manifest), key);
    }

    let mut narrowed = service("b", json!({"type": "LoadBalancer"}));
    narrowed["metadata"]["annotations"] =
        json!({"service.beta.kubernetes.io/load-balancer-source-ranges": "192.0.2.0/24"});
    site.apply(narrowed);
    eventually_eq("the ranges", "192.0.2.0/24", || site.below.field("service/b", ".spec.loadBalancerSourceRanges[*]"));
}

#[test]
#[ignore = "slow: needs a tenant of its own"]
fn nor_is_a_route_that_is_added_past_the_webhook() {
    let (site, host) = (Site::new(HOSTILE, "added"), Cluster::super_cluster());
    let spec = json!({"tenants": [format!("default/{HOSTILE}")], "policy": {"ingressDomains": ["added.test"]}});
    host.apply(json!({"apiVersion": "tenancy.x-k8s.io/v1alpha1", "kind": "TenantGrant", "metadata": {"name": "added"}, "spec": spec}));
    host.await_condition("tenantgrant/added", "Ready");
    eventually("the domain", || site.try_apply(ingress("a", Some("open.added.test"))));
    site.copy("ingress/a");
    let mut guarded = ingress("a", Some("guarded.added.test"));
    guarded["metadata"]["annotations"] = json!({"nginx.ingress.kubernetes.io/auth-url": "https://login.example"});
    site.without_webhooks(|| site.try_apply(&guarded));
    let refusals = || site.field("events", ".items[?(@.reason=='SyncFailed')].message");
    eventually_eq("a refusal", true, || refusals().contains("auth-url"));
    assert_eq!(site.below.field("ingress/a", ".spec.rules[*].host"), "open.added.test");
    host.kubectl(&["delete", "tenantgrant/added"]);
}

#[test]
#[ignore = "slow: needs a tenant of its own"]
fn an_ingress_that_moves_to_a_class_of_the_tenants_own_leaves_the_super_cluster() {
    let (site, mut manifest) = (Site::new("favoured", "moved"), ingress("a", Some("moved.favoured.example.com")));
    site.apply(&manifest);
    site.copy("ingress/a");
    manifest["spec"]["ingressClassName"] = json!("own");
    site.apply(manifest);
    site.await_no_copy("ingress/a");
}
