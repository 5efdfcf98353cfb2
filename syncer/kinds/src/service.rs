//! Services go down with the addresses and ports that the webhook reserved for them. Load-balancer status goes up.

mod alias;
pub mod api_server;
mod leftovers;
mod reservation;
mod sorts;

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use syncer_cache::Entry;
use syncer_cache::api::Deletion;
use syncer_engine::{Context, Handler, Next, Outcome, Pair, Problem, take_transparent_metadata};
use syncer_translate::json::{Json, is_set};
use syncer_translate::policy::Policy;
use syncer_translate::{Key, Refusal, refuse, withheld};
use vc_tenancy::keys;

pub use self::reservation::{TRIAL, reserve};
use self::sorts::{is_alias, is_load_balancer, is_only_a_name, usage, whole_spec};
use crate::catalog::{API_SERVER_SERVICE, SERVICE};
use crate::sources;

/// A controller of the super cluster may have been writing endpoints while they were deleted.
const SECOND_LOOK: Duration = Duration::from_secs(2);

pub fn handler() -> Handler {
    Handler {
        check,
        check_edit: Some(check_edit),
        warnings: |tenant, service| withheld::warnings(&tenant.profile.filter, &service["metadata"]),
        usage,
        adopts: |existing, object| existing.origin.is_none() && reservation::age(object).is_some(),
        ..Handler::down(SERVICE, |tenant, _, key| Box::pin(reconcile(tenant, key)))
    }
}

fn check(tenant: &Context, service: &Value) -> Result<(), Refusal> {
    check_spec(&tenant.profile.policy, &service["spec"])?;
    let is_published = |copy: Arc<Entry>| {
        let copied = copy.value();
        let is_open = |port: &Value| copied["spec"]["ports"].items().iter().any(|it| it["port"] == port["port"]);
        copy.origin.is_some() && is_load_balancer(&copied) && service["spec"]["ports"].items().iter().all(is_open)
    };
    if is_load_balancer(service) && !tenant.copy_of(SERVICE, &Key::of(service)).is_some_and(is_published) {
        withheld::check_exposure(&tenant.profile.filter, &Value::Null, &service["metadata"])?;
    }
    Ok(())
}

fn check_edit(tenant: &Context, old: &Value, service: &Value) -> Result<(), Refusal> {
    if old["spec"] != service["spec"] {
        check(tenant, service)?;
    }
    if is_load_balancer(service) {
        withheld::check_exposure(&tenant.profile.filter, &old["metadata"], &service["metadata"])?;
    }
    Ok(())
}

fn check_spec(policy: &Policy, spec: &Value) -> Result<(), Refusal> {
    match spec["type"].text() {
        _ if is_set(&spec["externalIPs"]) => refuse!("externalIPs are not allowed"),
        _ if is_set(&spec["loadBalancerIP"]) => refuse!("a loadBalancerIP is not allowed: the address is assigned"),
        "NodePort" if !policy.node_ports => refuse!("Services of type NodePort have not been granted to this cluster"),
        "LoadBalancer" if !policy.load_balancers => {
            refuse!("Services of type LoadBalancer have not been granted to this cluster")
        }
        _ => Ok(()),
    }
}

fn spec_down(tenant: &Context, service: &Value) -> Value {
    let mut spec = whole_spec(service);
    let selector = spec["selector"].strings().into_iter();
    let selector = selector.map(|(key, value)| (tenant.profile.filter.pod_label(&key).into_owned(), value.into()));
    spec.set_or_omit("selector", Value::Object(selector.collect()));
    spec
}

async fn reconcile(tenant: &Context, key: &Key) -> Outcome {
    // That Service has the address of one in the root namespace, and needs no copy.
    if *key == *API_SERVER_SERVICE {
        return Ok(api_server::keep_placed(tenant).await.map(|()| Next::Rest)?);
    }
    let locks = tenant.state::<reservation::Locks>();
    let _alone = locks.lock(key).await;
    let pair = Pair::load(tenant, SERVICE, key)?;
    let Some(original) = pair.current_original(Deletion::default()).await? else {
        return reservation::expire(&pair).await;
    };
    let service = original.value();
    // An image has the address of its source.
    if sources::provenance(&service).is_some() {
        return pair.withdraw().await.map(|()| Next::Rest);
    }
    if is_only_a_name(&service) {
        return alias::reconcile(&pair, &original, &service).await;
    }
    check(tenant, &service)?;
    pair.charge(&original, &service)?;

    let address = &service["spec"]["clusterIP"];
    if let Some(copy) = &pair.copy {
        let existing = copy.value();
        if let Some(remaining) = reservation::awaits_update(&existing, &original) {
            return Ok(Next::After(remaining));
        }
        if (existing["spec"]["clusterIP"] != *address || is_alias(&existing)) && !copy.deleting {
            pair.confirm_original().await?;
            tenant.super_cluster.delete(SERVICE, copy, Deletion::if_unchanged(copy.version)).await?;
            return Err(Problem::Stale);
        }
    }
    let mut desired = pair.blank_copy(&service);
    desired.set("spec", spec_down(tenant, &service));
    for annotation in [keys::CLUSTER_IP, "transparency.tenancy.x-k8s.io/clusterIP"] {
        desired.at("metadata").at("annotations").set(annotation, address.clone());
    }
    let mut copy = pair.apply(&desired, &["spec"]).await?.value();
    // It would only repeat spec.clusterIP.
    copy.at("metadata").at("annotations").unset("transparency.tenancy.x-k8s.io/clusterIP");
    if !take_transparent_metadata(&pair, &service, &copy).await? {
        let mut status = service["status"].clone();
        status.copy_from(&copy["status"], &["loadBalancer"]);
        tenant.cluster.set_status(SERVICE, &original, &service, status).await?;
    }
    pair.pass_on_warnings(&service).await;
    let had_selector = desired["spec"]["selector"].is_null() && leftovers::delete(tenant, &pair.target).await?;
    Ok(if had_selector { Next::After(SECOND_LOOK) } else { Next::Rest })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use syncer_translate::policy::quota::Usage;

    use super::*;
    use syncer_translate::testing::profile;

    #[test]
    fn the_annotation_of_an_alias_frees_no_real_service_from_the_quota() {
        let counts = |spec: Value| {
            usage(&json!({"metadata": {"annotations": {keys::EXTERNAL_NAME: "a.example"}}, "spec": spec}))
                != Usage::default()
        };
        assert!(!counts(json!({"clusterIP": "None"})) && !counts(json!({"type": "ExternalName"})));
        assert!(
            counts(json!({"clusterIP": "10.96.0.9"})) && counts(json!({"clusterIP": "None", "selector": {"a": "b"}}))
        );
    }

    #[test]
    fn ways_in_from_outside_take_a_grant() {
        let specs = [
            json!({"type": "NodePort"}),
            json!({"type": "LoadBalancer"}),
            json!({"externalIPs": ["192.0.2.1"]}),
            json!({}),
        ];
        let allowed = |policy| {
            let profile = profile(policy);
            specs.each_ref().map(|spec| check_spec(&profile.policy, spec).is_ok())
        };
        assert_eq!(allowed(json!({})), [false, false, false, true]);
        assert_eq!(allowed(json!({"nodePorts": true, "loadBalancers": true})), [true, true, false, true]);
    }
}
