//! Has the super cluster allocate a Service's addresses and node ports before the tenant's apiserver would.

use std::time::Duration;

use http::Method;
use serde_json::{Value, json};
use syncer_cache::api::Deletion;
use syncer_cache::clock::{self, seconds_since, timestamp};
use syncer_cache::{Entry, Part};
use syncer_engine::{Context, Next, Outcome, Pair, Problem};
use syncer_translate::Key;
use syncer_translate::json::{Json, fingerprint, is_set};
use tokio::sync::{Mutex, MutexGuard};

use super::sorts::{is_alias, is_only_a_name, usage, whole_spec};
use crate::catalog::SERVICE;

const RESERVED_AT: &str = "tenancy.x-k8s.io/reserved-at";
/// On a copy that is ahead of its original: the version of the original that an update is about to replace.
const AHEAD_OF: &str = "tenancy.x-k8s.io/ahead-of";
/// The field manager of the syncer's own dry runs. The webhook is not called for them, since it waits for their answer.
pub const TRIAL: &str = "vc-syncer-trial";
const LIFETIME: Duration = Duration::from_secs(60);
const UPDATE_LIFETIME: Duration = Duration::from_secs(15);

/// Keeps the webhook and the workers from writing one Service at once.
#[derive(Default)]
pub struct Locks([Mutex<()>; 16]);

impl Locks {
    pub async fn lock(&self, key: &Key) -> MutexGuard<'_, ()> {
        self.0[fingerprint(key) as usize % self.0.len()].lock().await
    }
}

pub fn age(copy: &Value) -> Option<Duration> {
    seconds_since(&copy["metadata"]["annotations"][RESERVED_AT])
        .map(|seconds| Duration::from_secs(seconds.max(0).unsigned_abs()))
}

/// For how much longer the copy must be left alone, because the update that it anticipates may still come.
pub fn awaits_update(copy: &Value, original: &Entry) -> Option<Duration> {
    let is_ahead = copy["metadata"]["annotations"][AHEAD_OF].text().parse() == Ok(original.version);
    UPDATE_LIFETIME.checked_sub(age(copy)?).filter(|remaining| is_ahead && !remaining.is_zero())
}

/// Deletes a reservation that nothing has claimed in time.
pub async fn expire(pair: &Pair<'_>) -> Outcome {
    let Some(copy) = pair.copy.as_ref().filter(|copy| copy.origin.is_none() && !copy.deleting) else {
        return Ok(Next::Rest);
    };
    let Some(age) = age(&copy.value()) else { return Ok(Next::Rest) };
    if age < LIFETIME {
        return Ok(Next::After(LIFETIME - age));
    }
    pair.confirm_original().await?;
    pair.tenant.super_cluster.delete(SERVICE, copy, Deletion::if_unchanged(copy.version)).await?;
    Ok(Next::Rest)
}

/// Fills in what the super cluster has allocated for a Service that is being created, or is replacing `old`.
pub async fn reserve(tenant: &Context, service: &mut Value, old: &Value) -> Result<(), Problem> {
    let is_new = old.is_null() || is_only_a_name(old);
    if is_only_a_name(service) || !(is_new || update_allocates(service, old)) {
        return Ok(());
    }
    let key = Key::of(service);
    tenant.prepared_namespace(key.namespace())?;
    tenant.check_budget()?;
    if !is_new && !is_still_current(tenant, service).await? {
        return Ok(());
    }
    let locks = tenant.state::<Locks>();
    let _alone = locks.lock(&key).await;
    let pair = Pair::load(tenant, SERVICE, &key)?;
    let allocated =
        if is_new { reserve_new(&pair, service, old).await? } else { Some(anticipate(&pair, service, old).await?) };
    if let Some(allocated) = allocated {
        fill_in(service.at("spec"), &allocated["spec"]);
    }
    Ok(())
}

/// Tries the update out in the tenant, so that one which it rejects changes nothing in the super cluster.
async fn is_still_current(tenant: &Context, service: &Value) -> Result<bool, Problem> {
    match tenant.cluster.api.dry_run(SERVICE.resource(), Method::PUT, service, TRIAL).await {
        Err(error) if error.is_conflict() || error.is_not_found() => Ok(false),
        answer => Ok(answer.map(|_| true)?),
    }
}

/// The tenant's apiserver may yet reject an update, so only one that needs an address or a port is anticipated.
fn update_allocates(service: &Value, old: &Value) -> bool {
    let (spec, before, version) = (&service["spec"], &old["spec"], &service["metadata"]["resourceVersion"]);
    if spec == before || (!version.text().is_empty() && *version != old["metadata"]["resourceVersion"]) {
        return false;
    }
    let changes =
        |fields: &[&str]| fields.iter().any(|field| !spec[*field].is_null() && spec[*field] != before[*field]);
    let is_new_port = |port: &Value| {
        // A port that names none keeps that of its namesake.
        let field = if is_set(&port["nodePort"]) { "nodePort" } else { "name" };
        !before["ports"].items().iter().any(|old| old[field] == port[field] && is_set(&old["nodePort"]))
    };
    changes(&["ipFamilyPolicy", "ipFamilies"])
        || (matches!(spec["type"].text(), "NodePort" | "LoadBalancer")
            && (changes(&["type", "externalTrafficPolicy", "healthCheckNodePort"])
                || spec["ports"].items().iter().any(is_new_port)))
}

