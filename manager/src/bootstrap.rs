//! Applies the manifests of `spec.bootstrap` in a tenant. A large set takes several passes, so the status says how far
//! it has come.

mod documents;

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::api::{DynamicObject, Patch, PatchParams};
use kube::discovery::{self, ApiCapabilities, ApiResource, Scope};
use kube::{Api, Client, ResourceExt};
use serde_json::json;
use vc_tenancy::reasons::BOOTSTRAP_FAILED;
use vc_tenancy::{BootstrapKind, BootstrapSource, BootstrapStatus, VirtualCluster, names};

use self::documents::{Document, File};
use crate::halt::Cause;
use crate::manager::{Manager, NAME};
use crate::status::Findings;
use crate::tenant_api;

/// No further document is begun in a pass after this.
const TURN: Duration = Duration::from_secs(10);
const DOCUMENT_DEADLINE: Duration = Duration::from_secs(15);
const POLL: Duration = Duration::from_millis(100);
/// The manager holds them while it applies them, for many tenants at once.
const MAX_BYTES: usize = 4 << 20;
const FIELD_MANAGER: &str = "vc-bootstrap";

pub async fn apply(manager: &Manager, vc: &VirtualCluster, kubeconfig: &str, findings: &mut Findings) {
    // A Service can't be created without the syncer.
    if vc.spec.bootstrap.is_empty() || findings.attachment != Some(Ok(())) {
        return;
    }
    let mut status = vc.status.as_ref().and_then(|status| status.bootstrap.clone()).unwrap_or_default();
    let outcome = match advance(manager, vc, kubeconfig, &mut status).await {
        Err(fault) => Err(Cause::new(BOOTSTRAP_FAILED, format!("spec.bootstrap: {fault:#}"))),
        Ok(()) if status.applied < status.documents => Err(Cause::new(
            "Bootstrapping",
            format!("{} of {} documents are applied", status.applied, status.documents),
        )),
        Ok(()) => Ok(()),
    };
    status.has_succeeded |= outcome.is_ok();
    findings.bootstrap = Some((status, outcome));
}

async fn advance(
    manager: &Manager,
    vc: &VirtualCluster,
    kubeconfig: &str,
    status: &mut BootstrapStatus,
) -> anyhow::Result<()> {
    let mut files = Vec::new();
    for source in &vc.spec.bootstrap {
        files.extend(read(manager, &vc.namespace().unwrap_or_default(), source).await?);
        let bytes: usize = files.iter().map(|file| file.content.len()).sum();
        anyhow::ensure!(bytes <= MAX_BYTES, "the manifests have more than {} MiB", MAX_BYTES >> 20);
    }
    // A restore may have undone them.
    let restores = vc.status.as_ref().map(|status| status.restore_count);
    let contents: Vec<_> = files.iter().map(|file| String::from_utf8_lossy(&file.content)).collect();
    let revision = names::short_hash(&json!([contents, restores, vc.uid()]).to_string(), 16);
    if status.revision == revision && status.applied == status.documents {
        return Ok(());
    }
    let documents = documents::parse(&files)?;
    if status.revision != revision {
        (status.revision, status.applied, status.documents) = (revision, 0, documents.len().try_into()?);
    }
    let (documents, applied) = (&documents, &mut status.applied);
    let turn = move |client| async move { Ok(take_turn(client, documents, applied).await) };
    let deadline = TURN + DOCUMENT_DEADLINE + POLL;
    tenant_api::ask_within(deadline, kubeconfig, turn).await.map_err(|cause| anyhow!(cause.message))?
}

