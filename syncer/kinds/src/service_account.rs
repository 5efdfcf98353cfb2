//! ServiceAccounts go down as bare names, which pods need. Their tokens come from the tenant.

use super::{Handler, Kind};
use crate::api::{Deletion, Key, Resource};
use crate::engine::{Next, Outcome, Pair};
use crate::json::Json;
use crate::tenant::Tenant;

pub static HANDLER: Handler = Handler {
    // The super cluster makes that one in every namespace.
    adopts: |existing, _| existing.origin.is_none() && existing.key.name() == "default",
    ..Handler::down(Resource::new("v1", "ServiceAccount", "serviceaccounts"), |tenant, key| {
        Box::pin(reconcile(tenant, key))
    })
};

async fn reconcile(tenant: &Tenant, key: &Key) -> Outcome {
    let pair = Pair::load(tenant, Kind::ServiceAccount, key);
    let Some(original) = pair.current_original(Deletion::default()).await? else { return Ok(Next::Rest) };
    let mut object = original.value();
    pair.charge(&original, &object)?;
    // These are how clouds hand out their own identities.
    object.at("metadata").copy_from(&serde_json::Value::Null, &["labels", "annotations"]);
    let mut desired = pair.blank_copy(&object);
    desired.set("automountServiceAccountToken", false);
    pair.apply(&desired, &["automountServiceAccountToken"]).await?;
    Ok(Next::Rest)
}
