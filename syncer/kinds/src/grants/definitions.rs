//! Granted CRDs come up. None is ever deleted from a tenant, since its objects would go with it.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use http::Method;
use serde_json::{Value, json};
use syncer_cache::api::{ApiError, field, found};
use syncer_cache::{Change, Entry, Part, Side};
use syncer_engine::{Context, Handler, Interest, Next, Outcome, Platform, Problem, Urgency, mirrored_metadata};
use syncer_translate::custom::definition::{self, synced_version};
use syncer_translate::json::{Json, fingerprint};
use syncer_translate::{Key, refuse};
use vc_tenancy::names::is_dns_subdomain;
use vc_tenancy::{COPY_FINALIZER, keys};

use super::findings;
use crate::offers::{self, DEFINITION, RELEASED, Role};

/// The objects of one kind that are worked on in one go.
const MAX_OBJECTS: usize = 50_000;
/// An apiserver takes a moment to store in a CRD's new version.
const STORAGE_SWITCH: Duration = Duration::from_millis(1500);

type Client = Box<dyn Fn(&str, &str) -> Value + Send + Sync>;

#[derive(Default)]
struct ConversionClient(OnceLock<Client>);

/// `client` takes a tenant's UID and a CRD's name, and gives the `clientConfig` that leads to the syncer.
pub fn set_conversion_client(platform: &Platform, client: Client) {
    platform.state::<ConversionClient>().0.get_or_init(|| client);
}

pub fn handler() -> Handler {
    Handler {
        interests: [Side::Tenant, Side::Super].map(|side| Interest::InTenant(side, DEFINITION, on_change)).into(),
        urgency: Urgency::Urgent,
        sources: |tenant, _| tenant.profile.grants.crds.keys().map(|crd| Key::global(crd)).collect(),
        audience: |platform, change| {
            let has_it = |tenant: &Arc<Context>| {
                change.states().any(|it| tenant.profile.grants.crds.contains_key(it.key.name()))
            };
            Some(platform.tenants().into_iter().filter(has_it).map(|tenant| tenant.profile.uid.clone()).collect())
        },
        ..Handler::up(DEFINITION, |tenant, _, key| Box::pin(reconcile(tenant, key)))
    }
}

fn on_change(tenant: &Context, crd: &Key, change: &Change) {
    if change.side == Side::Tenant && change.changed_tags().next().is_none() {
        return;
    }
    tenant.note_kinds_changed();
    // What is to come up had no place until now.
    if let Some(handler) =
        offers::named(&tenant.platform, crd.name()).and_then(|it| tenant.platform.registry.get(it.kind))
    {
        (handler.sources)(tenant, handler.kind).into_iter().for_each(|key| tenant.enqueue(handler.kind, key));
    }
}

async fn reconcile(tenant: &Context, key: &Key) -> Outcome {
    let offer =
        offers::named(&tenant.platform, key.name()).filter(|_| tenant.profile.grants.crds.contains_key(key.name()));
    let (Some(offer), Some(source)) = (offer, tenant.super_cluster.cached(DEFINITION, key)) else {
        findings::note(tenant, DEFINITION, key, &Ok(Next::Rest));
        return release(tenant, key).await;
    };
    let outcome = install(tenant, &source).await;
    if findings::note(tenant, DEFINITION, key, &outcome) && offer.role == Role::Route {
        tenant.enqueue_copies(offer.kind);
    }
    outcome
}

async fn install(tenant: &Context, source: &Entry) -> Outcome {
    let (key, client) = (&source.key, tenant.platform.state::<ConversionClient>());
    let trimmed = source.value();
    let conversion = definition::conversion(&trimmed, || {
        client.0.get().map_or(Value::Null, |it| it(&tenant.profile.uid, key.name()))
    });
    let wanted = fingerprint(&(&source.uid, &trimmed["digest"], &conversion));
    if let Some(image) = offers::image_of(tenant, key.name()) {
        let present = image.value();
        if !image.deleting
            && definition::has_older_objects(&present)
            && present["metadata"]["annotations"][RELEASED].is_null()
        {
            let migrated = migrate(tenant, &image).await;
            // The source's next state may be what mends a conversion that fails.
            if migrated.is_ok() || present["digest"] == trimmed["digest"] && present["spec"]["conversion"] == conversion
            {
                return migrated.map(|()| Next::Rest);
            }
        }
        let is_same = image.is_copy_of(source)
            && (&present["digest"], &present["spec"]["conversion"]) == (&trimmed["digest"], &conversion)
            && present["metadata"]["annotations"][RELEASED].is_null();
        if is_same || image.deleting || image.results_from(Part::Main, wanted) {
            return check_names(&present);
        }
    }

    let present = tenant.cluster.api.get(DEFINITION.resource(), key).await?;
    if present.as_ref().is_some_and(|it| !is_image(&it["metadata"])) {
        refuse!("the tenant has a CRD {key} of its own, which is left alone; its objects stay in the tenant");
    }
    let whole = tenant.super_cluster.api.get(DEFINITION.resource(), key).await?.ok_or(Problem::Stale)?;
    let desired = definition::image(&whole, mirrored_metadata(source), conversion);
    let written = match present {
        None => tenant.cluster.create(DEFINITION, &desired).await?,
        Some(present) => update(tenant, present, &desired).await?,
    };
    // An older apiserver drops what it does not know.
    written.note_written(Part::Main, wanted);
    Ok(Next::Rest)
}

