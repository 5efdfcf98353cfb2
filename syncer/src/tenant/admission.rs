//! The admission webhook: reserves Services' addresses, and says at `kubectl apply` what the syncer would refuse.
//!
//! The tenant can put anything into a review. All that it can have done is what it could do by creating objects.

use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use http::StatusCode;
use hyper::body::{Body, Incoming};
use serde_json::{Value, json};
use syncer_cache::api::{ApiError, counting_writes};
use syncer_engine::{Context, Handler, Problem};
use syncer_kinds::catalog::{API_SERVER_SERVICE, SERVICE, VOLUME};
use syncer_kinds::{endpoints, grants, pod, service, sources};
use syncer_translate::json::{Json, fingerprint};
use syncer_translate::{Key, Refusal, refuse};
use vc_daemon::Backoff;
use vc_tenancy::names::is_dns_label;

use super::failure::Failure;
use super::identity::Endpoint;
use super::review;

/// A dry run of a Service with this name gets a label of this name, which shows that the webhook is being called.
pub const PROBE: &str = "vc-syncer-probe";
/// An object, and its earlier version, of the most that an apiserver takes.
const MAX_REVIEW: usize = 7 << 20;
/// These are kept in memory while the super cluster is asked.
const MAX_SERVICE_REVIEW: usize = 2 << 20;
const MAX_WARNINGS: usize = 10;
/// A namespace that is deleted and made again takes some seconds to be back in the super cluster.
const PATIENCE: Duration = Duration::from_secs(25);
const RETRY: Backoff = Backoff::new(Duration::from_millis(30), Duration::from_millis(500));

pub async fn answer(tenant: &Context, body: Incoming) -> Result<Value, Failure> {
    let endpoint = tenant.state::<Endpoint>();
    let _turn = endpoint.room_for_review(body.size_hint().exact()).await;
    let (mut review, size) = review::read(body, MAX_REVIEW).await?;
    let mut request = review.unset("request");
    let mut object = request.unset("object");
    object.at("metadata").unset("managedFields");

    let handler = tenant.platform.registry.going_down(request["kind"]["group"].text(), request["kind"]["kind"].text());
    let is_granted = grants::reviewed_kinds(tenant)
        .iter()
        .any(|it| it.kind == request["kind"]["kind"] && it.group() == request["kind"]["group"]);
    let verdict = match &handler {
        Some(handler) if handler.kind.is_custom => grants::admit(tenant, &request, &object).await,
        None if is_granted => grants::admit(tenant, &request, &object).await,
        Some(handler) if handler.kind != SERVICE => check(tenant, handler, &request, &object).map(|()| None),
        Some(_) if size > MAX_SERVICE_REVIEW => Err(Problem::Refused("the Service is too large".into())),
        Some(handler) => admit_service(tenant, handler, &request, &object).await,
        None => check_other(tenant, &request, &object).map(|()| None).map_err(Problem::from),
    };
    let outcome = if verdict.is_ok() { "allowed" } else { "refused" };
    let mut warnings = match &handler {
        Some(handler) => (handler.warnings)(tenant, &object),
        None => pod::template_warnings(tenant, request["kind"]["kind"].text(), template(&request, &object)),
    };
    warnings.truncate(MAX_WARNINGS);
    let label = handler.map_or("other", |handler| handler.kind.resource().kind);
    tenant.platform.metrics.admissions.get_or_create(&[("kind", label), ("outcome", outcome)]).inc();

    let mut response = json!({"uid": request["uid"], "allowed": verdict.is_ok()});
    response.set_or_omit("warnings", warnings);
    match verdict {
        Ok(Some(changed)) => {
            response.set("patchType", "JSONPatch");
            response.set("patch", BASE64_STANDARD.encode(json!(json_patch::diff(&object, &changed)).to_string()));
        }
        Ok(None) => {}
        Err(problem) => response.set("status", status(tenant, request["namespace"].text(), &problem)),
    }
    Ok(json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}))
}

fn status(tenant: &Context, namespace: &str, problem: &Problem) -> Value {
    let message = tenant.profile.in_tenant_names(&problem.to_string(), namespace);
    match problem {
        // What the super cluster finds invalid, the tenant's apiserver would have too, in the same words.
        Problem::Api(ApiError::Refused { code: 422, status }) => {
            json!({"code": 422, "reason": "Invalid", "message": message, "details": status["details"]})
        }
        Problem::Refused(_) | Problem::Api(ApiError::Refused { code: 400 | 403, .. }) => {
            Failure(StatusCode::FORBIDDEN, message).status()
        }
        _ => Failure(StatusCode::SERVICE_UNAVAILABLE, message).status(),
    }
}

