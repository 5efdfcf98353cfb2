//! The syncer's settings as the chart has written them, and what it reports that grants have made of them.

use std::collections::BTreeMap;

use anyhow::Context;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};
use serde::Deserialize;
use serde_json::Value;
use vc_tenancy::{GrantReport, VirtualCluster, keys};

use crate::api::Explain;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Settings {
    /// The product's image, as tenants' pods get it.
    pub image: String,
    /// `kataRoutes.runtimeClasses`, or none while that is not enabled.
    #[serde(rename = "gatedRuntimeClasses")]
    pub routed_classes: Vec<String>,
    policy: Value,
    /// Merge patches of the policy, by `NAMESPACE/NAME`.
    tenants: BTreeMap<String, Value>,
    /// By the VirtualCluster's UID.
    #[serde(skip)]
    reports: BTreeMap<String, Report>,
}

/// What the syncer says of a tenant that it is syncing.
pub struct Report {
    pub grants: GrantReport,
    /// In the form of [`vc_tenancy::Amounts`].
    pub quota: Option<Value>,
}

impl Settings {
    pub async fn read(client: &Client, system: &str) -> anyhow::Result<Self> {
        let map = Api::<ConfigMap>::namespaced(client.clone(), system).get_opt("vc-syncer").await;
        let data = map.explain("can't read the syncer's settings")?.and_then(|map| map.data);
        let text = data.and_then(|mut data| data.remove("settings.json")).context("vc-syncer is not installed")?;
        let settings: Self = serde_json::from_str(&text).context("the syncer's settings are damaged")?;
        let leases =
            Api::<Lease>::namespaced(client.clone(), system).list(&ListParams::default().labels(keys::TENANT)).await;
        let report = |lease: &Lease| {
            let text = |key: &str| lease.annotations().get(key).map_or("", String::as_str);
            let (grants, quota) = (serde_json::from_str(text(keys::GRANTS)), serde_json::from_str(text(keys::QUOTA)));
            Some((
                lease.labels().get(keys::TENANT)?.clone(),
                Report { grants: grants.unwrap_or_default(), quota: quota.ok() },
            ))
        };
        Ok(Self {
            reports: leases.explain("can't read the syncer's Leases")?.iter().filter_map(report).collect(),
            ..settings
        })
    }

    pub fn report(&self, vc: &VirtualCluster) -> Option<&Report> {
        self.reports.get(vc.metadata.uid.as_ref()?)
    }

    /// Without its grants while the tenant is not being synced.
    pub fn policy_of(&self, vc: &VirtualCluster) -> Value {
        let own = self.tenants.get(&format!("{}/{}", vc.namespace().unwrap_or_default(), vc.name_any()));
        self.patched(own.into_iter().chain(self.report(vc).into_iter().flat_map(|report| &report.grants.policy)))
    }

    fn patched<'a>(&self, patches: impl IntoIterator<Item = &'a Value>) -> Value {
        let mut policy = self.policy.clone();
        patches.into_iter().for_each(|patch| json_patch::merge(&mut policy, patch));
        policy
    }

    /// Whether the pods of any tenant may, or must, have this RuntimeClass.
    pub fn offers(&self, class: &str) -> bool {
        let by_chart = self.tenants.values().map(|own| self.patched([own]));
        let by_grants = self.reports.values().map(|report| self.patched(&report.grants.policy));
        [self.policy.clone()].into_iter().chain(by_chart).chain(by_grants).any(|policy| {
            match policy["forcedRuntimeClass"].as_str() {
                None | Some("") => has(&policy["runtimeClasses"], class) || has(&policy["runtimeClasses"], "*"),
                Some(forced) => forced == class,
            }
        })
    }

    pub fn isolates(&self, vc: &VirtualCluster) -> bool {
        self.policy_of(vc)["network"]["isolated"] != false
    }

    /// Whether the pods of this namespace of the super cluster are meant to reach the tenant's.
    pub fn admits(&self, vc: &VirtualCluster, namespace: &str) -> bool {
        has(&self.policy_of(vc)["network"]["ingressNamespaces"], namespace)
    }
}

fn has(list: &Value, name: &str) -> bool {
    list.as_array().is_some_and(|list| list.iter().any(|item| item == name))
}
