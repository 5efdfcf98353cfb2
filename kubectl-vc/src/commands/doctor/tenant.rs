//! Checks each hop between a tenant's user and its pods.

use anyhow::{Context, anyhow, bail, ensure};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{Node, Pod};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::api::{ListParams, PostParams};
use kube::{Api, Client, ResourceExt};
use serde_json::json;
use vc_tenancy::{
    ACCEPTED, API_SERVER_READY, CONTROLLER_MANAGER_READY, ETCD_READY, Phase, READY, SCHEDULER_READY, SYNCER_ATTACHED,
    UP_TO_DATE, VN_AGENT_PORT, VirtualCluster, gate, keys, names, reasons, syncer_lease,
};

use super::firewall;
use super::report::Report;
use crate::access::{Entrance, ServerOptions};
use crate::api::Explain;
use crate::output::print;
use crate::super_cluster::SuperCluster;
use crate::wait::State;

const CONTROL_PLANE: [&str; 6] =
    [ACCEPTED, ETCD_READY, API_SERVER_READY, CONTROLLER_MANAGER_READY, SCHEDULER_READY, UP_TO_DATE];

/// A way into a tenant.
pub struct Access {
    pub client: Client,
    _entrance: Entrance,
}

/// Returns the way in, if the tenant can be given pods.
pub async fn check(
    cluster: &SuperCluster,
    system: &str,
    vc: &VirtualCluster,
    report: &mut Report,
) -> anyhow::Result<Option<Access>> {
    let name = format!("{}/{}", vc.namespace().unwrap_or_default(), vc.name_any());
    print(&format!("Tenant {name}"))?;
    let root = vc.cluster_key().unwrap_or("ROOT_NAMESPACE");
    if let Some((cause, fix)) = etcd_fault(vc, &name) {
        // Every later hop would fail of it, or pass by the apiserver's cache.
        return report.add("etcd", Err(cause), &fix).map(|_| None);
    }
    if vc.condition(READY).is_some_and(|ready| ready.reason == reasons::SLEEPING) {
        let finding = format!("it sleeps; `kubectl vc wake {name}` lets the other hops be checked");
        return report.add("control plane", Ok(finding), "").map(|_| None);
    }
    let fix = match vc.phase() {
        Phase::Paused => "kubectl vc resume".into(),
        Phase::Restoring => "let `kubectl vc restore` finish, or repeat it".into(),
        Phase::Error => "mend what the message names; the tenant then recovers".into(),
        _ => format!("mend what the message names; `kubectl -n {root} describe pods` tells more"),
    };
    report.add("control plane", control_plane(vc), &fix)?;
    if let Some(backup) = vc.backup().filter(|_| vc.spec.backup.is_some()) {
        let last = backup
            .last_success
            .as_ref()
            .map_or("none has been taken yet".into(), |time| format!("the last is from {}", time.0));
        let state = backup.error.as_ref().map_or(Ok(last.clone()), |error| Err(anyhow!("{error}; {last}")));
        report.add("backup", state, "mend what the message names; the chart's backup says where they go")?;
    }
    if !vc.is_served() {
        return Ok(None);
    }
    let reached = async {
        let entrance = Entrance::open(cluster, vc, 0).await?;
        let client = entrance.client().await?;
        let version = client.apiserver_version().await.explain("it does not answer")?.git_version;
        anyhow::Ok((entrance, client, version))
    };
    let fix = format!("you need get on Secrets, list on EndpointSlices and pods/portforward in {root}");
    let (entrance, tenant) = match reached.await {
        Ok((entrance, client, version)) => {
            report.add("apiserver", Ok(format!("Kubernetes {version} answers")), "")?;
            (entrance, client)
        }
        Err(error) => return report.add("apiserver", Err(error), &format!("if it is running, {fix}")).map(|_| None),
    };

    let logs = |name| format!("`kubectl -n {system} logs -l app.kubernetes.io/name={name}`");
    if vc.gateway().is_some() {
        let fix = format!(
            "this machine must reach the Service vc-gateway in {system}, and be within the tenant's allowedSourceRanges; \
             see {}",
            logs("vc-gateway")
        );
        report.add("gateway", gateway(cluster, vc).await, &fix)?;
    }
    let fix = if vc.condition(SYNCER_ATTACHED).is_some_and(|it| it.reason == reasons::NO_SYNCER) {
        format!(
            "`kubectl -n {system} scale deployment/vc-syncer --replicas=2` if it is scaled to zero; else `kubectl -n \
             {system} describe pods -l app.kubernetes.io/name=vc-syncer` tells why none runs"
        )
    } else {
        format!("see {}", logs("vc-syncer"))
    };
    let is_synced = report.add("syncer", syncer(cluster, system, vc, &tenant).await, &fix)?;
    let fix = "`kubectl -n kube-system describe pods -l k8s-app=kube-dns` in the tenant tells why; the chart's \
               syncer.dns sets the image";
    report.add("DNS", dns(cluster, vc).await, fix)?;
    let fix =
        format!("let the tenant's apiserver reach port {VN_AGENT_PORT} of that node, and see {}", logs("vn-agent"));
    report.add("vn-agent", vn_agent(&tenant).await, &fix)?;
    let fix = format!("run `kata-routes status` in that node's kata-routes pod, and see {}", logs("kata-routes"));
    report.add("kata-routes", kata_routes(cluster, system, vc).await, &fix)?;
    Ok(is_synced.then_some(Access { client: tenant, _entrance: entrance }))
}

