//! `vc-gateway` passes each connection, unopened, to the tenant that its TLS hello names. See docs/gateway.md.

mod activity;
mod connection;
mod dial;
mod directory;
mod gateway;
mod limits;
mod metrics;
mod options;
mod pipes;
mod proxy_header;
mod refusal;
mod relay;
mod route;
mod tenant;

use std::sync::Arc;

use anyhow::Context;
use clap::Parser;
use kube::Client;
use tokio::net::TcpListener;
use tokio::time::{sleep, timeout};
use tokio_util::task::TaskTracker;
use vc_daemon::Readiness;
use vc_daemon::door::{self, Strangers};

use crate::gateway::Gateway;
use crate::options::Options;

// Bytes only pass through the kernel, so one thread carries gigabytes a second. Replicas add more.
#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let options = Options::parse();
    options.log.init()?;
    door::raise_descriptor_limit()?;
    let (stop, readiness) = (vc_daemon::shutdown_signal()?, Readiness::default());
    let gateway = Arc::new(Gateway::new(options));
    let options = &gateway.options;
    vc_daemon::serve_admin(options.address(options.admin_port), metrics::registry(&gateway), readiness.clone())?;

    let client = Client::try_default().await.context("can't configure a client of the super cluster")?;
    if stop.run_until_cancelled(gateway.directory.follow(&client)).await.is_none() {
        return Ok(());
    }
    tokio::spawn(activity::report(gateway.clone(), client));
    let listener = door::listen(options.address(options.port), options.keepalive_timeout)?;
    readiness.set(true);
    tracing::info!(address = %listener.local_addr()?, "serving");

    let connections = TaskTracker::new();
    let until_unlisted = async {
        stop.cancelled().await;
        readiness.set(false);
        sleep(options.shutdown_delay).await;
    };
    tokio::select! {
        () = accept(listener, &gateway, &connections) => {}
        () = until_unlisted => {}
    }
    connections.close();
    tracing::info!(connections = connections.len(), "draining");
    if timeout(options.drain_timeout, connections.wait()).await.is_err() {
        tracing::warn!(connections = connections.len(), "the drain's time is up");
    }
    Ok(())
}

async fn accept(listener: TcpListener, gateway: &Arc<Gateway>, connections: &TaskTracker) {
    let strangers = Strangers::default();
    loop {
        let (client, peer) = door::accept(&listener).await;
        let stranger = strangers.admit(peer.ip().to_canonical());
        connections.spawn(connection::serve(gateway.clone(), client, stranger, connections.clone()));
    }
}
