//! ConfigMaps go down, and those Secrets that a pod, an Ingress or a custom resource uses. Their content is not cached, only its digest.

use serde_json::Value;
use syncer_cache::api::Deletion;
use syncer_cache::{Change, Entry, Kind, Side};
use syncer_engine::{Context, Handler, Interest, Next, Outcome, Pair, Problem};
use syncer_translate::Key;
use syncer_translate::json::Json;

use crate::catalog::{CONFIG_MAP, CONTENT, INGRESS, POD, SECRET, USES_SECRET};
use crate::references;
use crate::sources::{self, Provenance};

/// On the copy of a Secret: the CRDs whose objects need it, joined by commas.
const USED_BY: &str = "tenancy.x-k8s.io/used-by";

pub fn config_maps() -> Handler {
    Handler::down(CONFIG_MAP, |tenant, kind, key| Box::pin(reconcile(tenant, kind, key)))
}

pub fn secrets() -> Handler {
    let interests = users().map(|user| Interest::InTenant(Side::Tenant, user, on_user)).into();
    Handler { kind: SECRET, interests, ..config_maps() }
}

fn users() -> [Kind; 2] {
    [POD, INGRESS]
}

/// Queues the Secrets that an object has begun or ceased to use.
fn on_user(tenant: &Context, _: &Key, change: &Change) {
    USES_SECRET.keys(change.changed_tags()).for_each(|secret| tenant.enqueue(SECRET, secret.clone()));
}

async fn reconcile(tenant: &Context, kind: Kind, key: &Key) -> Outcome {
    let pair = Pair::load(tenant, kind, key)?;
    let Some(original) = pair.current_original(Deletion::default()).await? else { return Ok(Next::Rest) };
    let is_used_by = |user| tenant.cluster.has(user, &USES_SECRET.key(key.clone()));
    let crds = if kind == SECRET { custom_users(&pair) } else { String::new() };
    if kind == SECRET && crds.is_empty() && !users().into_iter().any(is_used_by) {
        return pair.withdraw().await.map(|()| Next::Rest);
    }
    // An image without its source, as in a restored tenant, goes down only until its controller is there again.
    let is_image = matches!(sources::provenance_of(&original), Some(Provenance::Issued(_)));
    if is_image && pair.copy.is_some() && references::is_issued(tenant, kind, key) {
        return pair.withdraw().await.map(|()| Next::Rest);
    }
    if pair.copy.is_none() && sources::is_left_to_issuer(tenant, kind, &original).await? {
        pair.release();
        return Ok(Next::Rest);
    }

    let summary = original.value();
    pair.charge(&original, &summary)?;
    let mut desired = pair.blank_copy(&summary);
    desired.at("metadata").at("annotations").set(USED_BY, (!crds.is_empty()).then_some(crds));
    let copy = match &pair.copy {
        Some(copy) => copy.clone(),
        None => pair.create(&with_content(&pair, &original, desired.clone()).await?).await?,
    };
    desired.copy_from(&summary, &["digest"]);
    if let Some(mut write) = pair.plan(&copy, &desired, |current| current.copy_from(&desired, &["digest"]))? {
        write.object.unset("digest");
        write.object = with_content(&pair, &original, write.object).await?;
        pair.execute(write).await?;
    }
    Ok(Next::Rest)
}

fn custom_users(pair: &Pair<'_>) -> String {
    let copy = pair.copy.as_ref().filter(|copy| copy.mentions(USED_BY)).map(|copy| copy.value()).unwrap_or_default();
    let users = references::users_of_secret(pair.tenant, pair.key, copy["metadata"]["annotations"][USED_BY].text());
    Vec::from_iter(users).join(",")
}

/// Adds the content of the very version that was charged for.
async fn with_content(pair: &Pair<'_>, original: &Entry, mut copy: Value) -> Result<Value, Problem> {
    pair.tenant.check_budget()?;
    let live = pair.tenant.cluster.api.get(pair.kind.resource(), pair.key).await?;
    let live = live.filter(|live| live["metadata"]["resourceVersion"].text().parse() == Ok(original.version));
    let live = live.ok_or(Problem::Stale)?;
    copy.copy_from(&live, CONTENT);
    // The super cluster would fill one of that type with a token of its own.
    if live["type"] != "kubernetes.io/service-account-token" {
        copy.copy_from(&live, &["type"]);
    }
    Ok(copy)
}
