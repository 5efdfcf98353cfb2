//! Tells a tenant why one of its objects is not synced.

use serde_json::json;
use syncer_cache::Kind;
use syncer_cache::api::{ApiError, Resource};
use syncer_cache::clock::{self, seconds_since, timestamp};
use syncer_translate::Key;
use syncer_translate::json::Json;
use vc_tenancy::names::short_hash;

use crate::context::Context;
use crate::ownership::NAMESPACE;

pub const EVENTS: Resource = Resource::new("v1", "Event", "events");

/// The apiserver takes no more for an Event's message.
const MAX_MESSAGE: usize = 1024;
/// A repeat is counted at most this often.
const REPEAT_SECONDS: i64 = 30;

/// Puts a Warning event on the tenant's object, if that exists.
pub async fn warn_as(tenant: &Context, kind: Kind, key: &Key, reason: &str, cause: &str) {
    warn(tenant, kind, key, reason, cause, true).await;
}

/// The same for what stays true, and so is no news when it is seen again.
pub async fn warn_once(tenant: &Context, kind: Kind, key: &Key, reason: &str, cause: &str) {
    warn(tenant, kind, key, reason, cause, false).await;
}

async fn warn(tenant: &Context, kind: Kind, key: &Key, reason: &str, cause: &str, counts_repeats: bool) {
    if let Err(error) = record(tenant, kind, key, (reason, cause), counts_repeats).await {
        tracing::debug!(tenant = %tenant.profile, %key, %error, "can't record a warning");
    }
}

async fn record(
    tenant: &Context,
    kind: Kind,
    key: &Key,
    (reason, cause): (&str, &str),
    counts_repeats: bool,
) -> Result<(), ApiError> {
    let Some(object) = tenant.cluster.cached(kind, key) else { return Ok(()) };
    let mut message =
        tenant.profile.in_tenant_names(cause, if kind == NAMESPACE { key.name() } else { key.namespace() });
    message.truncate(message.floor_char_boundary(MAX_MESSAGE));
    let name = format!("sync.{}", short_hash(&format!("{} {message}", object.uid), 24));
    let place = Key::new(if key.namespace().is_empty() { "default" } else { key.namespace() }, &name);
    let (api, events, now) = (&tenant.cluster.api, &EVENTS, timestamp(clock::now()));

    if let Some(mut event) = api.get(events, &place).await? {
        if counts_repeats && seconds_since(&event["lastTimestamp"]).is_none_or(|age| age >= REPEAT_SECONDS) {
            event.set("count", event["count"].as_i64().unwrap_or(1).saturating_add(1));
            event.set("lastTimestamp", now);
            api.update(events, &event).await?;
        }
        return Ok(());
    }
    let event = json!({
        "metadata": {"namespace": place.namespace(), "name": name},
        "involvedObject": {
            "apiVersion": kind.resource().api_version,
            "kind": kind.resource().kind,
            "namespace": key.namespace(),
            "name": key.name(),
            "uid": object.uid,
        },
        "type": "Warning",
        "reason": reason,
        "message": message,
        "source": {"component": "vc-syncer"},
        "count": 1,
        "firstTimestamp": now,
        "lastTimestamp": now,
    });
    api.create(events, &event).await.map(drop)
}
