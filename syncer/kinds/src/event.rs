//! Events about copies go up, as events about their originals. They pass through a backlog and are not cached.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::{Value, json};
use syncer_cache::api::ApiError;
use syncer_cache::clock::seconds_since;
use syncer_cache::{Definition, Entry, Keep, Kind, Side, lock};
use syncer_engine::{Context, EVENTS, Handler, Interest, Next, Outcome, Platform, Urgency};
use syncer_translate::json::Json;
use syncer_translate::{Key, tokens};
use vc_tenancy::keys;

use crate::catalog::{CLAIM, POD};

/// For each tenant. Events are best effort in Kubernetes too.
const MAX_BACKLOG: usize = 500;
const PATIENCE_SECONDS: i64 = 30;
const RETRY_PAUSE: Duration = Duration::from_secs(1);

static EVENT: Kind = Kind(&Definition { keep: Keep::Nothing, ..Definition::of(EVENTS) });

/// The events that have yet to go up.
#[derive(Default)]
struct Backlog(Mutex<HashMap<Key, Arc<Entry>>>);

pub fn handler() -> Handler {
    Handler {
        super_filter: Some(""),
        urgency: Urgency::Last,
        interests: vec![Interest::InSuperCluster(EVENT, |platform, change| {
            change.new.iter().for_each(|event| offer(platform, event.clone()));
        })],
        ..Handler::of(EVENT, |tenant, _, key| Box::pin(reconcile(tenant, key)))
    }
}

fn offer(platform: &Platform, event: Arc<Entry>) {
    let Some((tenant, namespace)) = platform.tenant_of(event.key.namespace()) else { return };
    let (key, backlog) = (Key::new(&namespace, event.key.name()), tenant.state::<Backlog>());
    let mut events = lock(&backlog.0);
    if events.len() >= MAX_BACKLOG && !events.contains_key(&key) {
        platform.metrics.events_dropped.inc();
        return;
    }
    events.insert(key.clone(), event);
    drop(events);
    tenant.enqueue(EVENT, key);
}

fn kind_of(tenant: &Context, subject: &Value) -> Option<Kind> {
    let group = subject["apiVersion"].text().split_once('/').map_or("", |(group, _)| group);
    tenant.platform.registry.going_down(group, subject["kind"].text()).map(|handler| handler.kind)
}

/// Brings up the warnings that explain what is Pending, which may be from while nobody synced the tenant.
pub async fn catch_up(tenant: Arc<Context>) {
    let is_pending = |entry: &Arc<Entry>| entry.mentions(r#""phase":"Pending""#);
    let pending = [POD, CLAIM].into_iter().flat_map(|kind| tenant.cluster.all(kind)).filter(is_pending);
    let namespaces: BTreeSet<String> = pending.map(|entry| entry.key.namespace().to_owned()).collect();
    for namespace in namespaces {
        if let Err(error) = catch_up_in(&tenant, &namespace).await {
            tracing::debug!(tenant = %tenant.profile, namespace, %error, "can't catch up on events");
        }
    }
}

async fn catch_up_in(tenant: &Context, namespace: &str) -> Result<(), ApiError> {
    let (events, mut warnings) = (EVENT.resource(), Vec::new());
    let super_namespace = tenant.profile.super_namespace(namespace);
    let listed = tenant.super_cluster.api.list(events, (&super_namespace, "fieldSelector=type%3DWarning"), |fields| {
        warnings.extend((warnings.len() < MAX_BACKLOG).then_some(Entry::new(EVENT, Side::Super, fields)?));
        Ok(())
    });
    listed.await?;
    for warning in warnings {
        if tenant.cluster.api.get(events, &Key::new(namespace, warning.key.name())).await?.is_none() {
            offer(&tenant.platform, Arc::new(warning));
        }
    }
    Ok(())
}

async fn reconcile(tenant: &Context, key: &Key) -> Outcome {
    let backlog = tenant.state::<Backlog>();
    let Some(entry) = lock(&backlog.0).remove(key) else { return Ok(Next::Rest) };
    let event = entry.value();
    if is_ahead_of_its_subject(tenant, key, &event) {
        lock(&backlog.0).entry(key.clone()).or_insert(entry);
        return Ok(Next::After(RETRY_PAUSE));
    }
    // An update creates an Event that is missing.
    if let Some(event) = translate(tenant, key, event)
        && let Err(error) = tenant.cluster.api.update(EVENT.resource(), &event).await
    {
        tracing::debug!(tenant = %tenant.profile, %key, %error, "can't copy an event");
    }
    Ok(Next::Rest)
}

/// A scheduler may have spoken before the syncer has read the answer to its own create, and won't for minutes again.
fn is_ahead_of_its_subject(tenant: &Context, key: &Key, event: &Value) -> bool {
    let subject = &event["involvedObject"];
    let original = Key::new(key.namespace(), subject["name"].text());
    let is_being_copied = |kind| {
        tenant.cluster.cached(kind, &original).is_some_and(|it| !it.deleting)
            && tenant.copy_of(kind, &original).is_none()
    };
    kind_of(tenant, subject).is_some_and(is_being_copied)
        && seconds_since(&event["metadata"]["creationTimestamp"]).is_some_and(|age| age < PATIENCE_SECONDS)
}

fn translate(tenant: &Context, key: &Key, mut event: Value) -> Option<Value> {
    let mut subject = event.unset("involvedObject");
    let kind = kind_of(tenant, &subject)?;
    let copy_key = Key::new(&tenant.profile.super_namespace(key.namespace()), subject["name"].text());
    let name = tenant.super_cluster.cached(kind, &copy_key)?.original_name(kind)?.to_owned();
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
    let mut message = tenant.profile.in_tenant_names(event["message"].text(), key.namespace()).replace(&*copy.uid, uid);
    if copy.origin_name.is_some() {
        message = message.replace(copy.key.name(), &name);
    }
    event.set("message", message);
    event.set("involvedObject", subject);
    event.set("metadata", json!({"namespace": key.namespace(), "name": key.name()}));
    event.unset("related");
    Some(event)
}