/// The cause and the cure, if etcd runs but is of no use.
fn etcd_fault(vc: &VirtualCluster, name: &str) -> Option<(anyhow::Error, String)> {
    let ready = vc.condition(READY)?;
    let fix = match ready.reason.as_str() {
        reasons::STATE_LOST if vc.spec.imported.is_some() => "restore the control plane's etcd where it runs".into(),
        reasons::STATE_LOST => format!("kubectl vc restore {name} -f SNAPSHOT"),
        reasons::ETCD_FULL => "delete large objects in the tenant, or raise etcd's --quota-backend-bytes".into(),
        _ => return None,
    };
    Some((anyhow!("{}", ready.message), fix))
}

fn control_plane(vc: &VirtualCluster) -> anyhow::Result<String> {
    ensure!(vc.is_served(), "it is {:?}: {}", vc.phase(), State::of(vc).message());
    ensure!(!vc.spec.recovering, "its controllers are off; let `kubectl vc restore` finish, or repeat it");
    if let Some(unmet) = CONTROL_PLANE.iter().filter_map(|type_| vc.condition(type_)).find(|it| it.status != "True") {
        bail!("{}", unmet.message);
    }
    Ok(if vc.spec.imported.is_some() { "imported" } else { "every component is ready and current" }.into())
}

async fn gateway(cluster: &SuperCluster, vc: &VirtualCluster) -> anyhow::Result<String> {
    let entrance = ServerOptions::default().enter(cluster, vc).await?;
    entrance.client().await?.apiserver_version().await.explain("the apiserver does not answer through it")?;
    Ok(format!("it leads {} to the apiserver", vc.gateway().map(|it| it.names.join(", ")).unwrap_or_default()))
}

async fn syncer(cluster: &SuperCluster, system: &str, vc: &VirtualCluster, tenant: &Client) -> anyhow::Result<String> {
    if let Some(unmet) = vc.condition(SYNCER_ATTACHED).filter(|it| it.status != "True") {
        bail!("{}", unmet.message);
    }
    let name = syncer_lease(&vc.uid().unwrap_or_default());
    let lease = Api::<Lease>::namespaced(cluster.client.clone(), system).get_opt(&name).await;
    let holder = lease.explain("can't read its Lease")?.and_then(|lease| lease.spec?.holder_identity);
    let holder = holder.filter(|holder| !holder.is_empty()).context("no replica holds this tenant")?;
    // No Service is created without the syncer's webhook, so this crosses the hop from the apiserver to the syncer.
    let service = json!({"metadata": {"generateName": "doctor-"}, "spec": {"ports": [{"port": 80}]}});
    let services = Api::<k8s_openapi::api::core::v1::Service>::namespaced(tenant.clone(), "default");
    let dry_run = PostParams { dry_run: true, ..PostParams::default() };
    services.create(&dry_run, &serde_json::from_value(service)?).await.explain("a new Service would be refused")?;
    Ok(format!("{holder} holds the tenant, and its webhook answers"))
}

