//! What the commands have in common when they call an apiserver.

use std::fmt;

use anyhow::{Context, anyhow};
use k8s_openapi::api::core::v1::Secret;
use kube::api::{DeleteParams, PatchParams, Preconditions};
use kube::{Api, Resource, ResourceExt};
use serde::de::DeserializeOwned;

pub fn applying() -> PatchParams {
    PatchParams::apply("kubectl-vc").force().validation_strict()
}

/// Deletes this very object, and no successor of the same name.
pub async fn delete<K>(api: &Api<K>, object: &K, kind: &str) -> anyhow::Result<()>
where
    K: Resource + Clone + fmt::Debug + DeserializeOwned,
{
    let (name, same) = (object.name_any(), Preconditions { uid: object.uid(), resource_version: None });
    let deleted = api.delete_opt(&name, &DeleteParams::default().preconditions(same)).await;
    deleted.map(drop).explain(format_args!("can't delete {}/{name}", kind.to_lowercase()))
}

pub fn secret_file<'a>(secret: &'a Secret, file: &str) -> anyhow::Result<&'a [u8]> {
    let content = secret.data.as_ref().and_then(|data| data.get(file));
    Ok(&content.with_context(|| format!("the Secret {} has no {file}", secret.name_any()))?.0)
}

/// Words an API error for people.
pub trait Explain<T> {
    fn explain(self, what: impl fmt::Display) -> anyhow::Result<T>;
}

impl<T> Explain<T> for kube::Result<T> {
    fn explain(self, what: impl fmt::Display) -> anyhow::Result<T> {
        self.map_err(|error| match error {
            // A missing object is named in the details. A missing kind is not.
            kube::Error::Api(status)
                if status.code == 404 && status.details.as_ref().is_none_or(|it| it.name.is_empty()) =>
            {
                anyhow!(
                    "{what}: this cluster has no VirtualCluster API. Is it the super cluster, with the chart installed?"
                )
            }
            kube::Error::Api(status) => anyhow!("{what}: {}", status.message),
            other => anyhow!("{what}: {}", anyhow::Error::new(other).root_cause()),
        })
    }
}
