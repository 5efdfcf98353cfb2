//! What a tenant's pod may ask for, and what it counts as.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use vc_tenancy::{SharedKind, gate};

use super::quantity::Quantity;
use super::quota::{Amount, Usage};
use super::{Policy, pod_security};
use crate::Profile;
use crate::containers::containers;
use crate::json::{Json, is_set};
use crate::{Refusal, refuse};

/// The init container and the volume that give a pod its hosts file.
pub const HOSTS: &str = "vc-hosts";
/// Others, such as `podCertificate`, hand out what belongs to the super cluster.
const PROJECTED_SOURCES: [&str; 4] = ["configMap", "downwardAPI", "secret", "serviceAccountToken"];

const DEVICE_CLASS_RESOURCE: &str = "deviceclass.resource.kubernetes.io/";

/// Translation adds to every container, and compares some lists item by item.
const MAX_CONTAINERS: usize = 200;
const MAX_LIST_ITEMS: usize = 10_000;
/// Each is summed over the containers, and kept in the ledger.
const MAX_RESOURCES: usize = 64;

/// What an edit does to a pod that has been admitted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Edit {
    /// By a new image, or an ephemeral container.
    pub starts_container: bool,
    pub resizes: bool,
}

/// Like Kubernetes' own Pod Security, it judges the whole pod again only if another container is to start in it.
pub fn check_edit(profile: &Profile, spec: &Value, edit: Edit) -> Result<(), Refusal> {
    check_size(spec)?;
    check_names(spec)?;
    if edit.starts_container {
        pod_security::check(profile.policy.pod_security, spec)?;
    }
    if edit.resizes { check_requests(profile, spec) } else { Ok(()) }
}

fn check_size(spec: &Value) -> Result<(), Refusal> {
    if containers(spec).count() > MAX_CONTAINERS || list_items(spec) > MAX_LIST_ITEMS {
        refuse!("a pod can have at most {MAX_CONTAINERS} containers, and {MAX_LIST_ITEMS} items in all of its lists");
    }
    if resource_names(spec).len() > MAX_RESOURCES {
        refuse!("a pod can ask for at most {MAX_RESOURCES} different resources");
    }
    Ok(())
}

/// The checks that need nothing but the spec.
pub fn check(profile: &Profile, spec: &Value) -> Result<(), Refusal> {
    let policy = &profile.policy;
    check_size(spec)?;
    pod_security::check(policy.pod_security, spec)?;
    check_names(spec)?;
    check_requests(profile, spec)?;
    spec["volumes"].items().iter().try_for_each(|volume| check_volume(policy, volume))?;
    check_node_selection(policy, spec)?;

    let (scheduler, runtime) = (spec["schedulerName"].text(), spec["runtimeClassName"].text());
    if policy.leaves_to_tenant(spec) && policy.node_pool.is_empty() {
        refuse!("schedulerName {scheduler:?} takes a node pool, which the operator has not granted to this cluster");
    }
    if !runtime.is_empty() && !policy.allows_runtime_class(runtime) {
        refuse!("runtimeClassName {runtime:?} is not allowed");
    }
    // The super cluster's scheduler would make a claim for it, of any class and outside the quota.
    if let Some(name) = resource_names(spec).into_iter().find(|name| name.starts_with(DEVICE_CLASS_RESOURCE)) {
        refuse!("the resource {name} is not allowed: ask for devices with resourceClaims");
    }
    if is_set(&spec["resourceClaims"]) && !profile.grants.shares_any(SharedKind::DeviceClass) {
        refuse!("resourceClaims are not allowed: no DeviceClass has been granted to this cluster");
    }
    if is_set(&spec["resourceClaims"]) && policy.leaves_to_tenant(spec) {
        refuse!("resourceClaims take the shared cluster's scheduler, since only that one sees the devices");
    }
    Ok(())
}

fn list_items(value: &Value) -> usize {
    match value {
        Value::Array(items) => items.len() + items.iter().map(list_items).sum::<usize>(),
        Value::Object(members) => members.values().map(list_items).sum(),
        _ => 0,
    }
}

fn check_names(spec: &Value) -> Result<(), Refusal> {
    for container in containers(spec) {
        let (name, target) = (container["name"].text(), container["targetContainerName"].text());
        if !vc_tenancy::names::is_dns_label(name) || [gate::CONTAINER, HOSTS].contains(&name) {
            refuse!("the container name {name:?} is reserved or not valid");
        }
        if !target.is_empty() && !containers(spec).any(|other| other["name"] == target) {
            refuse!("there is no container {target:?} to target");
        }
    }
    Ok(())
}

