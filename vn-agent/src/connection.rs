//! One connection from a tenant's apiserver: TLS, identity, then HTTP.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;

use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::net::TcpStream;
use tokio::time::timeout;
use vc_tenancy::Pin;

use crate::agent::Agent;
use crate::tenant::Tenant;
use crate::tls::{ClientSide, HTTP2, TlsStream};
use crate::{api, long_url};
use vc_daemon::door::Stranger;

/// Room for the longest URL that hyper reads, of 64 KiB, and the headers.
const MAX_HEAD: u32 = 80 * 1024;
/// What an HTTP/2 stream may have waiting for a slow reader.
const MAX_UNSENT: usize = 64 * 1024;

pub async fn serve(agent: Arc<Agent>, socket: TcpStream, stranger: Stranger) {
    let peer = stranger.address;
    let greeting = timeout(agent.options.handshake_timeout, greet(&agent, socket));
    let greeting = stranger.evicted.run_until_cancelled(greeting).await.and_then(Result::ok);
    drop(stranger);
    let (stream, pin, tenant) = match greeting.unwrap_or(Err(io::ErrorKind::TimedOut.into())) {
        Ok(greeted) => greeted,
        Err(error) => {
            agent.failed_handshakes.inc();
            return tracing::debug!(%peer, %error, "a handshake failed");
        }
    };
    let Ok(_place) = tenant.connections.try_acquire() else {
        return tracing::debug!(tenant = tenant.name, "too many connections");
    };
    let served = tenant.cut_off.run_until_cancelled(speak_http(&agent, stream, pin, &tenant)).await;
    if let Some(Err(error)) = served {
        tracing::debug!(tenant = tenant.name, %error, "a connection failed");
    }
}

async fn greet(agent: &Agent, socket: TcpStream) -> io::Result<(TlsStream<ClientSide>, Pin, Arc<Tenant>)> {
    let stream = TlsStream::handshake(socket, ClientSide::new(agent.tls.clone()).map_err(io::Error::other)?).await?;
    let leaf = stream.state().peer_certificates().and_then(<[_]>::first).ok_or(io::ErrorKind::PermissionDenied)?;
    let pin = Pin::of_certificate(leaf);
    // A resumed handshake has not been through the verifier.
    let tenant = agent.directory.identify(&pin).ok_or(io::ErrorKind::PermissionDenied)?;
    Ok((stream, pin, tenant))
}

async fn speak_http(
    agent: &Arc<Agent>,
    mut stream: TlsStream<ClientSide>,
    pin: Pin,
    tenant: &Arc<Tenant>,
) -> anyhow::Result<()> {
    let is_http2 = stream.state().alpn_protocol() == Some(HTTP2);
    // Commands come over HTTP/1.1, with a connection for each.
    let mut long_query = None;
    if !is_http2 {
        long_query =
            timeout(agent.options.handshake_timeout, long_url::take_query(&mut stream, &tenant.long_urls)).await??;
    }
    let caller = (agent.clone(), tenant.clone(), long_query.as_mut().map(|query| std::mem::take(&mut query.text)));
    let service = service_fn(move |request| {
        let (agent, tenant, query) = caller.clone();
        // A connection can outlive its certificate's pin.
        let still_pinned = agent.directory.identify(&pin).is_some_and(|holder| Arc::ptr_eq(&holder, &tenant));
        Box::pin(async move { Ok::<_, Infallible>(api::answer(&agent, &tenant, still_pinned, request, query).await) })
    });
    if !is_http2 {
        let mut http = http1::Builder::new();
        // Without it hyper would copy a body, and the copy would count towards no limit.
        http.writev(true);
        http.timer(TokioTimer::new())
            .header_read_timeout(agent.options.handshake_timeout)
            .max_buf_size(MAX_HEAD as usize);
        return Ok(http.serve_connection(TokioIo::new(stream), service).with_upgrades().await?);
    }
    let mut http = http2::Builder::new(TokioExecutor::new());
    http.max_header_list_size(MAX_HEAD).max_send_buf_size(MAX_UNSENT);
    let mut connection = Box::pin(http.serve_connection(TokioIo::new(stream), service));
    if let Some(ended) = agent.draining.run_until_cancelled(&mut connection).await {
        return Ok(ended?);
    }
    connection.as_mut().graceful_shutdown();
    Ok(connection.await?)
}
