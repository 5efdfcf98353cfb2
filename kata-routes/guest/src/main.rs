//! Installs Service routing inside a Kata guest, as the node's kata-routes directs.

mod clock;
mod conntrack;
mod forward;
mod identity;
mod ip_routes;
mod listener;
mod nft;
mod router;
mod server;
mod service;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use clap::Parser;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::Mutex;

use crate::identity::Identity;
use crate::ip_routes::IpRoutes;
use crate::router::Router;
use crate::server::Server;
use crate::service::Service;

/// How long rules that a workload flushed stay away.
const WATCH_INTERVAL: Duration = Duration::from_secs(1);

/// Installs Service routing inside a Kata guest. The rules stay when it stops.
#[derive(Parser)]
#[command(version)]
struct Options {
    /// The CA of the node daemon's client certificate
    #[arg(long, value_name = "FILE", default_value = "/etc/kata-routes/ca.crt")]
    node_ca: PathBuf,
    /// Where the guest's key is kept until it shuts down. Containers must not see it
    #[arg(long, value_name = "DIR", default_value = "/run/kata-routes-guest")]
    state_dir: PathBuf,
    /// The only vsock peer that may connect. 2 is the host
    #[arg(long, value_name = "CID", default_value_t = tokio_vsock::VMADDR_CID_HOST)]
    peer_cid: u32,
    /// Listen here and not on vsock, for a sandbox that is a network namespace
    #[arg(long, value_name = "PATH", conflicts_with = "peer_cid")]
    unix_socket: Option<PathBuf>,
    /// Standard input is the listening vsock socket, which systemd holds
    #[arg(long, conflicts_with = "unix_socket")]
    listener_on_stdin: bool,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let options = Options::parse();
    tracing_subscriber::fmt().json().flatten_event(true).with_writer(std::io::stderr).init();
    let mut terminate = signal(SignalKind::terminate())?;

    let identity = Identity::open(&options.state_dir)?;
    let tls = identity.tls(&options.node_ca)?;
    if options.unix_socket.is_some() {
        // A network namespace is never cloned, and its client may want to read the certificate beforehand.
        identity.key()?;
    }
    let ip_routes = IpRoutes::open()?;
    let service = Arc::new(Service { identity, router: Mutex::new(Router::new(ip_routes.clone())).into(), ip_routes });
    let server = Server::new(tls, service.clone());
    let serve = async {
        match &options.unix_socket {
            Some(path) => server.serve_unix(path).await,
            None if options.listener_on_stdin => server.serve_vsock(listener::inherit()?, options.peer_cid).await,
            None => server.serve_vsock(listener::bind()?, options.peer_cid).await,
        }
    };
    tokio::spawn(keep_in_repair(service));
    tokio::select! {
        outcome = serve => outcome,
        _ = terminate.recv() => Ok(()),
    }
}

async fn keep_in_repair(service: Arc<Service>) {
    loop {
        tokio::time::sleep(WATCH_INTERVAL).await;
        if let Err(error) = service.router.lock().await.watch().await {
            tracing::error!("{error:#}");
        }
    }
}
