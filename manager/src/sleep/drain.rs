//! Looks for what sleep would lose or run twice, and ends the pods that will come back.

use std::fmt::Debug;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::batch::v1::{CronJob, Job};
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::jiff::Timestamp;
use kube::api::{DeleteParams, ListParams, Preconditions};
use kube::{Api, Client, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use vc_tenancy::names::is_dns_subdomain;

use super::schedule::next_run;

/// Pods that have not ended by now are held up, and their tenant must not stay without controllers.
pub const PATIENCE: Duration = Duration::from_mins(10);
/// A tenant wakes this long before a CronJob falls due.
const LEAD: Duration = Duration::from_mins(1);
/// Less sleep than this is not worth a start.
const SHORTEST_SLEEP: Duration = Duration::from_secs(30);
const PAGE_SIZE: u32 = 100;
/// In one pass, which has a deadline.
const MAX_DELETIONS: usize = 200;
const DELETIONS_AT_ONCE: usize = 8;
/// Other controllers, such as those of workflows, may take a pod's end for a failure, or run it again.
const KEEP_THEIR_PODS_RUNNING: [(&str, &str); 4] =
    [("apps/v1", "ReplicaSet"), ("apps/v1", "StatefulSet"), ("apps/v1", "DaemonSet"), ("v1", "ReplicationController")];

#[derive(Default)]
pub struct Remains {
    /// One that has yet to end.
    pub pod: Option<String>,
    pub wake_at: Option<Timestamp>,
}

/// The inner error is why the tenant has to stay awake.
pub async fn look(
    client: Client,
    keeps_workloads: bool,
    ends_pods: bool,
    now: Timestamp,
) -> anyhow::Result<Result<Remains, String>> {
    let (mut remains, mut obstacle) = (Remains::default(), None);
    each(&client, "", |job: Job| obstacle = obstacle.take().or_else(|| unfinished(&job))).await?;
    let note_run = |job: CronJob| match wake_time(&job, now) {
        Ok(time) => remains.wake_at = remains.wake_at.into_iter().chain(time).min(),
        Err(why) => drop(obstacle.get_or_insert(why)),
    };
    each(&client, "", note_run).await?;
    if keeps_workloads || obstacle.is_some() {
        return Ok(obstacle.map_or(Ok(remains), Err));
    }

    // Those of kube-system, with the DNS, go last: the others may need them to end well.
    let (mut workloads, mut system, mut has_workloads) = (Vec::new(), Vec::new(), false);
    let note_pod = |pod: Pod| {
        // Only a finalizer keeps it. Its containers have gone.
        if pod.metadata.deletion_grace_period_seconds == Some(0) {
            return;
        }
        let is_system = pod.namespace().is_some_and(|namespace| namespace == "kube-system");
        has_workloads |= !is_system;
        remains.pod.get_or_insert_with(|| name_of(&pod));
        if pod.metadata.deletion_timestamp.is_none() {
            obstacle = obstacle.take().or_else(|| irreplaceable(&pod)).or_else(|| too_slow_to_end(&pod));
            let batch = if is_system { &mut system } else { &mut workloads };
            batch.extend((batch.len() < MAX_DELETIONS).then(|| Doomed::of(&pod)).flatten());
        }
    };
    each(&client, "status.phase!=Succeeded,status.phase!=Failed", note_pod).await?;
    if obstacle.is_none() && ends_pods {
        let deletions = stream::iter(if has_workloads { workloads } else { system }).map(|pod| pod.delete(&client));
        deletions.buffer_unordered(DELETIONS_AT_ONCE).try_collect::<()>().await?;
    }
    Ok(obstacle.map_or(Ok(remains), Err))
}

/// One page is in memory at a time.
async fn each<K>(client: &Client, fields: &str, mut visit: impl FnMut(K)) -> kube::Result<()>
where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned,
{
    let mut params = ListParams::default().fields(fields).limit(PAGE_SIZE);
    loop {
        let page = Api::<K>::all(client.clone()).list(&params).await?;
        page.items.into_iter().for_each(&mut visit);
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(());
        }
    }
}

fn name_of(object: &impl ResourceExt) -> String {
    format!("{:.63}/{:.253}", object.namespace().unwrap_or_default(), object.name_any())
}

