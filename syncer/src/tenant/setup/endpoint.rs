//! Registers the syncer with a tenant's apiserver, as its admission webhook and its metrics API.

use std::time::Duration;

use anyhow::ensure;
use http::Method;
use serde_json::{Value, json};
use syncer_cache::api::{Deletion, Resource};
use syncer_engine::Context;
use syncer_kinds::catalog::{CONFIG_MAP, SERVICE};
use syncer_kinds::grants;
use syncer_kinds::service::TRIAL;
use syncer_translate::Key;
use syncer_translate::json::Json;
use tokio::time::Instant;
use vc_tenancy::{SYNCER, keys};

use super::objects::{is_ours, object, put, replace};
use crate::tenant::admission::PROBE;
use crate::tenant::identity::{Endpoint, Identity, service_name};
use crate::tenant::resource_metrics::METRICS_GROUP;

const ADMISSION: &str = "admissionregistration.k8s.io/v1";
const MUTATING: Resource = Resource::new(ADMISSION, "MutatingWebhookConfiguration", "mutatingwebhookconfigurations");
const VALIDATING: Resource =
    Resource::new(ADMISSION, "ValidatingWebhookConfiguration", "validatingwebhookconfigurations");
const API_SERVICES: Resource = Resource::new("apiregistration.k8s.io/v1", "APIService", "apiservices");
const NAMESPACE: &str = "kube-system";
const PROBE_INTERVAL: Duration = Duration::from_millis(100);
const PROBE_DEADLINE: Duration = Duration::from_secs(5);

pub async fn ensure(tenant: &Context, identity: &Identity) -> anyhow::Result<()> {
    let name = service_name(&tenant.profile.uid);
    let authentication = Key::new(NAMESPACE, "extension-apiserver-authentication");
    let authentication = tenant.cluster.api.get(CONFIG_MAP.resource(), &authentication).await?.unwrap_or_default();
    let can_serve_metrics = tenant.state::<Endpoint>().trust(identity, &authentication["data"])?;

    // These come first: after a restore they may be another tenant's, and refuse every Service.
    let client = identity.client(&tenant.profile.uid, &identity.webhook_path(&tenant.profile.uid));
    let own_name = Key::global(SYNCER);
    let mut mutating = vec![service_webhook(&client, &name)];
    mutating.extend(grants_webhook(&client, &grants::reviewed_kinds(tenant)));
    put(tenant, &MUTATING, &own_name, json!({"webhooks": mutating})).await?;
    put(tenant, &VALIDATING, &own_name, json!({"webhooks": policy_webhooks(&client)})).await?;

    // A Service makes the apiserver ask for this tenant by name, and needs no DNS if it names an address.
    let service = json!({"spec": {"type": "ExternalName", "externalName": identity.address}});
    put(tenant, SERVICE.resource(), &Key::new(NAMESPACE, &name), service).await?;
    for other in tenant.cluster.starting_with(SERVICE, &Key::new(NAMESPACE, &service_name(""))) {
        if other.key.name() != name && is_ours(&other.value()) {
            tenant.cluster.delete(SERVICE, &other, Deletion::default()).await?;
        }
    }

    let metrics = json!({"spec": {
        "group": METRICS_GROUP,
        "version": "v1beta1",
        "groupPriorityMinimum": 100,
        "versionPriority": 100,
        "caBundle": client["caBundle"],
        "service": {"namespace": NAMESPACE, "name": name},
    }});
    let key = Key::global(&format!("v1beta1.{METRICS_GROUP}"));
    let existing = tenant.cluster.api.get(&API_SERVICES, &key).await?;
    // A tenant may run a metrics-server of its own.
    let is_free =
        existing.as_ref().is_none_or(|it| is_ours(it) && it["spec"]["service"]["name"].text().starts_with(SYNCER));
    if can_serve_metrics && is_free {
        replace(tenant, &API_SERVICES, existing, object(&API_SERVICES, &key, metrics)).await?;
    }
    Ok(())
}

fn webhook(name: &str, client: &Value, rules: &[(&str, &[&str], &[&str])], condition: &str) -> Value {
    let rule = |(group, resources, operations): &(&str, &[&str], &[&str])| json!({"apiGroups": [group], "apiVersions": ["v1"], "resources": resources, "operations": operations});
    json!({
        "name": format!("{name}.tenancy.x-k8s.io"),
        "admissionReviewVersions": ["v1"],
        "clientConfig": client,
        "rules": rules.iter().map(rule).collect::<Value>(),
        "matchConditions": [{"name": "concerns-the-syncer", "expression": condition}],
        "sideEffects": "NoneOnDryRun",
        "failurePolicy": "Ignore",
        "timeoutSeconds": 5,
    })
}

const WRITES: &[&str] = &["CREATE", "UPDATE"];
/// The annotations of an Ingress or a load balancer can ask for a protection that it would not get.
const SPEC_CHANGES: &str = "(request.operation == 'CREATE' || object.spec != oldObject.spec \
    || ((request.kind.kind == 'Ingress' || (request.kind.kind == 'Service' && object.spec.type == 'LoadBalancer')) \
    && has(object.metadata.annotations) \
    && (!has(oldObject.metadata.annotations) || object.metadata.annotations != oldObject.metadata.annotations)))";

