//! Replaces a member that can't come back, because its volume is gone, empty or damaged. The others hold all data.
//!
//! Any step can be cut short: the member then still looks lost, and a later round begins again.

use std::time::Duration;

use anyhow::Context;
use k8s_openapi::api::core::v1::{ConfigMap, PersistentVolumeClaim, Pod};
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use kube::api::Patch;
use serde_json::json;
use vc_tenancy::VirtualCluster;
use vc_tenancy::pod::is_ready;

use super::Member;
use crate::halt::During;
use crate::root::{self, Root};

/// The ConfigMap from which a member without data learns, in `state`, that it is to join the others.
const JOINING: &str = "etcd-joining";
const CRASHES: i32 = 3;
const CRASHING: Duration = Duration::from_mins(1);
/// Its volume's node may only be restarting.
const STRANDED: Duration = Duration::from_mins(10);

pub async fn replace_lost(
    vc: &VirtualCluster,
    root: &Root,
    pods: &[Pod],
    members: &mut [Member<'_>],
) -> anyhow::Result<()> {
    let maps = root.api::<ConfigMap>();
    if members.is_empty() || (members.len() == pods.len() && members.iter().all(|it| it.status.leader != 0)) {
        // While it is there, members that have all lost their data would wait for each other.
        let Some(joining) = maps.get_opt(JOINING).await.during("read a ConfigMap")? else { return Ok(()) };
        if let Some(any) = members.first_mut()
            && any.etcd.members().await?.iter().any(|member| member.name.is_empty())
        {
            return Ok(());
        }
        return Ok(root::delete(&maps, &joining).await?);
    }
    let have_quorum = members.len() >= 2 && members.iter().all(|it| it.status.leader != 0);
    let Some(pod) = lost(pods, Timestamp::now()).filter(|_| have_quorum) else { return Ok(()) };
    let (name, etcd) = (pod.name_any(), &mut members[0].etcd);
    tracing::warn!(tenant = vc.reference(), pod = name, "replacing a lost member of etcd");

    let joining =
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": JOINING}, "data": {"state": "existing"}});
    maps.patch(JOINING, &root::applying(), &Patch::Apply(joining)).await.during("write a ConfigMap")?;
    let spec = pod.spec.as_ref().context("the pod has no spec")?;
    let url = format!("https://{name}.{}:2380", spec.subdomain.as_deref().unwrap_or_default());
    if let Some(member) = etcd.members().await?.iter().find(|member| member.peer_urls.contains(&url)) {
        etcd.remove_member(member.id).await?;
    }
    // The data goes before the member is added, so that it can't come back under its old ID.
    let claims = root.list::<PersistentVolumeClaim>().await?;
    let mounted = spec.volumes.iter().flatten().filter_map(|volume| volume.persistent_volume_claim.as_ref());
    let own = mounted.map(|claim| &claim.claim_name).filter(|claim| claim.ends_with(&format!("-{name}")));
    for claim in own.filter_map(|claim| claims.get(claim)) {
        root::delete(&root.api(), claim).await?;
    }
    etcd.add_member(&url).await?;
    Ok(root::delete(&root.api(), pod).await?)
}

/// The one pod that is not ready, if nothing but its volume can be to blame.
fn lost(pods: &[Pod], now: Timestamp) -> Option<&Pod> {
    let [pod] = pods.iter().filter(|pod| !is_ready(pod)).collect::<Vec<_>>()[..] else { return None };
    let revision = |pod: &Pod| pod.labels().get("controller-revision-hash").cloned();
    let variables = pod.spec.as_ref()?.containers.first()?.env.iter().flatten();
    let can_join =
        variables.filter_map(|it| it.value_from.as_ref()?.config_map_key_ref.as_ref()).any(|it| it.name == JOINING);
    if !can_join
        || pod.metadata.deletion_timestamp.is_some()
        || pods.iter().any(|other| revision(other) != revision(pod))
    {
        return None;
    }
    let status = pod.status.as_ref()?;
    let has_lacked = |type_: &str, time: Duration| {
        let lacking = status.conditions.iter().flatten().find(|it| it.type_ == type_ && it.status == "False");
        lacking.filter(|it| it.last_transition_time.as_ref().is_some_and(|since| since.0 + time <= now))
    };
    let is_stranded = has_lacked("PodScheduled", STRANDED)
        .is_some_and(|it| it.message.as_ref().is_some_and(|why| why.to_lowercase().contains("volume")));
    let crashes = status.container_statuses.iter().flatten().next().is_some_and(|etcd| {
        let end = etcd.last_state.as_ref().and_then(|state| state.terminated.as_ref());
        // Above 128 it was killed, as for its memory.
        etcd.restart_count >= CRASHES && end.is_some_and(|end| (1..128).contains(&end.exit_code))
    });
    (is_stranded || (crashes && has_lacked("Ready", CRASHING).is_some())).then_some(pod)
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;
    use crate::fixtures::object;

    fn pod(type_: &str, status: &str, message: &str, exit_code: i32) -> Value {
        let variable = json!({"name": "A", "valueFrom": {"configMapKeyRef": {"name": JOINING, "key": "state"}}});
        let condition =
            json!({"type": type_, "status": status, "message": message, "lastTransitionTime": "2026-01-01T00:00:00Z"});
        let container = json!({"restartCount": 3, "lastState": {"terminated": {"exitCode": exit_code}}});
        json!({
            "metadata": {"labels": {"controller-revision-hash": "a"}},
            "spec": {"containers": [{"env": [variable]}]},
            "status": {"conditions": [condition], "containerStatuses": [container]},
        })
    }

    fn is_lost(second: &Value, third: &Value, minutes: u64) -> bool {
        let pods = [pod("Ready", "True", "", 0), second.clone(), third.clone()].map(object);
        lost(&pods, "2026-01-01T00:00:00Z".parse::<Timestamp>().unwrap() + Duration::from_mins(minutes)).is_some()
    }

    #[test]
    fn a_volume_is_given_up_only_for_a_lasting_fault_of_one_member() {
        let (well, crashing) = (pod("Ready", "True", "", 0), pod("Ready", "False", "", 1));
        assert_eq!([0, 1].map(|minutes| is_lost(&well, &crashing, minutes)), [false, true]);
        let stranded = pod("PodScheduled", "False", "2 node(s) didn't match PersistentVolume's node affinity", 0);
        assert_eq!([9, 10].map(|minutes| is_lost(&well, &stranded, minutes)), [false, true]);

        let (mut upgraded, mut older) = (crashing.clone(), crashing.clone());
        upgraded["metadata"]["labels"]["controller-revision-hash"] = "b".into();
        older["spec"]["containers"][0]["env"] = json!([]);
        for other in
            [upgraded, older, pod("Ready", "False", "", 137), pod("PodScheduled", "False", "Insufficient cpu", 0)]
        {
            assert!(!is_lost(&well, &other, 99), "{other}");
        }
        assert!(!is_lost(&crashing, &crashing, 99));
    }
}