/// Without requests, a pod would count as nothing.
fn check_requests(profile: &Profile, spec: &Value) -> Result<(), Refusal> {
    for amount in [Amount::Cpu, Amount::Memory].into_iter().filter(|amount| profile.quota.get(amount).is_some()) {
        let lacks_request = |owner: &&Value| {
            Quantity::of(&owner["resources"]["requests"][amount.name()]).0 == 0
                && Quantity::of(&owner["resources"]["limits"][amount.name()]).0 == 0
        };
        let mut sized = spec["initContainers"].items().iter().chain(spec["containers"].items());
        if let Some(container) = sized.find(lacks_request).filter(|_| lacks_request(&spec)) {
            refuse!(
                "container {} must request {}, which this cluster has a quota on",
                container["name"],
                amount.name()
            );
        }
    }
    Ok(())
}

fn check_volume(policy: &Policy, volume: &Value) -> Result<(), Refusal> {
    let name = &volume["name"];
    if *name == HOSTS {
        refuse!("the volume name {name} is reserved");
    }
    let fields =
        |object: &Value| object.as_object().into_iter().flatten().map(|(key, _)| key.clone()).collect::<Vec<_>>();
    if let Some(sort) = fields(volume).iter().find(|field| *field != "name" && !policy.volume_types.allows(field)) {
        refuse!("volume {name} has the type {sort}, which is not allowed (allowed: {})", policy.volume_types);
    }
    let mut sources = volume["projected"]["sources"].items().iter().flat_map(fields);
    match sources.find(|source| !PROJECTED_SOURCES.contains(&source.as_str())) {
        Some(source) => refuse!("volume {name} projects a {source}, which is not allowed"),
        None => Ok(()),
    }
}

fn check_node_selection(policy: &Policy, spec: &Value) -> Result<(), Refusal> {
    let selector = spec["nodeSelector"].strings();
    for (key, forced) in &policy.node_selector {
        if selector.get(key).is_some_and(|value| value != forced) {
            refuse!("the nodeSelector {key} can only be {forced:?} in this cluster");
        }
    }
    let affinity = &spec["affinity"]["nodeAffinity"];
    let preferred =
        affinity["preferredDuringSchedulingIgnoredDuringExecution"].items().iter().map(|term| &term["preference"]);
    let expressions =
        required_node_terms(spec).iter().chain(preferred).flat_map(|term| term["matchExpressions"].items());
    let mut keys = selector.keys().map(String::as_str).chain(expressions.map(|expression| expression["key"].text()));
    match keys.find(|key| !policy.node_selector_keys.allows(key) && !policy.node_selector.contains_key(*key)) {
        Some(key) => refuse!("selecting nodes by {key:?} is not allowed (allowed: {})", policy.node_selector_keys),
        None => Ok(()),
    }
}

fn required_node_terms(spec: &Value) -> &[Value] {
    spec["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"].items()
}

/// The one node that a pod can run on, if it names one: by `nodeName`, or as a DaemonSet's pods do.
pub fn named_node(spec: &Value) -> Option<&str> {
    if is_set(&spec["nodeName"]) {
        return Some(spec["nodeName"].text());
    }
    let [term] = required_node_terms(spec) else { return None };
    let field = term["matchFields"].find("operator", "In");
    let [name] = field["values"].items() else { return None };
    name.as_str()
}

/// What a pod counts as against the quota.
pub fn usage(spec: &Value) -> Usage {
    let with = |usage: Usage, (name, quantity)| usage.with(Amount::of_resource(name), quantity);
    requests(spec).into_iter().fold(Usage::one(Amount::Pods), with)
}

/// What a scheduler sets aside for a pod, by resource.
pub fn requests(spec: &Value) -> BTreeMap<&str, Quantity> {
    resource_names(spec).into_iter().take(MAX_RESOURCES + 1).map(|name| (name, request(spec, name))).collect()
}

fn resource_names(spec: &Value) -> BTreeSet<&str> {
    let owners = containers(spec).chain([spec]);
    let lists = owners.flat_map(|owner| ["requests", "limits"].map(|section| &owner["resources"][section]));
    let lists = lists.chain([&spec["overhead"]]).filter_map(Value::as_object);
    lists.flat_map(|list| list.keys().map(String::as_str)).collect()
}

