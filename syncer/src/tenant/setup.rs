//! What the syncer installs in a tenant, and puts back when it is missing.

mod dns;
mod endpoint;

use std::sync::LazyLock;

use anyhow::Context;
use serde_json::{Value, json};

use vc_tenancy::SYNCER;
use vc_tenancy::keys::MANAGED_BY;

use crate::api::{ApiError, Deletion, Key, Resource};
use crate::json::Json;
use crate::kinds::{Kind, network};
use crate::tenant::Tenant;

pub static API_SERVER_SERVICE: LazyLock<Key> = LazyLock::new(|| Key::new("default", "kubernetes"));
pub static DNS_SERVICE: LazyLock<Key> = LazyLock::new(|| Key::new("kube-system", "kube-dns"));

/// The manager takes the last step as the sign that the tenant is usable.
pub async fn ensure(tenant: &Tenant) -> anyhow::Result<()> {
    let fence = async {
        if tenant.profile.api_server.is_service {
            network::fence_control_plane(tenant).await.context("can't fence the control plane")?;
        }
        Ok(())
    };
    let dns = async { dns::ensure_server(tenant).await.context("can't install CoreDNS") };
    let endpoint = async { endpoint::ensure(tenant).await.context("can't install the webhooks") };
    tokio::try_join!(fence, dns, endpoint)?;
    if !tenant.is_set_up() && (dns::lacks_service(tenant) || misplaced_api_server(tenant)) {
        endpoint::await_webhook(tenant).await.context("the tenant's apiserver does not reach the syncer's webhook")?;
    }
    dns::ensure_service(tenant).await.context("can't create the Service kube-dns")?;
    place_api_server(tenant).await.context("can't give the Service kubernetes the apiserver's address")
}

fn misplaced_api_server(tenant: &Tenant) -> bool {
    let (api_server, service) = (&tenant.profile.api_server, tenant.cluster.cached(Kind::Service, &API_SERVER_SERVICE));
    api_server.is_service && service.is_none_or(|service| service.value()["spec"]["clusterIP"] != *api_server.host)
}

/// An apiserver gives itself the first address of the range, which in the super cluster leads to another apiserver.
pub async fn place_api_server(tenant: &Tenant) -> Result<(), ApiError> {
    if !misplaced_api_server(tenant) {
        return Ok(());
    }
    let (cluster, address) = (&tenant.cluster, &tenant.profile.api_server.host);
    let mut ports = json!([{"name": "https", "port": 443, "targetPort": 6443}]);
    if let Some(existing) = cluster.live(Kind::Service, &API_SERVER_SERVICE).await? {
        let mut spec = existing.value().unset("spec");
        if spec["clusterIP"] == **address {
            return Ok(());
        }
        ports = spec.unset("ports");
        cluster.delete(Kind::Service, &existing, Deletion::default()).await?;
    }
    let labels = json!({"component": "apiserver", "provider": "kubernetes"});
    let metadata = json!({"namespace": "default", "name": "kubernetes", "labels": labels});
    cluster
        .create(Kind::Service, &json!({"metadata": metadata, "spec": {"clusterIP": address, "ports": ports}}))
        .await
        .map(drop)
}

/// An object of the syncer's, from its place and its other top-level fields.
fn object(resource: &Resource, key: &Key, mut fields: Value) -> Value {
    fields.set("apiVersion", resource.api_version);
    fields.set("kind", resource.kind);
    let metadata = fields.at("metadata");
    metadata.set("name", key.name());
    metadata.set("namespace", Some(key.namespace()).filter(|namespace| !namespace.is_empty()));
    metadata.at("labels").set(MANAGED_BY, SYNCER);
    fields
}

fn is_ours(object: &Value) -> bool {
    object["metadata"]["labels"][MANAGED_BY] == SYNCER
}

/// Whether `whole` has everything that `part` has. An apiserver fills in defaults.
fn contains(whole: &Value, part: &Value) -> bool {
    match part {
        Value::Object(members) => members.iter().all(|(key, member)| contains(&whole[key], member)),
        Value::Array(items) => {
            items.len() == whole.items().len() && whole.items().iter().zip(items).all(|(a, b)| contains(a, b))
        }
        _ => whole == part,
    }
}