async fn dns(cluster: &SuperCluster, vc: &VirtualCluster) -> anyhow::Result<String> {
    if !vc.spec.installs_dns() {
        return Ok("turned off in the spec".into());
    }
    // Queries follow the super cluster's endpoints, not the tenant's.
    let namespace = names::super_namespace(vc.cluster_key().unwrap_or_default(), "kube-system");
    let params = ListParams::default().labels("kubernetes.io/service-name=kube-dns");
    let slices = Api::<EndpointSlice>::namespaced(cluster.client.clone(), &namespace).list(&params).await;
    let endpoints = slices.explain("can't list its endpoints")?.into_iter().flat_map(|slice| slice.endpoints);
    let ready = endpoints.filter(|it| it.conditions.as_ref().is_some_and(|state| state.ready == Some(true))).count();
    ensure!(ready > 0, "the Service kube-dns has no ready pod");
    Ok(format!("the Service kube-dns has ready pods ({ready})"))
}

async fn vn_agent(tenant: &Client) -> anyhow::Result<String> {
    let nodes = Api::<Node>::all(tenant.clone()).list_metadata(&ListParams::default().labels(keys::VIRTUAL_NODE)).await;
    let nodes = nodes.explain("can't list the tenant's nodes")?.items;
    for node in nodes.iter().map(ResourceExt::name_any).filter(|name| names::is_dns_subdomain(name)) {
        let request = http::Request::get(format!("/api/v1/nodes/{node}/proxy/pods")).body(Vec::new())?;
        tenant.request_text(request).await.explain(format_args!("the agent on {node} does not serve the tenant"))?;
    }
    Ok(format!("the tenant's apiserver is served on each of its nodes ({})", nodes.len()))
}

async fn kata_routes(cluster: &SuperCluster, system: &str, vc: &VirtualCluster) -> anyhow::Result<String> {
    let client = &cluster.client;
    let of_tenant =
        ListParams::default().labels(&format!("{}={}", keys::CLUSTER, vc.cluster_key().unwrap_or_default()));
    let unfinished = of_tenant.fields("status.phase!=Succeeded,status.phase!=Failed");
    let mut pods =
        Api::<Pod>::all(client.clone()).list(&unfinished).await.explain("can't list the tenant's pods")?.items;
    pods.retain(|pod| {
        let mut containers = pod.status.iter().flat_map(|status| status.init_container_statuses.iter().flatten());
        containers.any(|container| container.name == gate::CONTAINER)
    });
    if pods.is_empty() {
        return Ok("no pod of the tenant has the start gate".into());
    }

    let daemons = firewall::ready_daemons(client, system).await?;
    let failures = firewall::events(client, gate::FAILURE).await?;
    for pod in &pods {
        let (name, node) = (pod.name_any(), firewall::node_of(pod));
        ensure!(daemons.contains_key(&node), "pod {name} is on {node}, where kata-routes is not ready");
        let failure = failures.iter().find(|event| event.involved_object.uid == pod.metadata.uid);
        if let Some(failure) = failure.filter(|_| firewall::waits_at_gate(pod)) {
            bail!("pod {name} on {node} waits for its routes: {}", failure.message.as_deref().unwrap_or_default());
        }
    }
    Ok(format!("it is ready on the node of each pod with the start gate ({})", pods.len()))
}
