//! The copy of an ExternalName Service, by which `kata-routes trace` knows it. The tenant's DNS does the real work.
//!
//! It has no address, port or selector: one of the same type could lead an ingress controller anywhere.

use serde_json::{Value, json};
use vc_tenancy::{SYNCER, keys};

use super::reservation;
use crate::cache::Entry;
use crate::engine::{Next, Outcome, Pair};
use crate::json::{Json, is_set};

/// The shape counts too, since an original with the annotation alone must not escape the quota.
pub fn is_alias(service: &Value) -> bool {
    let spec = &service["spec"];
    service["metadata"]["annotations"][keys::EXTERNAL_NAME].is_string()
        && spec["clusterIP"] == "None"
        && !is_set(&spec["ports"])
        && spec["selector"].is_null()
}

pub async fn reconcile(pair: &Pair<'_>, original: &Entry, service: &Value) -> Outcome {
    let is_own = service["metadata"]["labels"][keys::MANAGED_BY] == SYNCER;
    if is_own || pair.copy.as_ref().is_some_and(|copy| !is_alias(&copy.value())) {
        // The end of what is there brings the Service back here.
        pair.withdraw().await?;
        return reservation::expire(pair).await;
    }
    pair.charge(original, service)?;
    let mut desired = pair.blank_copy(service);
    desired.at("metadata").at("annotations").set(keys::EXTERNAL_NAME, service["spec"]["externalName"].text());
    desired.set("spec", json!({"clusterIP": "None"}));
    pair.apply(&desired, &[]).await?;
    Ok(Next::Rest)
}
