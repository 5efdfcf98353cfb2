//! The classes that a tenant may use come up.

use serde_json::Value;
use vc_tenancy::keys;

use super::{Handler, Kind};
use crate::api::{Key, Resource};
use crate::engine::{Next, Outcome, mirror, mirrored_metadata};
use crate::json::Json;
use crate::tenant::Tenant;

macro_rules! class {
    ($kind:ident, $api_version:literal, $plural:literal) => {
        Handler {
            sources: |tenant| tenant.shared.cluster.all(Kind::$kind).iter().map(|class| class.key.clone()).collect(),
            ..Handler::up(Resource::new($api_version, stringify!($kind), $plural), |tenant, key| {
                Box::pin(reconcile(tenant, Kind::$kind, key))
            })
        }
    };
}

pub static STORAGE: Handler = class!(StorageClass, "storage.k8s.io/v1", "storageclasses");
pub static PRIORITY: Handler = class!(PriorityClass, "scheduling.k8s.io/v1", "priorityclasses");
pub static RUNTIME: Handler = class!(RuntimeClass, "node.k8s.io/v1", "runtimeclasses");
pub static INGRESS: Handler = class!(IngressClass, "networking.k8s.io/v1", "ingressclasses");

/// Whether the super cluster has this class, and the tenant may use it.
pub fn is_offered(tenant: &Tenant, kind: Kind, name: &str) -> bool {
    let Some(class) = tenant.shared.cluster.cached(kind, &Key::global(name)) else { return false };
    let (policy, is_public) = (&tenant.profile.policy, || class.value()["metadata"]["labels"][keys::PUBLIC] == "true");
    match kind {
        Kind::RuntimeClass => policy.allows_runtime_class(name),
        Kind::StorageClass => policy.storage_classes.allows(name) && is_public(),
        Kind::PriorityClass => policy.priority_classes.allows(name) && is_public(),
        _ => is_public(),
    }
}

/// The annotation that makes a class of this kind the default.
pub fn default_annotation(kind: Kind) -> String {
    format!("{}.kubernetes.io/is-default-class", kind.resource().kind.to_lowercase())
}

async fn reconcile(tenant: &Tenant, kind: Kind, key: &Key) -> Outcome {
    let source = tenant.shared.cluster.cached(kind, key).filter(|_| is_offered(tenant, kind, key.name()));
    let is_default = default_annotation(kind);
    let desired = source.map(|source| {
        let mut class = source.value();
        let mut metadata = mirrored_metadata(&source);
        metadata.at("annotations").copy_from(&class["metadata"]["annotations"], &[&is_default]);
        class.set("metadata", metadata);
        // Parameters name the operator's Secrets and accounts. The super cluster applies `scheduling` itself.
        class.copy_from(&Value::Null, &["parameters", "scheduling"]);
        if let Some(spec) = class.get_mut("spec") {
            spec.unset("parameters");
        }
        class
    });
    let edit = |image: &mut Value, desired: &Value| {
        let mut metadata = image.unset("metadata");
        metadata.at("annotations").unset(&is_default);
        image.clone_from(desired);
        image.set("metadata", metadata);
    };
    mirror(tenant, kind, key, desired.as_ref(), edit).await?;
    Ok(Next::Rest)
}