fn unfinished(job: &Job) -> Option<String> {
    let mut conditions = job.status.iter().flat_map(|status| status.conditions.iter().flatten());
    let has_ended = conditions.any(|it| matches!(it.type_.as_str(), "Complete" | "Failed") && it.status == "True");
    (!has_ended).then(|| format!("the Job {} has not finished", name_of(job)))
}

fn wake_time(job: &CronJob, now: Timestamp) -> Result<Option<Timestamp>, String> {
    match next_run(job, now) {
        Ok(Some(due)) if due < now + LEAD + SHORTEST_SLEEP => Err(format!("the CronJob {} is due soon", name_of(job))),
        Ok(due) => Ok(due.map(|due| due - LEAD)),
        Err(error) => {
            Err(format!("the schedule of the CronJob {} can't be read: {:.200}", name_of(job), error.to_string()))
        }
    }
}

fn irreplaceable(pod: &Pod) -> Option<String> {
    match pod.owner_references().iter().find(|owner| owner.controller == Some(true)) {
        Some(owner) if KEEP_THEIR_PODS_RUNNING.contains(&(&owner.api_version, &owner.kind)) => None,
        Some(owner) => {
            Some(format!("the pod {} belongs to a {:.63}, which might not bring it back", name_of(pod), owner.kind))
        }
        None => Some(format!("the pod {} has no controller that would bring it back", name_of(pod))),
    }
}

/// The drain would be given up, after it had ended all other pods for nothing.
fn too_slow_to_end(pod: &Pod) -> Option<String> {
    let seconds = pod.spec.as_ref()?.termination_grace_period_seconds?.unsigned_abs();
    (seconds >= PATIENCE.as_secs()).then(|| format!("the pod {} may take {seconds} s to end", name_of(pod)))
}

struct Doomed {
    namespace: String,
    name: String,
    uid: Option<String>,
}

impl Doomed {
    /// The tenant wrote these names, and they go into a path.
    fn of(pod: &Pod) -> Option<Self> {
        let (namespace, name) = (pod.namespace()?, pod.name_any());
        (is_dns_subdomain(&namespace) && is_dns_subdomain(&name)).then(|| Self { namespace, name, uid: pod.uid() })
    }

    async fn delete(self, client: &Client) -> kube::Result<()> {
        let params = DeleteParams::default().preconditions(Preconditions { uid: self.uid, resource_version: None });
        Api::<Pod>::namespaced(client.clone(), &self.namespace).delete_opt(&self.name, &params).await.map(drop)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::object;

    fn pod_of(api_version: &str, kind: &str, is_controller: bool) -> Pod {
        let owner =
            json!({"apiVersion": api_version, "kind": kind, "name": "o", "uid": "1", "controller": is_controller});
        object(json!({"metadata": {"namespace": "shop", "name": "web", "ownerReferences": [owner]}}))
    }

    #[test]
    fn only_the_pods_of_kubernetes_own_workloads_are_ended() {
        let obstacle = |api_version, kind, is_controller| irreplaceable(&pod_of(api_version, kind, is_controller));
        assert_eq!([obstacle("apps/v1", "ReplicaSet", true), obstacle("apps/v1", "StatefulSet", true)], [None, None]);
        assert!(obstacle("apps/v1", "ReplicaSet", false).unwrap().contains("shop/web has no controller"));
        assert!(obstacle("example.com/v1", "StatefulSet", true).unwrap().contains("belongs to a StatefulSet"));
    }

    #[test]
    fn a_cron_job_wakes_its_tenant_a_minute_early_or_keeps_it_awake() {
        let time = |clock: &str| format!("2030-01-01T{clock}Z").parse::<Timestamp>().unwrap();
        let at = |schedule: &str, clock| {
            let metadata = json!({"namespace": "shop", "name": "report", "creationTimestamp": time("11:00:00")});
            let spec = json!({"schedule": schedule, "jobTemplate": {}});
            wake_time(&object(json!({"metadata": metadata, "spec": spec})), time(clock))
        };
        assert_eq!(at("0 12 * * *", "11:58:30"), Ok(Some(time("11:59:00"))));
        assert_eq!(at("0 12 * * *", "11:58:31"), Err("the CronJob shop/report is due soon".into()));
        assert!(at("at noon", "11:30:00").unwrap_err().contains("can't be read"));
    }
}