async fn reserve_new(pair: &Pair<'_>, service: &Value, old: &Value) -> Result<Option<Value>, Problem> {
    let (tenant, cluster) = (pair.tenant, &pair.tenant.super_cluster);
    let may_exist = old.is_null() && (pair.original.is_some() || pair.copy.is_some());
    if may_exist && tenant.cluster.live(SERVICE, pair.key).await?.is_some() {
        // The tenant's apiserver is about to say so.
        return Ok(None);
    }
    // Without a selector, it sends no traffic anywhere.
    let mut reservation = json!({"metadata": tenant.profile.own_metadata(&pair.target), "spec": whole_spec(service)});
    reservation.at("spec").unset("selector");
    reservation.at("metadata").at("annotations").set(RESERVED_AT, timestamp(clock::now()));
    let size = reservation.to_string().len();
    pair.charge_usage(usage(service).with_bytes(size))?;

    let written = match &pair.copy {
        // An apiserver may ask twice about one request, and two requests may race. All get the same address.
        Some(copy) if copy.origin.is_none() && !copy.deleting && can_share(&copy.value()["spec"], &service["spec"]) => {
            reservation.at("metadata").set("resourceVersion", copy.version.to_string());
            cluster.update(SERVICE, Part::Main, &reservation).await
        }
        Some(copy) => {
            tenant.confirm_identity().await?;
            cluster.delete(SERVICE, copy, Deletion::default()).await?;
            if !is_alias(&copy.value()) {
                return Err(Problem::Waiting("an earlier Service of this name to go".into()));
            }
            // At once, or a worker would put the alias back for as long as its original is an ExternalName Service.
            cluster.create(SERVICE, &reservation).await
        }
        None => cluster.create(SERVICE, &reservation).await,
    };
    if written.is_err() && pair.copy.is_none() {
        pair.release();
    }
    Ok(Some(written?.value()))
}

fn can_share(reserved: &Value, wanted: &Value) -> bool {
    match wanted["clusterIP"].text() {
        "" => reserved["clusterIP"] != "None",
        address => reserved["clusterIP"] == address,
    }
}

/// Makes the update in the super cluster first.
async fn anticipate(pair: &Pair<'_>, service: &Value, old: &Value) -> Result<Value, Problem> {
    let copy = pair.copy.as_ref().filter(|copy| copy.origin.as_deref() == old["metadata"]["uid"].as_str());
    let Some(copy) = copy else {
        // It is about to be synced, or can't be, and then this update may be what mends that.
        return if pair.copy.is_some() { Err(Problem::Stale) } else { Ok(service.clone()) };
    };
    let mut object = copy.value();
    let mut spec = whole_spec(service);
    spec.copy_from(&object["spec"], &["selector"]);
    object.set("spec", spec);
    let annotations = object.at("metadata").at("annotations");
    annotations.set(RESERVED_AT, timestamp(clock::now()));
    annotations.set(AHEAD_OF, old["metadata"]["resourceVersion"].clone());
    Ok(pair.tenant.super_cluster.update(SERVICE, Part::Main, &object).await?.value())
}

fn fill_in(spec: &mut Value, allocated: &Value) {
    spec.copy_from(allocated, &["clusterIP", "clusterIPs", "healthCheckNodePort", "loadBalancerClass"]);
    for (port, allocated) in spec.each("ports").zip(allocated["ports"].items()) {
        port.copy_from(allocated, &["nodePort"]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reservation_is_shared_only_by_requests_that_it_satisfies() {
        let shares =
            |reserved: &str, wanted: &str| can_share(&json!({"clusterIP": reserved}), &json!({"clusterIP": wanted}));
        assert!(shares("10.0.0.1", "") && shares("10.0.0.1", "10.0.0.1") && shares("None", "None"));
        assert!(!shares("None", "") && !shares("10.0.0.1", "None") && !shares("10.0.0.1", "10.0.0.2"));
    }

    #[test]
    fn a_class_that_the_super_cluster_chose_is_kept_since_it_can_never_change() {
        let mut spec = json!({"type": "LoadBalancer"});
        fill_in(&mut spec, &json!({"loadBalancerClass": "service.k8s.aws/nlb"}));
        assert_eq!(spec["loadBalancerClass"], "service.k8s.aws/nlb");
    }

    #[test]
    fn an_update_is_anticipated_only_for_a_new_port_or_address() {
        let spec = json!({"type": "NodePort", "ports": [{"name": "a", "nodePort": 30001}]});
        let old = json!({"metadata": {"resourceVersion": "2"}, "spec": spec});
        for (changes, expected) in [
            (json!({"spec": {"selector": {"app": "other"}}}), false),
            (json!({"spec": {"ports": [{"name": "a", "targetPort": 9}]}}), false),
            (json!({"spec": {"type": "ClusterIP"}}), false),
            (json!({"metadata": {"resourceVersion": "1"}, "spec": {"ports": [{"name": "b"}]}}), false),
            (json!({"spec": {"ports": [{"name": "b"}]}}), true),
            (json!({"spec": {"ports": [{"name": "a", "nodePort": 30002}]}}), true),
            (json!({"spec": {"type": "LoadBalancer"}}), true),
            (json!({"spec": {"type": "ClusterIP", "ipFamilyPolicy": "PreferDualStack"}}), true),
        ] {
            let mut service = old.clone();
            json_patch::merge(&mut service, &changes);
            assert_eq!(update_allocates(&service, &old), expected, "{changes}");
        }
    }
}
