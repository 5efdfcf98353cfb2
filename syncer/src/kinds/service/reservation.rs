//! Has the super cluster allocate a Service's addresses and node ports before the tenant's apiserver would.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use super::{is_only_a_name, spec_down};
use crate::api::{Deletion, Key};
use crate::cache::{Entry, Part};
use crate::engine::{Next, Outcome, Pair, Problem};
use crate::json::{Json, seconds_since, timestamp};
use crate::kinds::Kind;
use crate::tenant::Tenant;

const RESERVED_AT: &str = "tenancy.x-k8s.io/reserved-at";
/// On a copy that is ahead of its original: the version of the original that an update is about to replace.
const AHEAD_OF: &str = "tenancy.x-k8s.io/ahead-of";
const LIFETIME: Duration = Duration::from_secs(60);
const UPDATE_LIFETIME: Duration = Duration::from_secs(15);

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
    pair.tenant.shared.cluster.delete(Kind::Service, copy, Deletion::if_unchanged(copy.version)).await?;
    Ok(Next::Rest)
}

/// Fills in what the super cluster has allocated for a Service that is being created, or is replacing `old`.
pub async fn reserve(tenant: &Tenant, service: &mut Value, old: &Value) -> Result<(), Problem> {
    let is_new = old.is_null() || is_only_a_name(old);
    let has_node_ports = matches!(service["spec"]["type"].text(), "NodePort" | "LoadBalancer");
    let changes_families = ["ipFamilyPolicy", "ipFamilies"].iter().any(|field| {
        let wanted = &service["spec"][*field];
        !wanted.is_null() && *wanted != old["spec"][*field]
    });
    if is_only_a_name(service) || !(is_new || has_node_ports || changes_families) {
        return Ok(());
    }
    let key = Key::of(service);
    tenant.prepared_namespace(key.namespace())?;
    let _alone = tenant.notes.lock_service(&key).await;
    let pair = Pair::load(tenant, Kind::Service, &key);
    let allocated =
        if is_new { reserve_new(&pair, service, old).await? } else { Some(anticipate(&pair, service, old).await?) };
    if let Some(allocated) = allocated {
        fill_in(service.at("spec"), &allocated["spec"]);
    }
    Ok(())
}

async fn reserve_new(pair: &Pair<'_>, service: &Value, old: &Value) -> Result<Option<Value>, Problem> {
    let (tenant, cluster) = (pair.tenant, &pair.tenant.shared.cluster);
    let may_exist = old.is_null() && (pair.original.is_some() || pair.copy.is_some());
    if may_exist && tenant.cluster.live(Kind::Service, pair.key).await?.is_some() {
        // The tenant's apiserver is about to say so.
        return Ok(None);
    }
    // Without a selector, it sends no traffic anywhere.
    let mut reservation = json!({"metadata": tenant.profile.own_metadata(&pair.target), "spec": service["spec"]});
    reservation.at("spec").unset("selector");
    reservation.at("metadata").at("annotations").set(RESERVED_AT, timestamp(Timestamp::now()));
    let size = reservation.to_string().len();
    pair.charge_usage((super::HANDLER.usage)(service).with_bytes(size))?;

    let written = match &pair.copy {
        // An apiserver may ask twice about one request, and two requests may race. All get the same address.
        Some(copy) if copy.origin.is_none() && !copy.deleting && can_share(&copy.value()["spec"], &service["spec"]) => {
            reservation.at("metadata").set("resourceVersion", copy.version.to_string());
            cluster.update(Kind::Service, Part::Main, &reservation).await
        }
        Some(copy) => {
            tenant.confirm_identity().await?;
            cluster.delete(Kind::Service, copy, Deletion::default()).await?;
            return Err(Problem::Waiting("an earlier Service of this name to go".into()));
        }
        None => cluster.create(Kind::Service, &reservation).await,
    };
    if written.is_err() && pair.copy.is_none() {
        tenant.ledger().release(Kind::Service, pair.key);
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
    object.set("spec", spec_down(pair.tenant, service));
    let annotations = object.at("metadata").at("annotations");
    annotations.set(RESERVED_AT, timestamp(Timestamp::now()));
    annotations.set(AHEAD_OF, old["metadata"]["resourceVersion"].clone());
    Ok(pair.tenant.shared.cluster.update(Kind::Service, Part::Main, &object).await?.value())
}

fn fill_in(spec: &mut Value, allocated: &Value) {
    spec.copy_from(allocated, &["clusterIP", "clusterIPs", "healthCheckNodePort"]);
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
}
