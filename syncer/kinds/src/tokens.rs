//! A pod's ServiceAccount tokens. The tenant issues them, bound to the pod, and a Secret hands them to the kubelet.
//!
//! The Secret is made right after the pod, and says when it is due again, so a restart forgets nothing.

use std::collections::BTreeMap;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::Method;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use vc_tenancy::keys;
use vc_tenancy::names::short_hash;

use super::config::{CONTENT, SECRETS};
use super::{Handler, Kind};
use crate::api::{ApiError, Deletion, Key, Resource};
use crate::cache::{Change, Entry, Keep, Part, content_digest};
use crate::clock::{seconds_since, timestamp};
use crate::engine::{Next, Outcome, Problem};
use crate::json::Json;
use crate::policy::{Refusal, refuse};
use crate::tenant::Tenant;

pub const PREFIX: &str = "vc-tokens-";
const LABEL: &str = "tenancy.x-k8s.io/tokens";
const POD: &str = "tenancy.x-k8s.io/pod";
const REFRESH_AT: &str = "tenancy.x-k8s.io/refresh-at";
const DIGEST: &str = "tenancy.x-k8s.io/digest";
const TOKEN_REQUEST: Resource = Resource::new("authentication.k8s.io/v1", "TokenRequest", "token");
/// As with a kubelet, no token is older than a day.
const REFRESH_SECONDS: std::ops::RangeInclusive<i64> = 60..=24 * 3600;
/// Tokens are not counted against the quota, so they are limited here.
const MAX_TOKENS: usize = 16;
const MAX_TOKEN_BYTES: usize = 8192;

pub static HANDLER: Handler = Handler {
    tenant_filter: None,
    super_filter: Some("labelSelector=tenancy.x-k8s.io/tokens"),
    keep: Keep::DigestOf(CONTENT),
    wake,
    ..Handler::down(SECRETS, |tenant, key| Box::pin(reconcile(tenant, key)))
};

pub fn secret_name(pod_uid: &str) -> String {
    format!("{PREFIX}{pod_uid}")
}

/// Where in the Secret the token for this `serviceAccountToken` projection is.
pub fn item_key(projection: &Value) -> String {
    short_hash(&format!("{} {}", projection["audience"], projection["expirationSeconds"]), 12)
}

fn projections(spec: &Value) -> BTreeMap<String, &Value> {
    let sources = spec["volumes"].items().iter().flat_map(|volume| volume["projected"]["sources"].items());
    sources.filter_map(|source| source.get("serviceAccountToken")).map(|it| (item_key(it), it)).collect()
}

pub fn check(spec: &Value) -> Result<(), Refusal> {
    if projections(spec).len() > MAX_TOKENS {
        refuse!("a pod can have at most {MAX_TOKENS} different ServiceAccount tokens");
    }
    Ok(())
}

fn wake(tenant: &Tenant, key: &Key, change: &Change) {
    if let (Some(gone), None) = (&change.old, &change.new) {
        tenant.enqueue(Kind::Pod, Key::new(key.namespace(), gone.value()["metadata"]["annotations"][POD].text()));
    }
}

pub fn key_for(pod: &Key, pod_uid: &str) -> Key {
    Key::new(pod.namespace(), &secret_name(pod_uid))
}

pub fn exist_for(tenant: &Tenant, pod: &Entry) -> bool {
    tenant.copy_of(Kind::Tokens, &key_for(&pod.key, &pod.uid)).is_some()
}

/// Issues the first tokens of a pod that needs some and has none.
pub async fn ensure(tenant: &Tenant, pod: &Entry, object: &Value) -> Result<(), Problem> {
    if exist_for(tenant, pod) || projections(&object["spec"]).is_empty() {
        return Ok(());
    }
    let secret = issue(tenant, pod, object).await?;
    let cluster = &tenant.shared.cluster;
    match cluster.create(Kind::Tokens, &secret).await {
        // It has lost its label, or the watch is behind.
        Err(error) if error.is_already_exists() => {
            let existing = cluster.live(Kind::Tokens, &Key::of(&secret)).await?.ok_or(Problem::Stale)?;
            replace(tenant, &existing, secret).await
        }
        created => Ok(created.map(drop)?),
    }
}