/// The manager can read no Secret unless a Role allows it, so no one gets at one by naming it in a spec.
async fn read(manager: &Manager, namespace: &str, source: &BootstrapSource) -> anyhow::Result<Vec<File>> {
    let (client, kind, name) = (manager.client.clone(), source.kind, &source.name);
    let files: kube::Result<Vec<(String, Vec<u8>)>> = if kind == BootstrapKind::Secret {
        let secret = Api::<Secret>::namespaced(client, namespace).get(name).await;
        secret.map(|it| it.data.into_iter().flatten().map(|(key, content)| (key, content.0)).collect())
    } else {
        Api::<ConfigMap>::namespaced(client, namespace).get(name).await.map(|map| {
            let binary = map.binary_data.into_iter().flatten().map(|(key, content)| (key, content.0));
            map.data.into_iter().flatten().map(|(key, text)| (key, text.into_bytes())).chain(binary).collect()
        })
    };
    let files = files.map_err(|error| match error {
        kube::Error::Api(status) if status.code == 404 => anyhow!("{kind:?} {name} not found"),
        kube::Error::Api(status) if status.code == 403 => {
            anyhow!("no Role lets the ServiceAccount {}:{NAME} get {kind:?} {name}", manager.namespace)
        }
        other => plainly(other).context(format!("can't read {kind:?} {name}")),
    })?;
    let file = |(key, content)| File {
        origin: format!("{kind:?} {name}, key {key}"),
        content,
        is_secret: kind == BootstrapKind::Secret,
    };
    Ok(files.into_iter().map(file).collect())
}

/// Goes on past a failure, whose cause may be a document that comes later, and returns the first.
async fn take_turn(client: Client, documents: &[Document], applied: &mut u32) -> anyhow::Result<()> {
    let (start, mut applier, mut outcome) = (Instant::now(), Applier { client, kinds: HashMap::new() }, Ok(()));
    for document in documents.iter().skip(*applied as usize).take_while(|_| start.elapsed() < TURN) {
        let attempt = tokio::time::timeout(DOCUMENT_DEADLINE, applier.apply(document)).await;
        let attempt = attempt.unwrap_or_else(|_| Err(anyhow!("no answer in {DOCUMENT_DEADLINE:?}")));
        outcome = outcome.and(attempt.with_context(|| document.to_string()));
        *applied += u32::from(outcome.is_ok());
    }
    outcome
}

struct Applier {
    client: Client,
    kinds: HashMap<kube::core::GroupVersionKind, (ApiResource, ApiCapabilities)>,
}

impl Applier {
    async fn apply(&mut self, document: &Document) -> anyhow::Result<()> {
        let Document { kind, name, object, .. } = document;
        if !self.kinds.contains_key(kind) {
            let found = discovery::pinned_kind(&self.client, kind).await.map_err(|error| match error {
                kube::Error::Api(status) if status.code == 404 => {
                    anyhow!("the tenant has no API {}", kind.api_version())
                }
                kube::Error::Discovery(_) => anyhow!("the tenant's API {} has no such kind", kind.api_version()),
                other => plainly(other),
            });
            self.kinds.insert(kind.clone(), found?);
        }
        let (resource, capabilities) = self.kinds.get(kind).context("its kind is unknown")?;
        let api: Api<DynamicObject> = match capabilities.scope {
            Scope::Cluster => Api::all_with(self.client.clone(), resource),
            Scope::Namespaced => Api::namespaced_with(self.client.clone(), document.namespace(), resource),
        };
        let params = PatchParams::apply(FIELD_MANAGER).force().validation_strict();
        let mut stored = api.patch(name, &params, &Patch::Apply(object)).await.map_err(plainly)?;
        while document.is_definition() && !is_established(&stored) {
            tokio::time::sleep(POLL).await;
            stored = api.get(name).await.map_err(plainly)?;
        }
        Ok(())
    }
}

fn is_established(definition: &DynamicObject) -> bool {
    let mut conditions = definition.data["status"]["conditions"].as_array().into_iter().flatten();
    conditions.any(|it| it["type"] == "Established" && it["status"] == "True")
}

fn plainly(error: kube::Error) -> anyhow::Error {
    match error {
        kube::Error::Api(status) => anyhow!(status.message),
        other => anyhow!("{}", anyhow::Error::new(other).root_cause()),
    }
}
