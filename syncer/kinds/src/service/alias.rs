//! The copy of an ExternalName Service, by which `kata-routes trace` knows it. The tenant's DNS does the real work.
//!
//! It has no address, port or selector: one of the same type could lead an ingress controller anywhere.

use serde_json::{Value, json};
use syncer_cache::Entry;
use syncer_engine::{Next, Outcome, Pair};
use syncer_translate::json::Json;
use vc_tenancy::{SYNCER, keys};

use super::reservation;
use super::sorts::is_alias;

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