fn request(spec: &Value, resource: &str) -> Quantity {
    let of = |owner: &Value| {
        let resources = &owner["resources"];
        let requested = &resources["requests"][resource];
        Quantity::of(if requested.is_null() { &resources["limits"][resource] } else { requested })
    };
    let (mut sidecars, mut peak) = (Quantity(0), Quantity(0));
    for container in spec["initContainers"].items() {
        peak = peak.max(sidecars.plus(of(container)));
        if container["restartPolicy"] == "Always" {
            sidecars = sidecars.plus(of(container));
        }
    }
    let running = spec["containers"].items().iter().map(of).fold(sidecars, Quantity::plus);
    running.max(peak).max(of(spec)).plus(Quantity::of(&spec["overhead"][resource]))
}

/// What a pod of the super cluster has. Until its kubelet has carried out a resize, that is still the former size.
pub fn held(copy: &Value) -> Usage {
    let is_resizing = |condition: &Value| condition["type"].text().starts_with("PodResize");
    let status = &copy["status"];
    if !status["conditions"].items().iter().any(is_resizing) {
        return usage(&copy["spec"]);
    }
    let sidecars = status["initContainerStatuses"].items().iter().filter(|it| it["state"]["terminated"].is_null());
    let started: Vec<&Value> = sidecars.chain(status["containerStatuses"].items()).collect();
    usage(&copy["spec"]).max(usage(&serde_json::json!({"containers": started})))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::profile;

    #[test]
    fn each_refusal_names_its_cause() {
        let profile = profile(json!({"nodeSelectorKeys": ["zone"], "nodeSelector": {"pool": "a"}}));
        let affinity = json!({"preferredDuringSchedulingIgnoredDuringExecution": [{"preference": {"matchExpressions": [{"key": "gpu"}]}}]});
        for (spec, cause) in [
            (json!({"volumes": [{"name": "v", "emptyDir": {}, "nfs": {}}]}), "type nfs"),
            (json!({"volumes": [{"name": "v", "projected": {"sources": [{"podCertificate": {}}]}}]}), "podCertificate"),
            (json!({"ephemeralContainers": [{"name": gate::CONTAINER}]}), "reserved"),
            (json!({"containers": [{"name": "a,istio-proxy"}]}), "not valid"),
            (json!({"ephemeralContainers": [{"name": "a", "targetContainerName": "istio-proxy"}]}), "istio-proxy"),
            (json!({"containers": vec![json!({"name": "a"}); 201]}), "at most 200"),
            (json!({"containers": [{"name": "a", "args": vec![""; 10_000]}]}), "10000 items"),
            (json!({"schedulerName": "mine"}), "schedulerName"),
            (json!({"resources": {"limits": {"deviceclass.resource.kubernetes.io/gpu": 1}}}), "resourceClaims"),
            (json!({"runtimeClassName": "runc"}), "runtimeClassName"),
            (json!({"nodeSelector": {"pool": "b"}}), "can only be \"a\""),
            (json!({"affinity": {"nodeAffinity": affinity}}), "\"gpu\""),
        ] {
            assert!(check(&profile, &spec).unwrap_err().0.contains(cause), "{spec}");
        }
        assert_eq!(check(&profile, &json!({"nodeSelector": {"zone": "z", "pool": "a"}, "future": true})), Ok(()));
    }

    #[test]
    fn a_quota_on_cpu_takes_requests() {
        let profile = profile(json!({"quota": {"cpu": "1"}}));
        let spec = |cpu: Value| json!({"containers": [{"name": "a", "resources": {"requests": {"cpu": cpu}}}]});
        assert_eq!(
            [json!("1m"), json!("0"), Value::Null].map(|cpu| check(&profile, &spec(cpu)).is_ok()),
            [true, false, false]
        );
    }

    #[test]
    fn a_resize_that_waits_frees_nothing() {
        let sized = |cpu: &str| json!([{"resources": {"requests": {"cpu": cpu}}}]);
        let cpu = |condition: &str| {
            let status = json!({"conditions": [{"type": condition}], "containerStatuses": sized("4")});
            held(&json!({"spec": {"containers": sized("1")}, "status": status})).amounts()["cpu"].clone()
        };
        assert_eq!([cpu("PodResizePending"), cpu("Ready")], ["4", "1"]);
    }

    #[test]
    fn sidecars_add_up_and_init_containers_peak() {
        let container =
            |cpu: &str, policy: Option<&str>| json!({"restartPolicy": policy, "resources": {"requests": {"cpu": cpu}}});
        let cpu = |init: &str| {
            let init = [container("100m", Some("Always")), container(init, None)];
            usage(&json!({"initContainers": init, "containers": [container("200m", None)]})).amounts()["cpu"].clone()
        };
        assert_eq!([cpu("50m"), cpu("1")], ["300m", "1100m"]);
    }
}
