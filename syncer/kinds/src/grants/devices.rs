//! ResourceClaims go down, and their allocation up. A template goes down as the claims that the tenant makes from it.

use serde_json::{Value, json};
use syncer_cache::Kind;
use syncer_cache::api::Deletion;
use syncer_engine::{Context, Handler, Next, Outcome, Pair};
use syncer_translate::json::Json;
use syncer_translate::pod::has_ended;
use syncer_translate::{Key, devices};
use vc_tenancy::{SharedKind, keys};

use super::granted_classes;
use crate::catalog::{DEVICE_CLASS, POD, RESOURCE_CLAIM};

pub fn handlers() -> [Handler; 2] {
    let classes = Handler {
        is_granted: Some(is_granted),
        without_grant: |tenant, _, key| Box::pin(remove_class(tenant, key)),
        ..granted_classes::handler(DEVICE_CLASS)
    };
    let claims = Handler {
        is_granted: Some(is_granted),
        without_grant: |tenant, _, key| Box::pin(remove_claim(tenant, key)),
        check: |tenant, claim| devices::check(&tenant.profile, &claim["spec"]),
        usage: devices::usage,
        ..Handler::down(RESOURCE_CLAIM, |tenant, _, key| Box::pin(reconcile(tenant, key)))
    };
    [classes, claims]
}

fn is_granted(tenant: &Context, _: Kind) -> bool {
    tenant.profile.grants.shares_any(SharedKind::DeviceClass)
}

/// The super cluster keeps one for as long as a pod uses it.
async fn remove_claim(tenant: &Context, key: &Key) -> Outcome {
    let pair = Pair::load(tenant, RESOURCE_CLAIM, key)?;
    if pair.copy.as_ref().is_some_and(|copy| devices::check(&tenant.profile, &copy.value()["spec"]).is_err()) {
        pair.withdraw().await?;
    }
    Ok(Next::Rest)
}

async fn remove_class(tenant: &Context, key: &Key) -> Outcome {
    if is_granted(tenant, DEVICE_CLASS) {
        return Ok(Next::Rest);
    }
    let class = tenant.cluster.live(DEVICE_CLASS, key).await?;
    if let Some(image) = class.filter(|it| it.mentions(keys::MIRROR) && it.origin_name.as_deref() == Some(key.name())) {
        tenant.cluster.delete(DEVICE_CLASS, &image, Deletion::default()).await?;
    }
    Ok(Next::Rest)
}

async fn reconcile(tenant: &Context, key: &Key) -> Outcome {
    let pair = Pair::load(tenant, RESOURCE_CLAIM, key)?;
    let Some(original) = pair.current_original(Deletion::default()).await? else { return Ok(Next::Rest) };
    let claim = original.value();
    if let Err(refusal) = devices::check(&tenant.profile, &claim["spec"]) {
        pair.withdraw().await?;
        return Err(refusal.into());
    }
    if original.deleting && pair.copy.is_none() {
        return Ok(Next::Rest);
    }
    pair.charge(&original, &claim)?;
    let mut desired = pair.blank_copy(&claim);
    desired.copy_from(&claim, &["spec"]);
    // The spec of a claim can't change.
    let mut status = pair.apply(&desired, &[]).await?.value().unset("status");

    let users = status["reservedFor"].items().iter().filter_map(|user| own_pod(tenant, &pair, user));
    status.set_or_omit("reservedFor", users.collect::<Value>());
    let status = devices::next_status(&claim["status"], status);
    tenant.cluster.set_status(RESOURCE_CLAIM, &original, &claim, status).await?;
    Ok(Next::Rest)
}

/// Not one that has ended, which the tenant's controller-manager would strike out again.
fn own_pod(tenant: &Context, pair: &Pair<'_>, user: &Value) -> Option<Value> {
    let copy = tenant.super_cluster.cached(POD, &Key::new(pair.target.namespace(), user["name"].text()))?;
    let pod = tenant.cluster.cached(POD, &Key::new(pair.key.namespace(), copy.original_name(POD)?))?;
    (user["uid"] == *copy.uid && copy.is_copy_of(&pod) && !has_ended(&pod.value()))
        .then(|| json!({"resource": "pods", "name": pod.key.name(), "uid": pod.uid}))
}
