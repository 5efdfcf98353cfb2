//! A CustomResourceDefinition: what is cached of it, and its image in a tenant.

use serde_json::{Value, json};
use vc_tenancy::names::short_hash;

use crate::json::Json;

/// An apiserver takes no CRD in Kubernetes' own groups without the first. Charts read the others.
const KEPT_ANNOTATIONS: [&str; 2] = ["api-approved.kubernetes.io", "gateway.networking.k8s.io/"];

/// Schemas are large, so a `digest` of the spec stands for them.
pub fn trim(crd: &mut Value) {
    let conversion = crd.at("spec").unset("conversion");
    crd.set("digest", short_hash(&crd["spec"].to_string(), 32));
    crd.at("spec").set("conversion", conversion);
    for version in crd.at("spec").each("versions") {
        version.copy_from(&Value::Null, &["schema", "additionalPrinterColumns"]);
    }
    crd.at("metadata").at("annotations").unset("kubectl.kubernetes.io/last-applied-configuration");
    crd.at("status").unset("acceptedNames");
}

/// The version in which objects are synced: the stored one, which needs no conversion, if it is served.
pub fn synced_version(crd: &Value) -> Option<&Value> {
    let mut served = crd["spec"]["versions"].items().iter().filter(|version| version["served"] == true);
    served.clone().find(|version| version["storage"] == true).or(served.next())
}

pub fn storage_version(crd: &Value) -> &str {
    let stored = crd["spec"]["versions"].items().iter().find(|version| version["storage"] == true);
    stored.map_or("", |version| version["name"].text())
}

/// Whether some of its objects may be stored in another version than new ones are.
pub fn has_older_objects(crd: &Value) -> bool {
    crd["status"]["storedVersions"].items().iter().any(|version| version != storage_version(crd))
}

/// The tenant's apiserver can't reach the super cluster's webhook, so `client` leads to the syncer.
pub fn conversion(source: &Value, client: impl FnOnce() -> Value) -> Value {
    let mut conversion = source["spec"]["conversion"].clone();
    if conversion["strategy"] == "Webhook" {
        conversion.at("webhook").set("clientConfig", client());
    }
    conversion
}

/// From the whole `source`.
pub fn image(source: &Value, mut metadata: Value, conversion: Value) -> Value {
    let annotations = source["metadata"]["annotations"].strings().into_iter();
    for (key, value) in annotations.filter(|(key, _)| KEPT_ANNOTATIONS.iter().any(|kept| key.starts_with(kept))) {
        metadata.at("annotations").set(&key, value);
    }
    let mut image = json!({"metadata": metadata, "spec": source["spec"]});
    image.at("spec").set("conversion", conversion);
    image
}

/// The versions that the whole `present` may have objects in, and that `desired` lacks. It can't lose those yet.
pub fn outgoing_versions(present: &Value, desired: &Value) -> Vec<Value> {
    let stored = present["status"]["storedVersions"].items().iter().map(Json::text);
    let lacking = stored.filter(|name| desired["spec"]["versions"].find("name", name).is_null());
    let mut versions: Vec<Value> = lacking.map(|name| present["spec"]["versions"].find("name", name).clone()).collect();
    for version in &mut versions {
        version.copy_from(&json!({"served": false, "storage": false}), &["served", "storage"]);
    }
    versions
}
