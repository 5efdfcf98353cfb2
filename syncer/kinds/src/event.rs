//! Events about copies go up, as events about their originals. They pass through a backlog and are not cached.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use vc_tenancy::keys;

use super::{Handler, Kind, tokens};
use crate::api::{ApiError, Key, Resource, WatchEvent};
use crate::cache::{Entry, Side};
use crate::clock::seconds_since;
use crate::engine::{Next, Outcome};
use crate::json::Json;
use crate::lock;
use crate::shared::Shared;
use crate::tenant::Tenant;

/// For each tenant. Events are best effort in Kubernetes too.
const MAX_BACKLOG: usize = 500;
const PATIENCE_SECONDS: i64 = 30;
const RETRY_PAUSE: Duration = Duration::from_secs(1);

pub static HANDLER: Handler = Handler {
    super_filter: None,
    reconcile: |tenant, key| Box::pin(reconcile(tenant, key)),
    ..Handler::watched(Resource::new("v1", "Event", "events"), "")
};

pub async fn follow(shared: Arc<Shared>) {
    let (api, path) = (&shared.cluster.api, Kind::Event.resource().collection(""));
    let mut place = None;
    loop {
        let watched = async {
            let version = match &mut place {
                Some(version) => version,
                none => none.insert(api.present_version(&path).await?),
            };
            let take = |event: WatchEvent<'_>| match event {
                WatchEvent::Changed(fields) => {
                    Entry::new(Kind::Event, Side::Super, fields).map(|it| offer(&shared, it))
                }
                WatchEvent::Deleted(_) => Ok(()),
            };
            api.watch(&path, "", version, take).await
        };
        if let Err(error) = watched.await {
            tracing::debug!(%error, "the watch of events has ended");
            place = place.filter(|_| matches!(error, ApiError::Unreachable(_)));
        }
        tokio::time::sleep(RETRY_PAUSE).await;
    }
}

fn offer(shared: &Shared, event: Entry) {
    let Some((tenant, namespace)) = shared.tenant_of(event.key.namespace()) else { return };
    let key = Key::new(&namespace, event.key.name());
    let mut backlog = lock(&tenant.notes.events);
    if backlog.len() >= MAX_BACKLOG && !backlog.contains_key(&key) {
        shared.metrics.events_dropped.inc();
        return;
    }
    backlog.insert(key.clone(), Arc::new(event));
    drop(backlog);
    tenant.enqueue(Kind::Event, key);
}

/// Brings up the warnings that explain what is Pending, which may be from while nobody synced the tenant.
pub async fn catch_up(tenant: Arc<Tenant>) {
    let is_pending = |entry: &Arc<Entry>| entry.mentions(r#""phase":"Pending""#);
    let pending = [Kind::Pod, Kind::Claim].into_iter().flat_map(|kind| tenant.cluster.all(kind)).filter(is_pending);
    let namespaces: BTreeSet<String> = pending.map(|entry| entry.key.namespace().to_owned()).collect();
    for namespace in namespaces {
        if let Err(error) = catch_up_in(&tenant, &namespace).await {
            tracing::debug!(tenant = %tenant.profile, namespace, %error, "can't catch up on events");
        }
    }
}

async fn catch_up_in(tenant: &Tenant, namespace: &str) -> Result<(), ApiError> {
    let (events, mut warnings) = (Kind::Event.resource(), Vec::new());
    let path = events.collection(&tenant.profile.super_namespace(namespace));
    let listed = tenant.shared.cluster.api.list(&path, "fieldSelector=type%3DWarning", |fields| {
        warnings.extend((warnings.len() < MAX_BACKLOG).then_some(Entry::new(Kind::Event, Side::Super, fields)?));
        Ok(())
    });
    listed.await?;
    for warning in warnings {
        if tenant.cluster.api.get(events, &Key::new(namespace, warning.key.name())).await?.is_none() {
            offer(&tenant.shared, warning);
        }
    }
    Ok(())
}

async fn reconcile(tenant: &Tenant, key: &Key) -> Outcome {
    let Some(entry) = lock(&tenant.notes.events).remove(key) else { return Ok(Next::Rest) };
    let event = entry.value();
    if is_ahead_of_its_subject(tenant, key, &event) {
        lock(&tenant.notes.events).entry(key.clone()).or_insert(entry);
        return Ok(Next::After(RETRY_PAUSE));
    }
    // An update creates an Event that is missing.
    if let Some(event) = translate(tenant, key, event)
        && let Err(error) = tenant.cluster.api.update(Kind::Event.resource(), &event).await
    {
        tracing::debug!(tenant = %tenant.profile, %key, %error, "can't copy an event");
    }
    Ok(Next::Rest)
}

/// A scheduler may have spoken before the syncer has read the answer to its own create, and won't for minutes again.
fn is_ahead_of_its_subject(tenant: &Tenant, key: &Key, event: &Value) -> bool {
    let subject = &event["involvedObject"];
    let original = Key::new(key.namespace(), subject["name"].text());
    let is_being_copied = |kind| {
        tenant.cluster.cached(kind, &original).is_some_and(|it| !it.deleting)
            && tenant.copy_of(kind, &original).is_none()
    };
    Kind::going_down(subject["kind"].text()).is_some_and(is_being_copied)
        && seconds_since(&event["metadata"]["creationTimestamp"]).is_some_and(|age| age < PATIENCE_SECONDS)
}

fn translate(tenant: &Tenant, key: &Key, mut event: Value) -> Option<Value> {
    let mut subject = event.unset("involvedObject");
    let kind = Kind::going_down(subject["kind"].text())?;
    let name = kind.original_name(subject["name"].text())?.to_owned();
    let copy = tenant.copy_of(kind, &Key::new(key.namespace(), &name)).filter(|copy| subject["uid"] == *copy.uid)?;
    let uid = copy.origin.as_deref()?;
    // The kubelet was quicker than the pod's tokens. If they can't be issued, the syncer says so itself.
    if event["message"].text().contains(&tokens::secret_name(uid)) {
        return None;
    }
    if let Some((_, container)) = subject["fieldPath"].text().trim_end_matches('}').split_once('{') {
        let is_hidden =
            !copy.value()["metadata"]["annotations"][keys::CONTAINERS].text().split(',').any(|own| own == container);
        // A warning about a hidden container may be all that explains why the pod waits.
        if is_hidden && event["type"] != "Warning" {
            return None;
        } else if is_hidden {
            subject.unset("fieldPath");
        }
    }
    subject.unset("resourceVersion");
    for (field, value) in [("namespace", key.namespace()), ("name", &name), ("uid", uid)] {
        subject.set(field, value);
    }
    event.set(
        "message",
        tenant.profile.in_tenant_names(event["message"].text(), key.namespace()).replace(&*copy.uid, uid),
    );
    event.set("involvedObject", subject);
    event.set("metadata", json!({"namespace": key.namespace(), "name": key.name()}));
    event.unset("related");
    Some(event)
}
