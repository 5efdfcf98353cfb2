//! Labels, annotations, selectors and names can't reach beyond the tenant.

use std::collections::HashMap;

use isolation_integration::{Site, config_map, list, object, pending_pod};
use serde_json::{Value, json};
use vc_harness::{Cluster, Run, Tenant, eventually};
use vc_tenancy::{keys, names};

use crate::{HOSTILE, assert_refused};

#[test]
fn keys_that_steer_the_super_cluster_stay_behind_and_ours_can_not_be_forged() {
    let site = Site::new("beta", "forgery");
    let ours =
        [keys::CLUSTER, keys::UID, keys::VC_UID, keys::VC_NAME, keys::NAMESPACE, keys::TENANT, keys::ROOT_NAMESPACE];
    let steering = [
        "pod-security.kubernetes.io/enforce-version",
        "scheduler.alpha.kubernetes.io/node-selector",
        "k8s.v1.cni.cncf.io/networks",
        "io.katacontainers.config.hypervisor.kernel",
        "sidecar.istio.io/inject",
    ];
    let mut forged: Value = ours.iter().chain(&steering).map(|key| (*key, "v1.0")).collect();
    forged["app.kubernetes.io/name"] = json!("passes");
    let patch = json!({"metadata": {"labels": forged, "annotations": forged}});
    let mut objects = [config_map("a", "a"), pending_pod("p", json!({}), json!({}))];
    for object in &mut objects {
        (object["metadata"]["labels"], object["metadata"]["annotations"]) = (forged.clone(), forged.clone());
    }
    site.kubectl(&["patch", "namespace", site.name(), "--patch", &patch.to_string()]);
    site.apply(list(objects));

    let namespace = format!("namespace/{}", site.super_name);
    for (object, passes) in [("configmap/a", true), ("pod/p", true), (&namespace, false)] {
        let metadata = site.copy(object)["metadata"].take();
        for section in ["labels", "annotations"] {
            for key in ours.iter().chain(&steering) {
                assert_ne!(metadata[section][key], "v1.0", "{key} in the {section} of {object}");
            }
            assert_eq!(metadata[section]["app.kubernetes.io/name"] == "passes", passes, "{object}");
        }
    }
}

#[test]
fn affinity_sees_only_the_tenants_own_pods() {
    let site = Site::new("beta", "affinity");
    let term =
        |scope: &str, value: Value| json!({"topologyKey": "kubernetes.io/hostname", "labelSelector": {}, scope: value});
    let terms = [term("namespaceSelector", json!({})), term("namespaces", json!(["vc-system"]))];
    let affinity = json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}});
    site.apply(pending_pod("p", json!({}), json!({"affinity": affinity})));

    let copy = site.copy("pod/p");
    let terms = &copy["spec"]["affinity"]["podAntiAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
    assert_eq!(terms[0]["labelSelector"]["matchLabels"][keys::CLUSTER], site.tenant.root_namespace());
    assert_eq!(terms[1]["namespaces"], json!([names::super_namespace(&site.tenant.root_namespace(), "vc-system")]));
}

/// Two namespace names that are shortened to one super namespace.
fn colliding_names(cluster_key: &str) -> (String, String) {
    let mut seen = HashMap::new();
    let mut candidates = (0..).map(|number| format!("{}-{number}", "long".repeat(13)));
    candidates
        .find_map(|name| Some((seen.insert(names::super_namespace(cluster_key, &name), name.clone())?, name)))
        .unwrap()
}

#[test]
#[ignore = "slow: waits for namespaces to be deleted"]
fn a_namespace_whose_super_name_is_taken_is_refused() {
    let (site, host) = (Site::new(HOSTILE, "collision"), Cluster::super_cluster());
    let (tenant, key) = (&site.tenant, site.tenant.root_namespace());
    let (first, second) = colliding_names(&key);
    let foreign = format!("{}-squatted", site.name());
    tenant.apply(object("Namespace", &first, json!({})));
    tenant.within(&first).apply(config_map("a", "first"));
    host.apply(object("Namespace", &names::super_namespace(&key, &foreign), json!({})));
    host.within(&names::super_namespace(&key, &foreign)).apply(config_map("a", "first"));

    for name in [&second, &foreign] {
        let below = host.within(&names::super_namespace(&key, name));
        let before = eventually("the first ConfigMap", || below.try_get("configmap/a"));
        site.without_webhooks(|| tenant.try_apply(object("Namespace", name, json!({}))));
        for map in ["a", "b"] {
            tenant.within(name).apply(config_map(map, "second"));
        }
        eventually("a warning", || {
            let selector = format!("--field-selector=involvedObject.name={name}");
            let events = tenant.try_kubectl(&["get", "events", &selector])?;
            events.contains("collides").then_some(()).ok_or(events)
        });
        tenant.kubectl(&["delete", "namespace", name]);
        assert_eq!((below.get("configmap/a"), below.exists("configmap/b")), (before, false));
        assert_eq!(host.field(&format!("namespace/{}", names::super_namespace(&key, name)), ".status.phase"), "Active");
    }
    tenant.kubectl(&["delete", "namespace", &first, "--wait=false"]);
    host.kubectl(&["delete", "namespace", &names::super_namespace(&key, &foreign), "--wait=false"]);
}

#[test]
fn a_virtual_cluster_can_not_choose_its_root_namespace() {
    let status = json!({"phase": "Running", "clusterNamespace": Tenant::shared("beta").root_namespace()});
    let hijacker =
        object("VirtualCluster", "hijacker", json!({"spec": {"clusterVersionName": "default"}, "status": status}));
    let arguments =
        ["create", "--dry-run=server", "--filename=-", "--output=jsonpath={.status.phase}{.status.clusterNamespace}"];
    assert_eq!(Cluster::super_cluster().command(&arguments).input(hijacker.to_string()).succeeds(), "Pending");
}

#[test]
fn a_collision_is_refused_at_apply() {
    let tenant = Tenant::shared("beta");
    let (first, second) = colliding_names(&tenant.root_namespace());
    tenant.apply(object("Namespace", &first, json!({})));
    tenant.super_namespace(&first);
    assert_refused(tenant.try_apply(object("Namespace", &second, json!({}))), "collides");
    tenant.kubectl(&["delete", "namespace", &first, "--wait=false"]);
}
