//! Deletes a tenant's object and creates it again, to change a field that can't be changed.
//!
//! If this is cut short, repeating the restore brings everything back.

use std::time::{Duration, Instant};

use k8s_openapi::api::admissionregistration::v1::{MutatingWebhookConfiguration, ValidatingWebhookConfiguration};
use k8s_openapi::api::core::v1::ResourceQuota;
use kube::api::{ApiResource, DeleteParams, DynamicObject, ListParams, Patch, PatchParams, PostParams};
use kube::{Api, Client, Resource, ResourceExt};
use serde::Serialize;
use serde_json::{Value, json};
use vc_tenancy::SYNCER;
use vc_tenancy::manifest::drop_what_servers_set;

use crate::api::Explain;

/// For the syncer to attach, and for the apiserver to see a change of its webhooks.
pub const PATIENCE: Duration = Duration::from_mins(2);
pub const POLL: Duration = Duration::from_millis(500);

pub struct Recreation {
    pub tenant: Client,
    /// What has been switched off, each with the patch that undoes that.
    suspended: Option<Vec<(Api<DynamicObject>, String, Value)>>,
}

impl Recreation {
    pub fn new(tenant: Client) -> Self {
        Self { tenant, suspended: None }
    }

    /// Why the tenant's apiserver would not create this object, were its name free.
    pub async fn refusal<K: Resource<DynamicType = ()> + Serialize>(
        &mut self,
        object: &K,
    ) -> anyhow::Result<Option<String>> {
        self.suspend_obstacles().await?;
        match self.create(object, &PostParams { dry_run: true, ..PostParams::default() }).await {
            Err(kube::Error::Api(status)) if status.code == 409 || status.message.contains("already allocated") => {
                Ok(None)
            }
            Err(kube::Error::Api(status)) if (400..500).contains(&status.code) => Ok(Some(status.message)),
            outcome => outcome.map(|_| None).explain(format_args!("can't try out {}", described(object))),
        }
    }

    /// Returns its new UID.
    pub async fn replace<K: Resource<DynamicType = ()> + Serialize>(
        &self,
        object: &K,
    ) -> anyhow::Result<Option<String>> {
        let (api, name) = (self.api(object), object.name_any());
        // No controller runs that would let go of it.
        let free = Patch::Merge(json!({"metadata": {"finalizers": null}}));
        let replace = async {
            if api.get_opt(&name).await?.is_some() {
                api.patch(&name, &PatchParams::default(), &free).await?;
                api.delete_opt(&name, &DeleteParams::default()).await?;
            }
            self.create(object, &PostParams::default()).await
        };
        replace.await.map(|created| created.uid()).explain(format_args!("can't make {} anew", described(object)))
    }

    pub async fn finish(self) -> anyhow::Result<()> {
        for (api, name, undo) in self.suspended.into_iter().flatten() {
            api.patch(&name, &PatchParams::default(), &Patch::Merge(undo))
                .await
                .explain(format_args!("can't put {name} back"))?;
        }
        Ok(())
    }

    fn api<K: Resource<DynamicType = ()>>(&self, object: &K) -> Api<DynamicObject> {
        Api::namespaced_with(
            self.tenant.clone(),
            &object.namespace().unwrap_or_default(),
            &ApiResource::erase::<K>(&()),
        )
    }

    async fn create<K: Resource<DynamicType = ()> + Serialize>(
        &self,
        object: &K,
        params: &PostParams,
    ) -> kube::Result<DynamicObject> {
        let (mut fresh, start) = (json!(object), Instant::now());
        drop_what_servers_set(&mut fresh);
        let fresh = serde_json::from_value(fresh).map_err(kube::Error::SerdeError)?;
        loop {
            match self.api(object).create(params, &fresh).await {
                Err(kube::Error::Api(status)) if status.code >= 500 && start.elapsed() < PATIENCE => {
                    tokio::time::sleep(POLL).await
                }
                outcome => return outcome,
            }
        }
    }

    /// The tenant's own webhooks may have no pods yet, and no controller gives a deleted object's quota back.
    pub async fn suspend_obstacles(&mut self) -> anyhow::Result<()> {
        if self.suspended.is_some() {
            return Ok(());
        }
        let webhooks = [
            ApiResource::erase::<MutatingWebhookConfiguration>(&()),
            ApiResource::erase::<ValidatingWebhookConfiguration>(&()),
        ];
        for kind in webhooks {
            let api = Api::<DynamicObject>::all_with(self.tenant.clone(), &kind);
            let all = api.list(&ListParams::default()).await.explain("can't list the tenant's webhooks")?;
            for configuration in all.into_iter().filter(|it| it.name_any() != SYNCER) {
                let (name, none) = (configuration.name_any(), Patch::Merge(json!({"webhooks": null})));
                api.patch(&name, &PatchParams::default(), &none).await.explain(format_args!("can't suspend {name}"))?;
                self.suspended.get_or_insert_default().push((
                    api.clone(),
                    name,
                    json!({"webhooks": configuration.data["webhooks"]}),
                ));
            }
        }
        // Admission goes by a quota's status, which its controller writes anew when it starts.
        let quotas = Api::<ResourceQuota>::all(self.tenant.clone()).list(&ListParams::default()).await;
        for quota in quotas.explain("can't list the tenant's quotas")? {
            let blank = Patch::Merge(json!({"status": {"hard": null, "used": null}}));
            let patched = self.api(&quota).patch_status(&quota.name_any(), &PatchParams::default(), &blank).await;
            patched.explain(format_args!("can't suspend {}", described(&quota)))?;
        }
        self.suspended.get_or_insert_default();
        Ok(())
    }
}

/// Such as `service shop/web`.
pub fn described<K: Resource<DynamicType = ()>>(object: &K) -> String {
    format!("{} {}/{}", K::kind(&()).to_lowercase(), object.namespace().unwrap_or_default(), object.name_any())
}
