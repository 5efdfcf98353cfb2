//! The port that tenants' apiservers call. The TLS server name says which tenant a connection is for, so one that
//! reaches the wrong replica is passed on unopened.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{bail, ensure};
use rustls::server::{Accepted, Acceptor};
use syncer_engine::{Engine, Platform};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout_at};
use tokio_rustls::StartHandshake;

use super::membership::Peers;
use super::watched::holder_of;
use crate::tenant::{Endpoint, Identity, MAX_HELLO, converse, show_discovery, tenant_named};

/// Connections that are not, or not yet, one of this replica's tenants'.
const MAX_UNSORTED: usize = 4096;
const MAX_UNSORTED_OF_ONE_PEER: usize = 256;
/// Long enough for a tenant to move between replicas, so that its callers only wait.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(8);
const RETRY_PAUSE: Duration = Duration::from_millis(50);

pub async fn serve(listener: Arc<TcpListener>, engine: Arc<Engine>, identity: Arc<Identity>, peers: Peers) {
    let (mut connections, mut by_peer) = (JoinSet::new(), HashMap::<IpAddr, Arc<()>>::new());
    loop {
        while connections.try_join_next().is_some() {}
        by_peer.retain(|_, connections| Arc::strong_count(connections) > 1);
        match listener.accept().await {
            Ok((stream, peer)) if connections.len() < MAX_UNSORTED => {
                let counted = by_peer.entry(peer.ip()).or_default().clone();
                if Arc::strong_count(&counted) > MAX_UNSORTED_OF_ONE_PEER {
                    continue;
                }
                let (engine, identity, peers) = (engine.clone(), identity.clone(), peers.clone());
                connections.spawn(async move {
                    let _counted = counted;
                    if let Err(error) = route(&engine, identity, &peers, stream, peer).await {
                        tracing::debug!(%peer, %error, "dropped a connection");
                    }
                });
            }
            Ok(_) => {}
            // Descriptors have run out, and trying again at once would spin.
            Err(_) => tokio::time::sleep(RETRY_PAUSE).await,
        }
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
    let (hello, received) = timeout_at(deadline, read_hello(&mut stream)).await??;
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

async fn read_hello(stream: &mut TcpStream) -> anyhow::Result<(Accepted, Vec<u8>)> {
    let (mut acceptor, mut received) = (Acceptor::default(), Vec::with_capacity(2048));
    loop {
        let known = received.len();
        ensure!(known < MAX_HELLO && stream.read_buf(&mut received).await? > 0, "no TLS hello came");
        let mut new = &received[known..];
        while !new.is_empty() && acceptor.read_tls(&mut new)? > 0 {}
        match acceptor.accept() {
            Ok(Some(hello)) => return Ok((hello, received)),
            Ok(None) => {}
            Err((error, _)) => bail!(error),
        }
    }
}
