//! Routes of the Gateway API go down to the Gateways that are granted, and their status up.

use std::collections::BTreeSet;

use serde_json::Value;
use syncer_cache::api::Deletion;
use syncer_cache::{Kind, Side};
use syncer_engine::{Context, Handler, Interest, Next, Outcome, Pair, Problem};
use syncer_translate::custom::status::Translation;
use syncer_translate::json::Json;
use syncer_translate::{Key, Refusal, route, withheld};
use vc_tenancy::names::is_dns_label;

use super::{custom, findings};
use crate::catalog::NAMESPACE;
use crate::offers::{self, DEFINITION};
use crate::prerequisites::check_service;

pub fn handler(kind: Kind) -> Handler {
    Handler {
        // Its backends are opened in the boundary.
        interests: vec![Interest::InTenant(Side::Super, kind, |tenant, key, _| {
            tenant.enqueue(NAMESPACE, Key::global(key.namespace()))
        })],
        without_grant: |tenant, kind, key| Box::pin(without_grant(tenant, kind, key)),
        counts_as: Some(custom::count(kind)),
        warnings: |tenant, route| withheld::warnings(&tenant.profile.filter, &route["metadata"]),
        ..Handler::down(kind, |tenant, kind, key| Box::pin(reconcile(tenant, kind, key)))
    }
}

/// `None` for a route that stays in the tenant.
pub fn copy_of(tenant: &Context, kind: Kind, route: &Value) -> Result<Option<Value>, Refusal> {
    let Some(spec) = route::spec(&tenant.profile, route)? else { return Ok(None) };
    withheld::check_exposure(&tenant.profile.filter, &Value::Null, &route["metadata"])?;
    let mut copy = Value::Null;
    copy.set("metadata", tenant.profile.metadata_down(&tenant.target(kind, &Key::of(route)), &route["metadata"]));
    copy.set("spec", spec);
    Ok(Some(copy))
}

/// A route holds no data, and would go on serving. So its copy is judged by itself.
async fn without_grant(tenant: &Context, kind: Kind, key: &Key) -> Outcome {
    let pair = Pair::load(tenant, kind, key)?;
    let is_tenants_kind = findings::of(tenant, DEFINITION, &Key::global(&offers::crd_of(kind.resource()))).is_some();
    if is_tenants_kind
        || pair.copy.as_ref().is_some_and(|copy| !route::is_granted(&tenant.profile, &copy.value()["spec"]))
    {
        pair.withdraw().await?;
    }
    Ok(Next::Rest)
}

async fn check_backends(tenant: &Context, key: &Key, route: &Value) -> Result<(), Problem> {
    let names: BTreeSet<&str> = route::backends(&route["spec"]).map(|backend| backend["name"].text()).collect();
    // Another name is no Service's, and must not get into a request's path.
    for name in names.into_iter().filter(|name| is_dns_label(name)) {
        check_service(tenant, &Key::new(key.namespace(), name)).await?;
    }
    Ok(())
}

async fn reconcile(tenant: &Context, kind: Kind, key: &Key) -> Outcome {
    let pair = Pair::load(tenant, kind, key)?;
    let Some(original) = pair.current_original(Deletion::default()).await? else { return Ok(Next::Rest) };
    let route = original.value();
    let mut verdict = copy_of(tenant, kind, &route).map_err(Problem::from);
    if let Ok(Some(_)) = verdict {
        match check_backends(tenant, key, &route).await {
            Err(refusal @ Problem::Refused(_)) => verdict = Err(refusal),
            checked => checked?,
        }
    }
    let copy = match &verdict {
        Ok(Some(desired)) => {
            pair.charge_usage(custom::usage(kind, original.size))?;
            pair.apply(desired, &["spec"]).await?.value()
        }
        // Also when it is refused, since a domain may have been taken away and given to a neighbour.
        _ => {
            pair.withdraw().await?;
            let mut copy = pair.copy.as_ref().map(|copy| copy.value()).unwrap_or_default();
            copy.at("status").each("parents").for_each(|parent| drop(parent.unset("parentRef")));
            copy
        }
    };
    let translation = Translation {
        profile: &tenant.profile,
        original: &route["metadata"],
        copy: &copy["metadata"],
        is_current: true,
    };
    tenant.cluster.set_status(kind, &original, &route, route::status(&translation, &route, &copy["status"])).await?;
    if verdict?.is_some() {
        pair.pass_on_warnings(&route).await;
    }
    Ok(Next::Rest)
}
