//! The port that tenants' apiservers call. The TLS server name says which tenant a connection is for, so one that
//! reaches the wrong replica is passed on unopened.

mod admission;
mod identity;
mod resource_metrics;

use std::collections::HashMap;
use std::convert::Infallible;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{bail, ensure};
use http::{Request, Response, StatusCode};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use rustls::server::{Accepted, Acceptor};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout, timeout_at};
use tokio_rustls::StartHandshake;

pub use self::admission::PROBE;
pub use self::identity::{Endpoint, Identity};
pub use self::resource_metrics::METRICS_GROUP;
use crate::shard::{Membership, holder_of};
use crate::shared::Shared;
use crate::tenant::Tenant;

/// Connections that are not, or not yet, one of this replica's tenants'.
const MAX_UNSORTED: usize = 4096;
const MAX_UNSORTED_OF_ONE_PEER: usize = 256;
const MAX_HELLO: usize = 16 << 10;
/// Long enough for a tenant to move between replicas, so that its callers only wait.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(8);
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);
const RETRY_PAUSE: Duration = Duration::from_millis(50);

/// The tenant's Service, in its `kube-system`, that stands for the syncer.
pub fn service_name(vc_uid: &str) -> String {
    format!("vc-syncer-{vc_uid}")
}

pub async fn serve(listener: &TcpListener, shared: &Arc<Shared>, membership: &Arc<Membership>) {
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
                let (shared, membership) = (shared.clone(), membership.clone());
                connections.spawn(async move {
                    let _counted = counted;
                    if let Err(error) = route(&shared, &membership, stream, peer).await {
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
    shared: &Shared,
    membership: &Membership,
    mut stream: TcpStream,
    peer: SocketAddr,
) -> anyhow::Result<()> {
    stream.set_nodelay(true)?;
    let deadline = Instant::now() + HANDSHAKE_TIMEOUT;
    let (hello, received) = timeout_at(deadline, read_hello(&mut stream)).await??;
    let name = hello.client_hello().server_name().unwrap_or_default().to_owned();
    let uid = name.strip_prefix(&service_name("")).and_then(|name| name.strip_suffix(identity::SERVER_DOMAIN));
    let Some(uid) = uid else {
        return timeout_at(deadline, show_discovery(shared, StartHandshake::from_parts(hello, stream))).await?;
    };
    loop {
        if let Some(tenant) = shared.tenant(uid)
            && let Some((trust, permit)) = tenant.endpoint.admit_connection()
        {
            tenant.clone().spawn(async move {
                let _ = converse(&tenant, &trust, StartHandshake::from_parts(hello, stream)).await;
                drop(permit);
            });
            return Ok(());
        }
        let (others, holder) = (membership.others(), holder_of(shared, uid));
        let is_passed_on = others.iter().any(|other| other.address.is_some_and(|address| address.ip() == peer.ip()));
        let address =
            others.iter().find(|other| Some(&other.identity) == holder.as_ref()).and_then(|other| other.address);
        if let Some(address) = address.filter(|_| !is_passed_on)
            && let Ok(mut upstream) = timeout_at(deadline, TcpStream::connect(address)).await?
        {
            upstream.set_nodelay(true)?;
            upstream.write_all(&received).await?;
            return pass_on(shared, uid, holder, stream, upstream).await;
        }
        ensure!(Instant::now() < deadline, "no replica serves {uid}");
        tokio::time::sleep(RETRY_PAUSE).await;
    }
}

/// An apiserver checks that an aggregated API is available without naming its server, and so its tenant.
/// Such a caller gets the one document that is the same for all.
async fn show_discovery(shared: &Shared, handshake: StartHandshake<TcpStream>) -> anyhow::Result<()> {
    let stream = handshake.into_stream(shared.identity.anonymous_tls()?).await?;
    let service = service_fn(|request: Request<Incoming>| async move {
        let document = resource_metrics::discovery_at(request.uri().path());
        Ok::<_, Infallible>(respond(document.ok_or_else(unauthorized)))
    });
    let mut http = hyper::server::conn::http1::Builder::new();
    Ok(http.keep_alive(false).max_buf_size(MAX_HELLO).serve_connection(TokioIo::new(stream), service).await?)
}

/// Ends when the tenant moves on, since a replica that has died or is frozen closes nothing.
async fn pass_on(
    shared: &Shared,
    uid: &str,
    holder: Option<String>,
    mut stream: TcpStream,
    mut upstream: TcpStream,
) -> anyhow::Result<()> {
    let has_moved = async {
        while holder_of(shared, uid) == holder {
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

async fn converse(
    tenant: &Tenant,
    trust: &identity::Trust,
    handshake: StartHandshake<TcpStream>,
) -> anyhow::Result<()> {
    let stream = timeout(HANDSHAKE_TIMEOUT, handshake.into_stream(trust.tls.clone())).await??;
    let client = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
    let is_front_proxy = client.is_some_and(|certificate| trust.is_front_proxy(certificate));
    let service =
        service_fn(|request| async move { Ok::<_, Infallible>(answer(tenant, is_front_proxy, request).await) });
    let mut http = hyper::server::conn::http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT).max_buf_size(64 << 10);
    let mut connection = std::pin::pin!(http.serve_connection(TokioIo::new(stream), service));
    if let Some(ended) = tenant.closing.run_until_cancelled(connection.as_mut()).await {
        return Ok(ended?);
    }
    connection.as_mut().graceful_shutdown();
    Ok(connection.await?)
}

async fn answer(tenant: &Tenant, is_front_proxy: bool, request: Request<Incoming>) -> Response<String> {
    let result = if tenant.shared.identity.is_webhook_path(&tenant.profile.uid, request.uri().path()) {
        admission::answer(tenant, request.into_body()).await
    } else if is_front_proxy {
        resource_metrics::answer(tenant, request.method(), request.uri()).await
    } else {
        Err(unauthorized())
    };
    respond(result)
}

fn unauthorized() -> Failure {
    Failure(StatusCode::UNAUTHORIZED, "only this tenant's apiserver is served".into())
}

fn respond(result: Result<Value, Failure>) -> Response<String> {
    let (code, body) = result.map_or_else(|failure| (failure.0, failure.status()), |body| (StatusCode::OK, body));
    let mut response = Response::new(body.to_string());
    *response.status_mut() = code;
    response.headers_mut().insert(http::header::CONTENT_TYPE, http::HeaderValue::from_static("application/json"));
    response
}

struct Failure(StatusCode, String);

impl Failure {
    fn status(&self) -> Value {
        let reason = self.0.canonical_reason().unwrap_or_default().replace(' ', "");
        json!({"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": self.0.as_u16(), "reason": reason, "message": self.1})
    }
}
