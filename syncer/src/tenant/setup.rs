//! What the syncer installs in a tenant, and puts back when it is missing.

mod dns;
mod endpoint;
mod issuer;
mod objects;
mod service_ranges;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::Context as _;
use syncer_engine::Context;
use syncer_kinds::network;
use syncer_kinds::service::api_server;

use super::identity::Identity;

#[derive(Default)]
struct IsSetUp(AtomicBool);

pub fn is_set_up(tenant: &Context) -> bool {
    tenant.state::<IsSetUp>().0.load(Relaxed)
}

/// The manager takes the last step as the sign that the tenant is usable.
pub async fn ensure(tenant: &Context, identity: &Identity) -> anyhow::Result<()> {
    let fence = async {
        if tenant.profile.api_server.is_service {
            network::fence_control_plane(tenant).await.context("can't fence the control plane")?;
        }
        Ok(())
    };
    let dns = async { dns::ensure_server(tenant).await.context("can't install CoreDNS") };
    let endpoint = async { endpoint::ensure(tenant, identity).await.context("can't install the webhooks") };
    let ranges = async { service_ranges::ensure(tenant).await.context("can't add the super cluster's ServiceCIDRs") };
    tokio::try_join!(fence, dns, endpoint, ranges)?;
    if !is_set_up(tenant) && (dns::lacks_service(tenant) || api_server::is_misplaced(tenant)) {
        endpoint::await_webhook(tenant).await.context("the tenant's apiserver does not reach the syncer's webhook")?;
    }
    dns::ensure_service(tenant).await.context("can't create the Service kube-dns")?;
    issuer::ensure(tenant).await.context("can't create the Service of the token issuer")?;
    api_server::place(tenant).await.context("can't give the Service kubernetes the apiserver's address")?;
    tenant.state::<IsSetUp>().0.store(true, Relaxed);
    Ok(())
}
