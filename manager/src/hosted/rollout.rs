//! How many replicas a component gets, and when it may start.

use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;

use crate::component::Component;
use crate::diagnosis;
use crate::template::{POD_HASH, Template};
use crate::tenant::Mode;

/// A lone apiserver gets a twin while it is replaced. No request fails, and one that can't start takes nothing down.
pub fn replicas(template: &Template, mode: Mode, live: Option<&StatefulSet>, pod_hash: &str) -> u16 {
    if !mode.runs(template.component) {
        return 0;
    }
    let is_being_replaced = |live: &StatefulSet| match live.annotations().get(POD_HASH) {
        Some(hash) if hash == pod_hash => diagnosis::replicas(live) > 1 && !diagnosis::is_settled(live),
        _ => diagnosis::ready_replicas(live) > 0,
    };
    let may_have_twin = template.component == Component::ApiServer && !template.has_volumes();
    template.replicas().max(if may_have_twin && live.is_some_and(is_being_replaced) { 2 } else { 1 })
}

/// Whether this pod is so far along that it will most likely serve before the next component gives up on it.
/// An apiserver waits 20 s for etcd, and a controller-manager 10 s for the apiserver. Tenants that are `starting`
/// together may share a node's CPU, where that is too short, and each failed start takes more of it from the rest.
pub fn lets_next_start(component: Component, pod: &Pod, starting: u32) -> bool {
    match component {
        _ if starting > 1 => false,
        Component::Etcd => pod.spec.as_ref().is_some_and(|spec| spec.node_name.is_some()),
        _ => pod.status.as_ref().is_some_and(|status| status.phase.as_deref() == Some("Running")),
    }
}

pub fn is_backing_off(pod: &Pod) -> bool {
    let mut containers = pod.status.iter().flat_map(|status| status.container_statuses.iter().flatten());
    containers.any(|container| {
        let reason = container.state.as_ref().and_then(|state| state.waiting.as_ref()?.reason.as_deref());
        reason == Some("CrashLoopBackOff")
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::{object, original_cluster_version};
    use crate::template::Templates;

    /// The replicas of etcd and of the apiserver, for pods of hash `new`.
    fn decide(mode: Mode, hash: &str, [replicas, updated, ready]: [i32; 3]) -> [u16; 2] {
        let mut spec = original_cluster_version();
        for component in ["etcd", "apiServer"] {
            spec[component]["statefulset"]["spec"]["replicas"] = 1.into();
        }
        let live = object(json!({
            "metadata": {"annotations": {POD_HASH: hash}},
            "spec": {"replicas": replicas},
            "status": {"replicas": replicas, "updatedReplicas": updated, "readyReplicas": ready},
        }));
        let templates = Templates::parse(&object(spec)).unwrap();
        let mut each = templates.iter().map(|template| super::replicas(template, mode, Some(&live), "new"));
        [(); 2].map(|()| each.next().unwrap())
    }

    #[test]
    fn the_apiserver_has_a_twin_from_a_change_until_both_are_new_and_ready() {
        assert_eq!(decide(Mode::Running, "old", [1, 1, 1]), [1, 2]);
        assert_eq!(decide(Mode::Running, "new", [2, 1, 2]), [1, 2]);
        assert_eq!(decide(Mode::Running, "new", [2, 2, 1]), [1, 2]);
        assert_eq!(decide(Mode::Running, "new", [2, 2, 2]), [1, 1]);
    }

    #[test]
    fn an_apiserver_that_serves_no_one_needs_no_twin() {
        assert_eq!(decide(Mode::Running, "old", [0, 0, 0]), [1, 1]);
        assert_eq!(decide(Mode::Running, "new", [1, 1, 0]), [1, 1]);
    }

    #[test]
    fn only_a_tenant_that_starts_alone_overlaps_its_components() {
        let running = object(json!({"spec": {"containers": [], "nodeName": "a"}, "status": {"phase": "Running"}}));
        for component in [Component::Etcd, Component::ApiServer] {
            assert_eq!([0, 1, 2].map(|starting| lets_next_start(component, &running, starting)), [true, true, false]);
            assert!(!lets_next_start(component, &Pod::default(), 1));
        }
    }

    #[test]
    fn a_restore_keeps_etcd_and_a_pause_nothing() {
        assert_eq!(decide(Mode::Restoring, "old", [1, 1, 1]), [1, 0]);
        assert_eq!(decide(Mode::Paused, "old", [1, 1, 1]), [0, 0]);
    }
}
