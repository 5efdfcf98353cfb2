//! The port that tenants' apiservers call. The TLS server name says which tenant a connection is for, so one that
//! reaches the wrong replica is passed on unopened.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::ensure;
use syncer_engine::{Engine, Platform};
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout_at};
use tokio_rustls::StartHandshake;
use vc_daemon::door::{self, Strangers};

use super::membership::Peers;
use super::watched::holder_of;
use crate::tenant::{Endpoint, Identity, converse, show_discovery, tenant_named};

/// Long enough for a tenant to move between replicas, so that its callers only wait.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(8);
const RETRY_PAUSE: Duration = Duration::from_millis(50);

pub async fn serve(listener: Arc<TcpListener>, engine: Arc<Engine>, identity: Arc<Identity>, peers: Peers) {
    let (mut connections, strangers) = (JoinSet::new(), Strangers::default());
    loop {
        let (stream, peer) = door::accept(&listener).await;
        while connections.try_join_next().is_some() {}
        // It stays one until it is one of this replica's tenants', so also while it is passed on.
        let stranger = strangers.admit(peer.ip());
        let (engine, identity, peers) = (engine.clone(), identity.clone(), peers.clone());
        connections.spawn(async move {
            let routed = stranger.evicted.run_until_cancelled(route(&engine, identity, &peers, stream, peer)).await;
            if let Some(Err(error)) = routed {
                tracing::debug!(%peer, %error, "dropped a connection");
            }
            drop(stranger);
        });
    }
}

async fn route(
    engine: &Engine,
    identity: Arc<Identity>,
    peers: &Peers,
    mut stream: TcpStream,
    peer: SocketAddr,
) -> anyhow::Result<()> {
    stream.set_nodelay(true)?;
    let deadline = Instant::now() + HANDSHAKE_TIMEOUT;
    let mut received = Vec::new();
    let hello = timeout_at(deadline, door::read_hello(&mut stream, &mut received)).await??;
    let name = hello.client_hello().server_name().unwrap_or_default().to_owned();
    let Some(uid) = tenant_named(&name) else {
        return timeout_at(deadline, show_discovery(&identity, StartHandshake::from_parts(hello, stream))).await?;
    };
    loop {
        if let Some((tenant, tasks)) = engine.connected(uid)
            && let Some((trust, permit)) = tenant.state::<Endpoint>().admit_connection()
        {
            tasks.clone().spawn(async move {
                let _ = converse(&tenant, &tasks, &identity, &trust, StartHandshake::from_parts(hello, stream)).await;
                drop(permit);
            });
            return Ok(());
        }
        let (others, holder) = (peers.others(), holder_of(&engine.platform, uid));
        let is_passed_on = others.iter().any(|other| other.address.is_some_and(|address| address.ip() == peer.ip()));
        let address =
            others.iter().find(|other| Some(&other.identity) == holder.as_ref()).and_then(|other| other.address);
        if let Some(address) = address.filter(|_| !is_passed_on)
            && let Ok(mut upstream) = timeout_at(deadline, TcpStream::connect(address)).await?
        {
            upstream.set_nodelay(true)?;
            upstream.write_all(&received).await?;
            return pass_on(&engine.platform, uid, holder, stream, upstream).await;
        }
        ensure!(Instant::now() < deadline, "no replica serves {uid}");
        tokio::time::sleep(RETRY_PAUSE).await;
    }
}

/// Ends when the tenant moves on, since a replica that has died or is frozen closes nothing.
async fn pass_on(
    platform: &Platform,
    uid: &str,
    holder: Option<String>,
    mut stream: TcpStream,
    mut upstream: TcpStream,
) -> anyhow::Result<()> {
    let has_moved = async {
        while holder_of(platform, uid) == holder {
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    };
    tokio::select! {
        copied = tokio::io::copy_bidirectional(&mut stream, &mut upstream) => Ok(copied.map(drop)?),
        () = has_moved => Ok(()),
    }
}
