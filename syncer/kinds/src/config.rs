//! ConfigMaps go down, and those Secrets that a pod or an Ingress uses. Their content is not cached, only its digest.

use serde_json::Value;

use super::{Handler, Kind, tokens};
use crate::api::{Deletion, Key, Resource};
use crate::cache::{Change, Entry, Keep, Side, Tag};
use crate::engine::{Next, Outcome, Pair, Problem};
use crate::json::Json;
use crate::tenant::Tenant;

pub const SECRETS: Resource = Resource::new("v1", "Secret", "secrets");
pub const CONTENT: &[&str] = &["data", "binaryData"];

pub static CONFIG_MAP: Handler = Handler {
    keep: Keep::DigestOf(CONTENT),
    reserved: Some("kube-root-ca.crt"),
    ..Handler::down(Resource::new("v1", "ConfigMap", "configmaps"), |tenant, key| {
        Box::pin(reconcile(tenant, Kind::ConfigMap, key))
    })
};

pub static SECRET: Handler = Handler {
    keep: Keep::DigestOf(CONTENT),
    reserved: Some(tokens::PREFIX),
    ..Handler::down(SECRETS, |tenant, key| Box::pin(reconcile(tenant, Kind::Secret, key)))
};

/// Queues the Secrets that a tenant's object has begun or ceased to use.
pub fn wake_secrets(tenant: &Tenant, change: &Change) {
    for tag in change.changed_tags() {
        if let (Side::Tenant, Tag::UsesSecret(secret)) = (change.side, tag) {
            tenant.enqueue(Kind::Secret, secret.clone());
        }
    }
}

async fn reconcile(tenant: &Tenant, kind: Kind, key: &Key) -> Outcome {
    let pair = Pair::load(tenant, kind, key);
    let Some(original) = pair.current_original(Deletion::default()).await? else { return Ok(Next::Rest) };
    let is_used_by = |user| tenant.cluster.has(user, &Tag::UsesSecret(key.clone()));
    if kind == Kind::Secret && !is_used_by(Kind::Pod) && !is_used_by(Kind::Ingress) {
        return pair.withdraw().await.map(|()| Next::Rest);
    }

    let summary = original.value();
    pair.charge(&original, &summary)?;
    let mut desired = pair.blank_copy(&summary);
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

/// Adds the content of the very version that was charged for.
async fn with_content(pair: &Pair<'_>, original: &Entry, mut copy: Value) -> Result<Value, Problem> {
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
