//! The classes that a grant names come up.

use syncer_cache::Kind;
use syncer_engine::{Context, Handler, Outcome};
use syncer_translate::{Key, refuse};

use super::findings;
use crate::classes;

pub fn handler(kind: Kind) -> Handler {
    Handler { reconcile: |tenant, kind, key| Box::pin(reconcile(tenant, kind, key)), ..classes::handler(kind) }
}

async fn reconcile(tenant: &Context, kind: Kind, key: &Key) -> Outcome {
    let install = async {
        let next = classes::reconcile(tenant, kind, key).await?;
        if classes::is_offered(tenant, kind, key.name()) && tenant.cluster.cached(kind, key).is_none() {
            refuse!("the tenant has a {kind:?} {key} of its own, which is left alone");
        }
        Ok(next)
    };
    let outcome = install.await;
    findings::note(tenant, kind, key, &outcome);
    outcome
}