fn check(tenant: &Context, handler: &Handler, request: &Value, object: &Value) -> Result<(), Problem> {
    judge(tenant, handler, &request["oldObject"], object)?;
    let usage = (handler.usage)(object).with_bytes(object.to_string().len());
    // Room that is kept for an object without a name yet would never be found again.
    let key = Key::of(object);
    let keeps_no_room = request["dryRun"] == true || key.name().is_empty();
    Ok(tenant.ledger().hold(&(handler.kind, key), usage, Instant::now(), keeps_no_room)?)
}

fn judge(tenant: &Context, handler: &Handler, old: &Value, object: &Value) -> Result<(), Refusal> {
    match handler.check_edit.filter(|_| !old.is_null()) {
        Some(check_edit) => check_edit(tenant, old, object),
        None => (handler.check)(tenant, object),
    }
}

/// A workload's pod template, or null.
fn template<'a>(request: &Value, workload: &'a Value) -> &'a Value {
    match request["kind"]["kind"].text() {
        "CronJob" => &workload["spec"]["jobTemplate"]["spec"]["template"],
        _ => &workload["spec"]["template"],
    }
}

/// For the kinds that are not copied.
fn check_other(tenant: &Context, request: &Value, object: &Value) -> Result<(), Refusal> {
    match request["kind"]["kind"].text() {
        "PersistentVolume" => tenant.platform.registry.get(VOLUME).map_or(Ok(()), |it| (it.check)(tenant, object)),
        "Endpoints" => endpoints::check_edit(tenant, &request["oldObject"], object),
        // The webhook is called for nothing else about a node.
        "Node" => refuse!("only the shared cluster can tell that a node has stopped"),
        // What is no longer allowed can still be scaled down.
        _ if template(request, object) == template(request, &request["oldObject"]) => Ok(()),
        workload => pod::check_template(tenant, workload, template(request, object)),
    }
}

async fn admit_service(
    tenant: &Context,
    handler: &Handler,
    request: &Value,
    object: &Value,
) -> Result<Option<Value>, Problem> {
    let mut service = object.clone();
    service.at("metadata").set("namespace", request["namespace"].clone());
    // An image has the address of its source.
    if sources::provenance(&service).is_some() {
        return Ok(None);
    }
    if request["dryRun"] == true {
        check(tenant, handler, request, &service)?;
        service.at("metadata").at("labels").set(PROBE, "true");
        return Ok((object["metadata"]["name"] == PROBE).then_some(service));
    }
    judge(tenant, handler, &request["oldObject"], &service)?;
    let prefix = object["metadata"]["generateName"].text();
    if object["metadata"]["name"].text().is_empty() && !prefix.is_empty() {
        service.at("metadata").set("name", generated_name(prefix, fingerprint(&request["uid"])));
    }
    let key = Key::of(&service);
    // The tenant's apiserver has the better words for a name that is not valid.
    if !is_dns_label(key.name()) || !is_dns_label(key.namespace()) || key == *API_SERVER_SERVICE {
        return Ok(None);
    }

    let (deadline, mut backoff) = (Instant::now() + PATIENCE, RETRY);
    loop {
        let (reserved, written) = counting_writes(service::reserve(tenant, &mut service, &request["oldObject"])).await;
        tenant.spend(written.bytes_to_super);
        match reserved {
            Err(Problem::Stale | Problem::Waiting(_) | Problem::OverBudget) if Instant::now() < deadline => {
                backoff.wait().await
            }
            result => return result.map(|()| Some(service)),
        }
    }
}

/// In the form that an apiserver gives such names.
fn generated_name(prefix: &str, mut random: u64) -> String {
    const LETTERS: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";
    let mut name = prefix[..prefix.floor_char_boundary(58)].to_owned();
    for _ in 0..5 {
        name.push(LETTERS[(random % LETTERS.len() as u64) as usize].into());
        random /= LETTERS.len() as u64;
    }
    name
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use syncer_translate::testing::seeded;

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_generated_name_is_a_valid_one(prefix in "[a-z][a-z-]{0,80}", random in any::<u64>()) {
            let name = generated_name(&prefix, random);
            prop_assert!(is_dns_label(&name) && prefix.starts_with(&name[..name.len() - 5]));
        }
    }
}
