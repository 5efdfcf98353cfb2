//! Tells why a component is not ready.

use std::collections::BTreeMap;

use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::{ContainerStatus, Event, PersistentVolumeClaim, Pod};
use kube::ResourceExt;

use crate::component::Component;
use crate::halt::Cause;

/// What the root namespace holds, by name.
#[derive(Default)]
pub struct Evidence {
    pub pods: BTreeMap<String, Pod>,
    pub claims: BTreeMap<String, PersistentVolumeClaim>,
    pub events: BTreeMap<String, Event>,
}

/// Whether enough replicas are ready: a majority of etcd's, or one of another component's.
pub fn is_ready(component: Component, set: &StatefulSet) -> bool {
    ready_replicas(set) > if component == Component::Etcd { replicas(set) / 2 } else { 0 }
}

/// Whether no pod of an earlier template is left.
pub fn is_rolled_out(set: &StatefulSet) -> bool {
    set.status.as_ref().is_some_and(|status| {
        status.observed_generation == set.metadata.generation && status.updated_replicas.unwrap_or(0) == status.replicas
    })
}

/// Whether the pods are just those that the spec asks for, and all ready.
pub fn is_settled(set: &StatefulSet) -> bool {
    let existing = set.status.as_ref().map(|status| status.replicas);
    is_rolled_out(set) && existing == Some(replicas(set)) && ready_replicas(set) == replicas(set)
}

pub fn ready_replicas(set: &StatefulSet) -> i32 {
    set.status.as_ref().and_then(|status| status.ready_replicas).unwrap_or(0)
}

pub fn is_unbound(claim: &PersistentVolumeClaim) -> bool {
    claim.spec.as_ref().and_then(|spec| spec.volume_name.as_deref()).is_none_or(str::is_empty)
}

pub fn belongs_to_a_statefulset(pod: &Pod) -> bool {
    pod.owner_references().iter().any(|owner| owner.kind == "StatefulSet")
}

pub fn replicas(set: &StatefulSet) -> i32 {
    set.spec.as_ref().and_then(|spec| spec.replicas).unwrap_or(1)
}

impl Evidence {
    pub fn health(&self, component: Component, set: Option<&StatefulSet>) -> Result<(), Cause> {
        let name = component.name();
        let Some(set) = set else {
            return Err(Cause::new("Waiting", format!("{name} starts once the components before it are ready")));
        };
        if is_ready(component, set) {
            return Ok(());
        }
        if replicas(set) == 0 {
            return Err(Cause::new("ScaledToZero", format!("StatefulSet {name} has been scaled to zero")));
        }
        Err(self
            .obstacle_to_update(component, set)
            .unwrap_or_else(|| Cause::new("Starting", format!("{name} is starting"))))
    }

    pub fn pods_of<'a>(&'a self, set: &'a StatefulSet) -> impl Iterator<Item = &'a Pod> {
        self.pods
            .values()
            .filter(|pod| pod.owner_references().iter().any(|it| Some(&it.uid) == set.metadata.uid.as_ref()))
    }

    /// What keeps a pod of the present template from being ready.
    pub fn obstacle_to_update(&self, component: Component, set: &StatefulSet) -> Option<Cause> {
        let status = set.status.as_ref().filter(|status| status.observed_generation == set.metadata.generation)?;
        let is_wanted = |pod: &&Pod| {
            pod.metadata.deletion_timestamp.is_none()
                && pod.labels().get("controller-revision-hash") == status.update_revision.as_ref()
        };
        self.pods_of(set).filter(is_wanted).find_map(|pod| self.obstacle(pod)).or_else(|| {
            let is_short = self.pods_of(set).count() < usize::try_from(replicas(set)).unwrap_or(0);
            let why = self.last_event(set, |reason| reason == "FailedCreate").filter(|_| is_short)?;
            Some(Cause::new("PodRejected", format!("{} gets no pod: {why}", component.name())))
        })
    }

    pub fn obstacle(&self, pod: &Pod) -> Option<Cause> {
        let (name, status) = (pod.name_any(), pod.status.as_ref()?);
        let volumes = pod.spec.iter().flat_map(|spec| spec.volumes.iter().flatten());
        let mut claims = volumes.filter_map(|it| self.claims.get(&it.persistent_volume_claim.as_ref()?.claim_name));
        let unbound = claims.find(|claim| is_unbound(claim));
        let unscheduled =
            status.conditions.iter().flatten().find(|it| it.type_ == "PodScheduled" && it.status == "False");
        let unscheduled = unscheduled.and_then(|condition| condition.message.as_deref());

        // A claim may be waiting for its pod to get a node. Then the volume is not to blame.
        if let Some(why) = unscheduled.filter(|why| unbound.is_none() || !why.to_lowercase().contains("volume")) {
            return Some(Cause::new("Unschedulable", format!("pod {name} can't be scheduled: {why}")));
        }
        if let Some(claim) = unbound {
            let why = self.last_event(claim, |_| true).or(unscheduled).unwrap_or("no volume has been provisioned yet");
            let message = format!("PersistentVolumeClaim {} is not bound: {why}", claim.name_any());
            return Some(Cause::new("VolumeUnbound", message));
        }

        let containers = || status.init_container_statuses.iter().chain(&status.container_statuses).flatten();
        containers().find_map(|container| container_obstacle(&name, container)).or_else(|| {
            let started = containers().any(|container| container.container_id.is_some());
            let why = self.last_event(pod, |reason| reason.starts_with("Failed") && reason != "FailedScheduling");
            why.filter(|_| !started).map(|why| Cause::new("PodSetupFailed", format!("pod {name} can't start: {why}")))
        })
    }

