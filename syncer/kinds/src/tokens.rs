//! A pod's ServiceAccount tokens. The tenant issues them, bound to the pod, and a Secret hands them to the kubelet.
//!
//! The Secret is made right after the pod, and says when it is due again, so a restart forgets nothing.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::Method;
use k8s_openapi::jiff::SignedDuration;
use serde_json::{Value, json};
use syncer_cache::api::{ApiError, Deletion, Resource};
use syncer_cache::clock::{self, seconds_since, timestamp};
use syncer_cache::{Change, Definition, Entry, Keep, Kind, Part, Side, content_digest};
use syncer_engine::{Context, Handler, Interest, Next, Outcome, Problem, Urgency};
use syncer_translate::containers::CONTAINER_LISTS;
use syncer_translate::json::Json;
use syncer_translate::pod::{account_of, has_ended};
use syncer_translate::tokens::{check, projections, secret_name};
use syncer_translate::{Key, refuse};
use vc_tenancy::keys;

use crate::catalog::{CONTENT, POD, SECRETS, SERVICE_ACCOUNT};

const LABEL: &str = "tenancy.x-k8s.io/tokens";
const POD_NAME: &str = "tenancy.x-k8s.io/pod";
const REFRESH_AT: &str = "tenancy.x-k8s.io/refresh-at";
const DIGEST: &str = "tenancy.x-k8s.io/digest";
/// Absent while the tenant has its first key.
const KEY_ROTATIONS: &str = "tenancy.x-k8s.io/key-rotations";
const TOKEN_REQUEST: Resource = Resource::new("authentication.k8s.io/v1", "TokenRequest", "token");
/// As with a kubelet, no token is older than a day.
const REFRESH_SECONDS: std::ops::RangeInclusive<i64> = 60..=24 * 3600;
/// Tokens are not counted against the quota.
const MAX_TOKEN_BYTES: usize = 8192;

static TOKENS: Kind = Kind(&Definition { part: "Tokens", keep: Keep::DigestOf(CONTENT), ..Definition::of(SECRETS) });

pub fn handler() -> Handler {
    let on_pods = [Side::Tenant, Side::Super].map(|side| Interest::InTenant(side, POD, on_pod));
    Handler {
        tenant_filter: None,
        super_filter: Some("labelSelector=tenancy.x-k8s.io/tokens"),
        urgency: Urgency::Urgent,
        interests: on_pods.into_iter().chain([Interest::InTenant(Side::Super, TOKENS, on_secret)]).collect(),
        ..Handler::down(TOKENS, |tenant, _, key| Box::pin(reconcile(tenant, key)))
    }
}

/// The Secret goes with its pod, and its timer starts once both sides have the pod.
fn on_pod(tenant: &Context, key: &Key, change: &Change) {
    for pod in change.departed().into_iter().chain(change.new.as_ref().filter(|_| change.old.is_none())) {
        let uid = if change.side == Side::Super { pod.origin.as_deref() } else { Some(&*pod.uid) };
        let secret = uid.map(|uid| key_for(key, uid)).filter(|secret| tenant.copy_of(TOKENS, secret).is_some());
        secret.into_iter().for_each(|secret| tenant.enqueue(TOKENS, secret));
    }
}

fn on_secret(tenant: &Context, key: &Key, change: &Change) {
    if let (Some(gone), None) = (&change.old, &change.new) {
        let pod = Key::new(key.namespace(), gone.value()["metadata"]["annotations"][POD_NAME].text());
        tenant.cluster.cached(POD, &pod).iter().for_each(|_| tenant.enqueue(POD, pod.clone()));
    }
}

fn key_for(pod: &Key, pod_uid: &str) -> Key {
    Key::new(pod.namespace(), &secret_name(pod_uid))
}

pub fn exist_for(tenant: &Context, pod: &Entry) -> bool {
    tenant.copy_of(TOKENS, &key_for(&pod.key, &pod.uid)).is_some()
}

/// Issues the first tokens of a pod that needs some and has none.
pub async fn ensure(tenant: &Context, pod: &Entry, object: &Value) -> Result<(), Problem> {
    if exist_for(tenant, pod) || projections(&object["spec"]).is_empty() {
        return Ok(());
    }
    let secret = issue(tenant, pod, object).await?;
    let cluster = &tenant.super_cluster;
    match cluster.create(TOKENS, &secret).await {
        // It has lost its label, or the watch is behind.
        Err(error) if error.is_already_exists() => {
            let existing = cluster.live(TOKENS, &Key::of(&secret)).await?.ok_or(Problem::Stale)?;
            replace(tenant, &existing, secret).await
        }
        created => Ok(created.map(drop)?),
    }
}

async fn replace(tenant: &Context, existing: &Entry, mut secret: Value) -> Result<(), Problem> {
    secret.at("metadata").set("resourceVersion", existing.version.to_string());
    Ok(tenant.super_cluster.update(TOKENS, Part::Main, &secret).await.map(drop)?)
}

async fn reconcile(tenant: &Context, key: &Key) -> Outcome {
    let Some(secret) = tenant.copy_of(TOKENS, key) else { return Ok(Next::Rest) };
    let summary = secret.value();
    let annotations = &summary["metadata"]["annotations"];
    let pod_key = Key::new(key.namespace(), annotations[POD_NAME].text());
    let pod = tenant.cluster.cached(POD, &pod_key).filter(|pod| secret.is_copy_of(pod));
    let copy = tenant.copy_of(POD, &pod_key).filter(|copy| copy.origin == secret.origin);
    let (pod, copy) = match (pod, copy) {
        (Some(pod), Some(copy)) => (pod, copy),
        (None, None) => {
            tenant.super_cluster.delete(TOKENS, &secret, Deletion::default()).await?;
            return Ok(Next::Rest);
        }
        _ => return Ok(Next::Rest),
    };

    let seconds_left = seconds_since(&annotations[REFRESH_AT]).map_or(0, |overdue| -overdue);
    if seconds_left > 0
        && annotations[KEY_ROTATIONS] == key_rotations(tenant)
        && annotations[DIGEST] == summary["digest"]
    {
        return Ok(Next::After(Duration::from_secs(seconds_left.min(*REFRESH_SECONDS.end()).unsigned_abs())));
    }
    if !has_ended(&copy.value()) {
        // Only this much of a large pod is kept while the requests are under way.
        let mut object = pod.value();
        object.at("spec").copy_from(&Value::Null, &CONTAINER_LISTS);
        replace(tenant, &secret, issue(tenant, &pod, &object).await?).await?;
    }
    Ok(Next::Rest)
}

fn key_rotations(tenant: &Context) -> Value {
    Some(tenant.profile.key_rotations).filter(|count| *count > 0).map(|count| count.to_string()).into()
}

async fn issue(tenant: &Context, pod: &Entry, object: &Value) -> Result<Value, Problem> {
    let account = Key::new(pod.key.namespace(), account_of(&object["spec"]));
    let path = format!("{}/token", SERVICE_ACCOUNT.resource().path(&account));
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
    let target = tenant.target(TOKENS, &key_for(&pod.key, &pod.uid));
    let mut annotations = json!({
        keys::UID: pod.uid,
        POD_NAME: pod.key.name(),
        REFRESH_AT: timestamp(clock::now() + SignedDuration::from_secs(refresh_in)),
        DIGEST: content_digest(&secret, CONTENT),
    });
    annotations.set(KEY_ROTATIONS, key_rotations(tenant));
    let metadata = json!({"namespace": target.namespace(), "name": target.name(), "labels": {LABEL: "true"}, "annotations": annotations});
    secret.set("metadata", metadata);
    Ok(secret)
}
