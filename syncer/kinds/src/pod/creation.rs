//! What must be in the super cluster before a pod is created there.

use http::Method;
use serde_json::Value;
use syncer_cache::{Entry, Side};
use syncer_engine::{Context, Pair, Problem, note_own_write};
use syncer_translate::json::Json;
use syncer_translate::pod::{Surroundings, account_of, copy, networking, references};
use syncer_translate::{Key, devices, refuse};
use vc_tenancy::SYNCER;

use super::{env_from, review};
use crate::catalog::{
    CLAIM, DNS_SERVICE, NAMESPACE, POD, RESOURCE_CLAIM, RUNTIME_CLASS, SERVICE, SERVICE_ACCOUNT, kind_of,
};
use crate::prerequisites::bring_down;
use crate::{network, tokens};

pub async fn create(pair: &Pair<'_>, original: &Entry, pod: &Value) -> Result<(), Problem> {
    let (tenant, spec, namespace) = (pair.tenant, &pod["spec"], pair.key.namespace());
    review::check(tenant, pod)?;
    tenant.prepared_namespace(namespace)?;
    let dns_addresses = if networking::uses_cluster_dns(spec) { dns_addresses(tenant)? } else { Vec::new() };
    let forced_class = Key::global(&tenant.profile.policy.forced_runtime_class);
    match tenant.super_cluster.cached(RUNTIME_CLASS, &forced_class) {
        Some(class) => pair.charge(original, &with_overhead(pod, &class.value()))?,
        None => pair.charge(original, pod)?,
    }

    bring_down(tenant, SERVICE_ACCOUNT, &Key::new(namespace, account_of(spec))).await?;
    for (referent, name) in references::of(spec) {
        bring_down(tenant, kind_of(referent), &Key::new(namespace, &name)).await?;
    }
    for volume in spec["volumes"].items().iter().filter(|volume| !volume["ephemeral"].is_null()) {
        let key = Key::new(namespace, &references::ephemeral_claim(pair.key.name(), volume));
        let is_own = |claim: &Entry| !claim.value()["metadata"]["ownerReferences"].find("uid", &original.uid).is_null();
        if !tenant.cluster.cached(CLAIM, &key).is_some_and(|claim| is_own(&claim)) {
            return Err(Problem::Waiting(format!("the claim {} of an ephemeral volume", key.name())));
        }
        bring_down(tenant, CLAIM, &key).await?;
    }
    let device_claims =
        devices::claims_of(pod).map_err(|name| Problem::Waiting(format!("a ResourceClaim to be made for {name}")))?;
    for claim in &device_claims {
        bring_down(tenant, RESOURCE_CLAIM, &Key::new(namespace, claim["resourceClaimName"].text())).await?;
    }

    let super_namespace = tenant.copy_of(NAMESPACE, &Key::global(namespace)).ok_or(Problem::Stale)?;
    let surroundings = Surroundings {
        profile: &tenant.profile,
        settings: &tenant.platform.settings,
        target: &pair.target,
        namespace_uid: &super_namespace.uid,
        dns_addresses,
        priority_class: review::priority_class(tenant, spec),
        isolation_labels: network::isolation_labels(tenant, namespace, pod),
        is_guest: is_guest(tenant, spec),
        is_in_pool: review::is_in_pool(tenant, spec),
    };
    let mut desired = copy(&surroundings, pod);
    desired.at("spec").set_or_omit("resourceClaims", device_claims);
    env_from::let_override(tenant, pod, &mut desired).await?;
    check_confinement(pair, &desired).await?;
    note_own_write(Side::Super, &*pair.create(&desired).await?);
    tokens::ensure(tenant, original, pod).await?;
    pair.pass_on_warnings(pod).await;
    Ok(())
}

/// An older apiserver drops the fields that it does not have, and the pod would run without what they hold it to.
async fn check_confinement(pair: &Pair<'_>, desired: &Value) -> Result<(), Problem> {
    let asked = confining_fields(&desired["spec"]);
    if asked.is_empty() {
        return Ok(());
    }
    pair.tenant.check_budget()?;
    let answer = match pair.tenant.super_cluster.api.dry_run(POD.resource(), Method::POST, desired, SYNCER).await {
        Err(error) if error.is_already_exists() => return Ok(()),
        answer => answer?,
    };
    let kept = confining_fields(&answer["spec"]);
    match asked.iter().find(|field| !kept.contains(field)) {
        Some(field) => refuse!("the shared cluster's Kubernetes does not support spec.{field}"),
        None => Ok(()),
    }
}

fn confining_fields(spec: &Value) -> Vec<&'static str> {
    let fields = [
        ("hostUsers", spec["hostUsers"] == false),
        ("resources", spec["resources"].as_object().is_some_and(|resources| !resources.is_empty())),
        ("securityContext.supplementalGroupsPolicy", spec["securityContext"]["supplementalGroupsPolicy"] == "Strict"),
    ];
    fields.into_iter().filter_map(|(field, is_set)| is_set.then_some(field)).collect()
}

/// Whether the pod will run under Kata, with or without kata-routes.
fn is_guest(tenant: &Context, spec: &Value) -> bool {
    let forced = tenant.profile.policy.forced_runtime_class.as_str();
    let name = if forced.is_empty() { spec["runtimeClassName"].text() } else { forced };
    let class = tenant.super_cluster.cached(RUNTIME_CLASS, &Key::global(name));
    class.is_some_and(|class| class.value()["handler"].text().starts_with("kata"))
        || tenant.platform.settings.gated_runtime_classes.iter().any(|class| class == name)
}

/// The pod as the super cluster will size it under a RuntimeClass that the tenant's apiserver did not apply.
fn with_overhead(pod: &Value, class: &Value) -> Value {
    let mut pod = pod.clone();
    pod.at("spec").set("overhead", class["overhead"]["podFixed"].clone());
    pod
}

fn dns_addresses(tenant: &Context) -> Result<Vec<Value>, Problem> {
    let Some(service) = tenant.cluster.cached(SERVICE, &DNS_SERVICE) else {
        let is_coming = tenant.profile.installs_dns;
        return if is_coming {
            Err(Problem::Waiting("the Service kube-system/kube-dns".into()))
        } else {
            Ok(Vec::new())
        };
    };
    Ok(service.value()["spec"]["clusterIPs"]
        .items()
        .iter()
        .filter(|address| *address != "None")
        .take(1)
        .cloned()
        .collect())
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use syncer_translate::policy;

    use super::*;

    #[test]
    fn a_forced_runtime_class_counts_with_its_overhead() {
        let pod = json!({"spec": {"containers": [{"resources": {"requests": {"cpu": "1m"}}}]}});
        let sized = with_overhead(&pod, &json!({"overhead": {"podFixed": {"cpu": "250m"}}}));
        assert_eq!(policy::pod::usage(&sized["spec"]).amounts()["cpu"], "251m");
    }
}