fn is_image(metadata: &Value) -> bool {
    metadata["labels"][keys::MIRROR] == "true" && metadata["annotations"][keys::NAME] == metadata["name"]
}

fn check_names(image: &Value) -> Outcome {
    let accepted = image["status"]["conditions"].find("type", "NamesAccepted");
    if accepted["status"] == "False" {
        refuse!("another CRD of the tenant's is in the way: {}", accepted["message"].text());
    }
    Ok(Next::Rest)
}

async fn update(tenant: &Context, mut image: Value, desired: &Value) -> Result<Arc<Entry>, Problem> {
    let (outgoing, earlier_conversion) =
        (definition::outgoing_versions(&image, desired), image["spec"]["conversion"].clone());
    let annotations = image.at("metadata").at("annotations");
    annotations.unset(RELEASED);
    desired["metadata"]["annotations"].strings().into_iter().for_each(|(key, value)| annotations.set(&key, value));
    image.copy_from(desired, &["spec"]);
    if outgoing.is_empty() {
        return Ok(tenant.cluster.update(DEFINITION, Part::Main, &image).await?);
    }

    // A version stays until its objects have been migrated, and so does the need to convert them.
    image.at("spec").list("versions").extend(outgoing);
    if earlier_conversion["strategy"] == "Webhook" {
        image.at("spec").set("conversion", earlier_conversion);
    }
    tenant.cluster.update(DEFINITION, Part::Main, &image).await?;
    Err(Problem::Waiting("its objects to be stored in the present version".into()))
}

/// Has every object stored in the present version, while the super cluster's webhook still knows the older ones.
async fn migrate(tenant: &Context, image: &Entry) -> Result<(), Problem> {
    let crd = image.value();
    tokio::time::sleep(STORAGE_SWITCH).await;
    for_each_object(tenant, &crd, |_| Some((Method::PATCH, json!([])))).await?;
    let stored = ("/status/storedVersions", json!([definition::storage_version(&crd)]));
    Ok(tenant.cluster.patch(DEFINITION, Part::Status, image, stored).await.map(drop)?)
}

/// Leaves the CRD and its objects to the tenant, so that no deletion waits for a syncer that no longer looks.
async fn release(tenant: &Context, key: &Key) -> Outcome {
    let Some(image) = offers::image_of(tenant, key.name()) else { return Ok(Next::Rest) };
    let crd = image.value();
    if !crd["metadata"]["annotations"][RELEASED].is_null() {
        return Ok(Next::Rest);
    }
    let holds_data = Role::of(key.name()).holds_data();
    let release = |metadata: &Value| {
        if !holds_data {
            let options =
                json!({"apiVersion": "v1", "kind": "DeleteOptions", "preconditions": {"uid": metadata["uid"]}});
            return is_image(metadata).then_some((Method::DELETE, options));
        }
        let path = format!(
            "/metadata/finalizers/{}",
            metadata["finalizers"].items().iter().position(|it| it == COPY_FINALIZER)?
        );
        Some((
            Method::PATCH,
            json!([{"op": "test", "path": path, "value": COPY_FINALIZER}, {"op": "remove", "path": path}]),
        ))
    };
    for_each_object(tenant, &crd, release).await?;
    let pointer = format!("/metadata/annotations/{}", RELEASED.replace('/', "~1"));
    tenant.cluster.patch(DEFINITION, Part::Main, &image, (&pointer, "true".into())).await?;
    Ok(Next::Rest)
}

/// Calls `write` for each object of a tenant's CRD, and sends what it returns to that object.
///
/// A tenant can make up such CRDs, and kinds are never forgotten. So this goes by paths, and makes no kind.
async fn for_each_object(
    tenant: &Context,
    crd: &Value,
    write: impl Fn(&Value) -> Option<(Method, Value)>,
) -> Result<(), Problem> {
    let (api, spec) = (&tenant.cluster.api, &crd["spec"]);
    let Some(version) = synced_version(crd) else { return Ok(()) };
    let parts = [&spec["group"], &version["name"], &spec["names"]["plural"]].map(Json::text);
    if !parts.into_iter().all(is_dns_subdomain) {
        refuse!("the CRD {} has a name that is not valid", crd["metadata"]["name"]);
    }
    let (root, plural, mut writes) = (format!("/apis/{}/{}", parts[0], parts[1]), parts[2], Vec::new());
    let everywhere = format!("{root}/{plural}");
    let listed = api.list_at(DEFINITION.resource(), &everywhere, "", |fields| {
        let metadata: Value = field(&fields, "metadata").unwrap_or_default();
        let path = match (metadata["namespace"].text(), metadata["name"].text()) {
            (_, name) if !is_dns_subdomain(name) => return Ok(()),
            (namespace, name) if is_dns_subdomain(namespace) => {
                format!("{root}/namespaces/{namespace}/{plural}/{name}")
            }
            (_, name) => format!("{everywhere}/{name}"),
        };
        writes.extend(write(&metadata).map(|write| (path, write)));
        if writes.len() <= MAX_OBJECTS { Ok(()) } else { Err(ApiError::TooLarge) }
    });
    listed.await?;
    for (path, (method, body)) in writes {
        found(api.write(DEFINITION.resource(), method, &path, &body).await)?;
    }
    Ok(())
}
