//! ServiceAccounts go down as bare names, which pods need. Their tokens come from the tenant.

use syncer_cache::api::Deletion;
use syncer_engine::{Context, Handler, Next, Outcome, Pair};
use syncer_translate::json::Json;
use syncer_translate::{Key, withheld};

use crate::catalog::SERVICE_ACCOUNT;

pub fn handler() -> Handler {
    Handler {
        // The super cluster makes that one in every namespace.
        adopts: |existing, _| existing.origin.is_none() && existing.key.name() == "default",
        copies_metadata: false,
        warnings: |tenant, account| withheld::warnings(&tenant.profile.filter, &account["metadata"]),
        ..Handler::down(SERVICE_ACCOUNT, |tenant, _, key| Box::pin(reconcile(tenant, key)))
    }
}

async fn reconcile(tenant: &Context, key: &Key) -> Outcome {
    let pair = Pair::load(tenant, SERVICE_ACCOUNT, key)?;
    let Some(original) = pair.current_original(Deletion::default()).await? else { return Ok(Next::Rest) };
    let mut object = original.value();
    pair.charge(&original, &object)?;
    pair.pass_on_warnings(&object).await;
    // These are how clouds hand out their own identities.
    object.at("metadata").copy_from(&serde_json::Value::Null, &["labels", "annotations"]);
    let mut desired = pair.blank_copy(&object);
    desired.set("automountServiceAccountToken", false);
    pair.apply(&desired, &["automountServiceAccountToken"]).await?;
    Ok(Next::Rest)
}
