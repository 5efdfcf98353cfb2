//! Notes on a Lease in a tenant's root namespace that the tenant is being used. What follows is the manager's to decide.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures::{StreamExt, stream};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client};
use serde_json::json;
use tokio::time::{Instant, timeout};
use vc_tenancy::{GATEWAY, keys};

use crate::gateway::Gateway;
use crate::tenant::Tenant;

const ROUND: Duration = Duration::from_secs(1);
/// Well below the shortest `sleep.after`.
const WHILE_AWAKE: Duration = Duration::from_secs(15);
/// Until the manager has answered a call.
const WHILE_CALLING: Duration = Duration::from_secs(1);
const WRITE_TIMEOUT: Duration = Duration::from_secs(5);
const WRITES_AT_ONCE: usize = 16;

pub async fn report(gateway: Arc<Gateway>, client: Client) {
    // By root namespace.
    let mut last_reports = HashMap::<String, Instant>::new();
    loop {
        let _ = timeout(ROUND, gateway.calls.notified()).await;
        last_reports.retain(|_, at| at.elapsed() < WHILE_AWAKE);
        let due = gateway.directory.all().into_iter().filter_map(|tenant| Some((due(&tenant, &last_reports)?, tenant)));
        let writes: Vec<_> = due.map(|(root, tenant)| write(&client, root, tenant)).collect();
        let written: Vec<Option<String>> = stream::iter(writes).buffer_unordered(WRITES_AT_ONCE).collect().await;
        last_reports.extend(written.into_iter().flatten().map(|root| (root, Instant::now())));
    }
}

/// The tenant's root namespace, if there is a use to report now.
fn due(tenant: &Tenant, last_reports: &HashMap<String, Instant>) -> Option<String> {
    if !tenant.is_in_use() && !tenant.was_used.load(Relaxed) {
        return None;
    }
    let route = tenant.route.borrow();
    let route = route.as_ref()?;
    let (is_calling, last) =
        (route.stage.needs_a_call() && tenant.is_in_use(), last_reports.get(&route.root_namespace));
    // A use that ended before the tenant was told to sleep is no call.
    if !is_calling && (route.stage.needs_a_call() || !route.sleeps_when_idle) {
        tenant.was_used.store(false, Relaxed);
        return None;
    }
    last.is_none_or(|at| is_calling && at.elapsed() >= WHILE_CALLING).then(|| route.root_namespace.clone())
}

/// Returns `root` if it has succeeded.
async fn write(client: &Client, root: String, tenant: Arc<Tenant>) -> Option<String> {
    let was_used = tenant.was_used.swap(false, Relaxed);
    let (namespace, name) = &tenant.name;
    let lease = json!({
        "apiVersion": "coordination.k8s.io/v1",
        "kind": "Lease",
        "metadata": {"name": GATEWAY, "namespace": root, "labels": {keys::VC_NAMESPACE: namespace, keys::VC_NAME: name}},
        "spec": {"renewTime": MicroTime(Timestamp::now())},
    });
    let (leases, params) = (Api::<Lease>::namespaced(client.clone(), &root), PatchParams::apply(GATEWAY).force());
    let written = timeout(WRITE_TIMEOUT, leases.patch(GATEWAY, &params, &Patch::Apply(lease))).await;
    match written.map_err(anyhow::Error::new).and_then(|written| Ok(written?)) {
        Ok(_) => Some(root),
        Err(error) => {
            tracing::warn!(namespace, name, %error, "can't note that a tenant is being used");
            tenant.was_used.fetch_or(was_used, Relaxed);
            None
        }
    }
}
