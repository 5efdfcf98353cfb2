//! A ConfigMap or Secret can point a pod at another apiserver, as it would override a kubelet's variables.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use syncer_cache::api::ApiError;
use syncer_engine::Context;
use syncer_translate::Key;
use syncer_translate::json::Json;
use syncer_translate::pod::networking::{API_SERVER_VARIABLES, yield_to_env_from};

use crate::catalog::{CONFIG_MAP, NAMES_API_SERVER, SECRET};

pub async fn let_override(tenant: &Context, pod: &Value, copy: &mut Value) -> Result<(), ApiError> {
    let mut read = BTreeMap::new();
    for list in ["initContainers", "containers"] {
        for own in pod["spec"][list].items() {
            let mut defined = BTreeSet::new();
            for source in own["envFrom"].items() {
                let (kind, field) =
                    if source["secretRef"].is_null() { (CONFIG_MAP, "configMapRef") } else { (SECRET, "secretRef") };
                let (key, prefix) = (
                    Key::new(pod["metadata"]["namespace"].text(), source[field]["name"].text()),
                    source["prefix"].text(),
                );
                // Content is not cached, and hardly any has such a key.
                let may_define = match prefix {
                    "" => tenant
                        .cluster
                        .cached(kind, &key)
                        .is_some_and(|it| NAMES_API_SERVER.keys(&it.tags).next().is_some()),
                    _ => prefix.starts_with(API_SERVER_VARIABLES) || API_SERVER_VARIABLES.starts_with(prefix),
                };
                if may_define && !read.contains_key(&(kind, key.clone())) {
                    let data =
                        tenant.cluster.api.get(kind.resource(), &key).await?.unwrap_or_default()["data"].strings();
                    read.insert((kind, key.clone()), Vec::from_iter(data.into_keys()));
                }
                defined.extend(read.get(&(kind, key)).into_iter().flatten().map(|name| format!("{prefix}{name}")));
            }
            if let Some(container) =
                copy.at("spec").each(list).find(|it| !defined.is_empty() && it["name"] == own["name"])
            {
                yield_to_env_from(container, own, |name| defined.contains(name));
            }
        }
    }
    Ok(())
}
