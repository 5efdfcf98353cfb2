//! The syncer's settings as the chart has written them, as far as the checks need them.

use std::collections::BTreeMap;

use anyhow::Context;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, Client, ResourceExt};
use serde::Deserialize;
use vc_tenancy::VirtualCluster;

use crate::api::Explain;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Settings {
    /// The product's image, as tenants' pods get it.
    pub image: String,
    /// `kataRoutes.runtimeClasses`, or none while that is not enabled.
    #[serde(rename = "gatedRuntimeClasses")]
    pub routed_classes: Vec<String>,
    policy: Policy,
    tenants: BTreeMap<String, Policy>,
}

/// The policy for all, or the changes to it for one tenant.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Policy {
    runtime_classes: Option<Vec<String>>,
    forced_runtime_class: Option<String>,
    network: Network,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Network {
    isolated: Option<bool>,
    ingress_namespaces: Option<Vec<String>>,
}

impl Settings {
    pub async fn read(client: &Client, system: &str) -> anyhow::Result<Self> {
        let map = Api::<ConfigMap>::namespaced(client.clone(), system).get_opt("vc-syncer").await;
        let data = map.explain("can't read the syncer's settings")?.and_then(|map| map.data);
        let text = data.and_then(|mut data| data.remove("settings.json")).context("vc-syncer is not installed")?;
        serde_json::from_str(&text).context("the syncer's settings are damaged")
    }

    /// Whether the pods of any tenant may, or must, have this RuntimeClass.
    pub fn offers(&self, class: &str) -> bool {
        [&self.policy].into_iter().chain(self.tenants.values()).any(|own| {
            match own.forced_runtime_class.as_deref().or(self.policy.forced_runtime_class.as_deref()) {
                None | Some("") => {
                    let allowed = own.runtime_classes.as_ref().or(self.policy.runtime_classes.as_ref());
                    allowed.into_iter().flatten().any(|name| name == class || name == "*")
                }
                Some(forced) => forced == class,
            }
        })
    }

    pub fn isolates(&self, vc: &VirtualCluster) -> bool {
        self.networks(vc).find_map(|network| network.isolated).unwrap_or(true)
    }

    /// Whether the pods of this namespace of the super cluster are meant to reach the tenant's.
    pub fn admits(&self, vc: &VirtualCluster, namespace: &str) -> bool {
        let names = self.networks(vc).find_map(|network| network.ingress_namespaces.as_ref());
        names.is_some_and(|names| names.iter().any(|name| name == namespace))
    }

    /// The tenant's own comes first.
    fn networks(&self, vc: &VirtualCluster) -> impl Iterator<Item = &Network> {
        let own = self.tenants.get(&format!("{}/{}", vc.namespace().unwrap_or_default(), vc.name_any()));
        own.into_iter().chain([&self.policy]).map(|policy| &policy.network)
    }
}