    fn last_event(&self, about: &impl ResourceExt, wanted: impl Fn(&str) -> bool) -> Option<&str> {
        let events = self.events.values().filter(|event| event.involved_object.uid == about.meta().uid);
        let events = events.filter(|event| event.reason.as_deref().is_some_and(&wanted));
        events
            .max_by_key(|event| (event.type_.as_deref() == Some("Warning"), &event.last_timestamp))?
            .message
            .as_deref()
    }
}

fn container_obstacle(pod: &str, container: &ContainerStatus) -> Option<Cause> {
    let state = container.state.as_ref().filter(|state| state.running.is_none())?;
    let waiting = state.waiting.as_ref();
    let detail = waiting.and_then(|waiting| waiting.message.as_deref()).unwrap_or_default();
    match waiting.and_then(|waiting| waiting.reason.as_deref()) {
        Some("ErrImagePull" | "ImagePullBackOff" | "ErrImageNeverPull" | "InvalidImageName") => {
            Some(Cause::new("ImagePullFailed", format!("pod {pod} can't pull image {}: {detail}", container.image)))
        }
        Some("CreateContainerConfigError" | "CreateContainerError") => {
            Some(Cause::new("PodSetupFailed", format!("pod {pod} can't start: {detail}")))
        }
        _ => {
            let end = state.terminated.as_ref().or_else(|| container.last_state.as_ref()?.terminated.as_ref());
            let end = end.filter(|end| end.exit_code != 0)?;
            let last_words = end.message.as_deref().and_then(|log| log.trim_end().lines().next_back());
            let why = end.reason.as_deref().filter(|reason| *reason == "OOMKilled").or(last_words);
            let message = format!("pod {pod} exited with code {}: {}", end.exit_code, why.unwrap_or("see its log"));
            Some(Cause::new("Crashed", message))
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::fixtures::object;

    fn set(replicas: i32, ready: i32) -> StatefulSet {
        object(json!({
            "metadata": {"uid": "set"},
            "spec": {"replicas": replicas},
            "status": {"replicas": replicas, "readyReplicas": ready},
        }))
    }

    fn with_pod(status: Value) -> Evidence {
        let pod = object(json!({
            "metadata": {"name": "etcd-0", "uid": "pod", "ownerReferences": [{"uid": "set"}]},
            "spec": {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]},
            "status": status,
        }));
        Evidence { pods: [("etcd-0".into(), pod)].into(), ..Evidence::default() }
    }

    impl Evidence {
        fn with_event(mut self, uid: &str, reason: &str, message: &str) -> Self {
            let event = json!({"metadata": {}, "involvedObject": {"uid": uid}, "reason": reason, "message": message});
            self.events.insert(reason.into(), object(event));
            self
        }

        fn with_unbound_claim(mut self) -> Self {
            self.claims.insert("data".into(), object(json!({"metadata": {"name": "data", "uid": "claim"}})));
            self
        }

        fn verdict(&self) -> String {
            let cause = self.health(Component::Etcd, Some(&set(1, 0))).unwrap_err();
            format!("{}: {}", cause.reason, cause.message)
        }
    }

    #[test]
    fn a_majority_is_enough() {
        let ready = [(1, 1), (3, 2), (3, 1), (1, 0), (0, 0)]
            .map(|(replicas, ready)| is_ready(Component::Etcd, &set(replicas, ready)));
        assert_eq!(ready, [true, true, false, false, false]);
    }

    #[test]
    fn containers_tell_their_own_story() {
        let verdict = |state: Value, last: Value| {
            with_pod(json!({"containerStatuses": [{"image": "etcd:9", "state": state, "lastState": last}]})).verdict()
        };
        let crash = json!({"terminated": {"exitCode": 1, "message": "starting\nunknown flag: --x\n"}});
        assert_eq!(
            verdict(json!({"waiting": {"reason": "ErrImagePull", "message": "no such tag"}}), json!({})),
            "ImagePullFailed: pod etcd-0 can't pull image etcd:9: no such tag"
        );
        assert_eq!(
            verdict(json!({"waiting": {"reason": "CrashLoopBackOff"}}), crash.clone()),
            "Crashed: pod etcd-0 exited with code 1: unknown flag: --x"
        );
        assert_eq!(verdict(json!({"running": {}}), crash), "Starting: etcd is starting");
    }

    #[test]
    fn a_volume_is_blamed_only_if_the_scheduler_does() {
        let unscheduled = |why| {
            with_pod(json!({"conditions": [{"type": "PodScheduled", "status": "False", "message": why}]}))
                .with_unbound_claim()
                .with_event("claim", "ProvisioningFailed", "no such class")
        };
        assert_eq!(
            unscheduled("pod has unbound immediate PersistentVolumeClaims").verdict(),
            "VolumeUnbound: PersistentVolumeClaim data is not bound: no such class"
        );
        assert_eq!(
            unscheduled("Insufficient cpu").verdict(),
            "Unschedulable: pod etcd-0 can't be scheduled: Insufficient cpu"
        );
    }

    #[test]
    fn events_count_only_for_the_object_that_they_name() {
        let rejected = Evidence::default().with_event("set", "FailedCreate", "exceeded quota");
        assert_eq!(rejected.verdict(), "PodRejected: etcd gets no pod: exceeded quota");
        let mount = |uid| with_pod(json!({})).with_event(uid, "FailedMount", "no secret").verdict();
        assert_eq!(mount("pod"), "PodSetupFailed: pod etcd-0 can't start: no secret");
        assert_eq!(mount("an earlier pod"), "Starting: etcd is starting");
    }
}