async fn replace(tenant: &Tenant, existing: &Entry, mut secret: Value) -> Result<(), Problem> {
    secret.at("metadata").set("resourceVersion", existing.version.to_string());
    Ok(tenant.shared.cluster.update(Kind::Tokens, Part::Main, &secret).await.map(drop)?)
}

async fn reconcile(tenant: &Tenant, key: &Key) -> Outcome {
    let Some(secret) = tenant.copy_of(Kind::Tokens, key) else { return Ok(Next::Rest) };
    let summary = secret.value();
    let annotations = &summary["metadata"]["annotations"];
    let pod_key = Key::new(key.namespace(), annotations[POD].text());
    let pod = tenant.cluster.cached(Kind::Pod, &pod_key).filter(|pod| secret.is_copy_of(pod));
    let copy = tenant.copy_of(Kind::Pod, &pod_key).filter(|copy| copy.origin == secret.origin);
    let (pod, copy) = match (pod, copy) {
        (Some(pod), Some(copy)) => (pod, copy),
        (None, None) => {
            tenant.shared.cluster.delete(Kind::Tokens, &secret, Deletion::default()).await?;
            return Ok(Next::Rest);
        }
        _ => return Ok(Next::Rest),
    };

    let seconds_left = seconds_since(&annotations[REFRESH_AT]).map_or(0, |overdue| -overdue);
    if seconds_left > 0 && annotations[DIGEST] == summary["digest"] {
        return Ok(Next::After(Duration::from_secs(seconds_left.min(*REFRESH_SECONDS.end()).unsigned_abs())));
    }
    if !super::pod::has_ended(&copy.value()) {
        replace(tenant, &secret, issue(tenant, &pod, &pod.value()).await?).await?;
    }
    Ok(Next::Rest)
}

async fn issue(tenant: &Tenant, pod: &Entry, object: &Value) -> Result<Value, Problem> {
    let account = Key::new(pod.key.namespace(), super::pod::account_of(&object["spec"]));
    let path = format!("{}/token", Kind::ServiceAccount.resource().path(&account));
    let (mut secret, mut refresh_in) = (json!({}), *REFRESH_SECONDS.end());
    check(&object["spec"])?;
    for (item, projection) in projections(&object["spec"]) {
        let mut spec =
            json!({"boundObjectRef": {"apiVersion": "v1", "kind": "Pod", "name": pod.key.name(), "uid": pod.uid}});
        spec.copy_from(projection, &["expirationSeconds"]);
        spec.set("audiences", projection["audience"].as_str().filter(|it| !it.is_empty()).map(|it| json!([it])));
        let answer = tenant.cluster.api.write(&TOKEN_REQUEST, Method::POST, &path, &json!({"spec": spec})).await?;
        let answer: Value = serde_json::from_slice(&answer).map_err(ApiError::from)?;
        let token = answer["status"]["token"].text();
        if token.len() > MAX_TOKEN_BYTES {
            refuse!("a ServiceAccount token can have at most {MAX_TOKEN_BYTES} bytes");
        }
        secret.at("data").set(&item, BASE64_STANDARD.encode(token));
        // Earlier than a kubelet would, since the kubelet then takes a minute or two to see the Secret change.
        let lifetime = seconds_since(&answer["status"]["expirationTimestamp"]).map_or(0, |overdue| -overdue);
        refresh_in = refresh_in.min(lifetime / 3 * 2).max(*REFRESH_SECONDS.start());
    }
    let target = tenant.target(Kind::Tokens, &key_for(&pod.key, &pod.uid));
    let annotations = json!({
        keys::UID: pod.uid,
        POD: pod.key.name(),
        REFRESH_AT: timestamp(Timestamp::now() + SignedDuration::from_secs(refresh_in)),
        DIGEST: content_digest(&secret, CONTENT),
    });
    let metadata = json!({"namespace": target.namespace(), "name": target.name(), "labels": {LABEL: "true"}, "annotations": annotations});
    secret.set("metadata", metadata);
    Ok(secret)
}