fn service_webhook(client: &Value, own_service: &str) -> Value {
    let is_named = |namespace: &str, name: &str| {
        format!("(request.namespace == '{namespace}' && has(object.metadata.name) && object.metadata.name == '{name}')")
    };
    let is_trial =
        format!("(request.dryRun && has(request.options.fieldManager) && request.options.fieldManager == '{TRIAL}')");
    let exceptions = [is_named("default", "kubernetes"), is_named(NAMESPACE, own_service), is_trial];
    let condition = format!("{SPEC_CHANGES} && !{}", exceptions.join(" && !"));
    let mut webhook = webhook("services", client, &[("", &["services"], WRITES)], &condition);
    // Without it, a Service would get an address that leads nowhere, or to another tenant.
    webhook.set("failurePolicy", "Fail");
    webhook.set("reinvocationPolicy", "IfNeeded");
    webhook.set("timeoutSeconds", 30);
    webhook
}

/// It changes an object only by adding the syncer's finalizer.
fn grants_webhook(client: &Value, kinds: &[Resource]) -> Option<Value> {
    let rule = |kind: &Resource| {
        let version = kind.api_version.rsplit('/').next();
        json!({"apiGroups": [kind.group()], "apiVersions": [version], "resources": [kind.plural], "operations": WRITES})
    };
    let mut webhook = webhook("grants", client, &[], "!has(object.metadata.deletionTimestamp)");
    webhook.set("rules", kinds.iter().map(rule).collect::<Value>());
    webhook.set("reinvocationPolicy", "IfNeeded");
    // The super cluster's own webhooks are asked within this time.
    webhook.set("timeoutSeconds", 15);
    (!kinds.is_empty()).then_some(webhook)
}

fn policy_webhooks(client: &Value) -> Vec<Value> {
    let specs: [(&str, &[&str], &[&str]); 5] = [
        ("", &["persistentvolumes"], &["UPDATE"]),
        ("", &["pods", "pods/ephemeralcontainers", "pods/resize", "persistentvolumeclaims"], WRITES),
        ("apps", &["daemonsets", "deployments", "statefulsets"], WRITES),
        ("batch", &["cronjobs", "jobs"], WRITES),
        ("networking.k8s.io", &["ingresses", "networkpolicies"], WRITES),
    ];
    let others: [(&str, &[&str], &[&str]); 3] = [
        ("", &["namespaces"], &["CREATE"]),
        ("", &["configmaps", "endpoints"], WRITES),
        ("discovery.k8s.io", &["endpointslices"], WRITES),
    ];
    let controllers = [
        "endpoint-controller",
        "endpointslice-controller",
        "endpointslicemirroring-controller",
        "root-ca-cert-publisher",
    ];
    let mut users = controllers.map(|name| format!("system:serviceaccount:kube-system:{name}")).to_vec();
    users.extend(["system:apiserver", "system:kube-controller-manager"].map(String::from));
    let is_by_hand = format!("!(request.userInfo.username in {})", json!(users));
    vec![
        webhook("policy", client, &specs, SPEC_CHANGES),
        webhook("objects.policy", client, &others, &is_by_hand),
        webhook("accounts.policy", client, &[("", &["serviceaccounts"], WRITES)], "has(object.metadata.annotations)"),
        node_webhook(client),
    ]
}

/// A controller-manager takes a node for dead when its Lease goes stale, and evicts its pods, but only if it can write
/// that down. This refuses, above all while no syncer answers. The syncer's own writes have a new heartbeat.
fn node_webhook(client: &Value) -> Value {
    let ready = |object: &str, name: &str, test: &str| {
        let is_it = format!("{name}.type == 'Ready' && has({name}.lastHeartbeatTime) && {test}");
        format!("has({object}.status.conditions) && {object}.status.conditions.exists({name}, {is_it})")
    };
    let was_known =
        ready("oldObject", "old", "old.status != 'Unknown' && old.lastHeartbeatTime == new.lastHeartbeatTime");
    let condition = ready("object", "new", &format!("new.status == 'Unknown' && {was_known}"));
    let mut webhook = webhook("nodes", client, &[("", &["nodes/status"], &["UPDATE"])], &condition);
    webhook.set("objectSelector", json!({"matchLabels": {keys::VIRTUAL_NODE: "true"}}));
    webhook.set("failurePolicy", "Fail");
    webhook
}

/// Waits until the apiserver has taken up the webhook, which a dry run shows.
pub async fn await_webhook(tenant: &Context) -> anyhow::Result<()> {
    let spec = json!({"type": "ExternalName", "externalName": "probe.invalid"});
    let probe = json!({"metadata": {"namespace": NAMESPACE, "name": PROBE}, "spec": spec});
    let deadline = Instant::now() + PROBE_DEADLINE;
    loop {
        let attempt = async {
            let answer = tenant.cluster.api.dry_run(SERVICE.resource(), Method::POST, &probe, SYNCER).await?;
            ensure!(answer["metadata"]["labels"][PROBE] == "true", "it has not called it");
            Ok(())
        };
        match attempt.await {
            Err(_) if Instant::now() < deadline => tokio::time::sleep(PROBE_INTERVAL).await,
            result => return result,
        }
    }
}
