//! Answers the calls of a tenant's apiserver.

use std::convert::Infallible;
use std::time::Duration;

use http::{Request, Response, StatusCode};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use serde_json::Value;
use syncer_engine::{Context, Tasks};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::StartHandshake;

use super::failure::Failure;
use super::identity::{Identity, Trust};
use super::{admission, conversion, resource_metrics};

const MAX_HEAD: usize = 16 << 10;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(8);
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);

/// An apiserver checks that an aggregated API is available without naming its server, and so its tenant.
/// Such a caller gets the one document that is the same for all.
pub async fn show_discovery(identity: &Identity, handshake: StartHandshake<TcpStream>) -> anyhow::Result<()> {
    let stream = handshake.into_stream(identity.anonymous_tls()?).await?;
    let service = service_fn(|request: Request<Incoming>| async move {
        let document = resource_metrics::discovery_at(request.uri().path());
        Ok::<_, Infallible>(respond(document.ok_or_else(unauthorized)))
    });
    let mut http = hyper::server::conn::http1::Builder::new();
    Ok(http.keep_alive(false).max_buf_size(MAX_HEAD).serve_connection(TokioIo::new(stream), service).await?)
}

pub async fn converse(
    tenant: &Context,
    tasks: &Tasks,
    identity: &Identity,
    trust: &Trust,
    handshake: StartHandshake<TcpStream>,
) -> anyhow::Result<()> {
    let stream = timeout(HANDSHAKE_TIMEOUT, handshake.into_stream(trust.tls.clone())).await??;
    let client = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
    let is_front_proxy = client.is_some_and(|certificate| trust.is_front_proxy(certificate));
    let service =
        service_fn(
            |request| async move { Ok::<_, Infallible>(answer(tenant, identity, is_front_proxy, request).await) },
        );
    let mut http = hyper::server::conn::http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT).max_buf_size(64 << 10);
    let mut connection = std::pin::pin!(http.serve_connection(TokioIo::new(stream), service));
    if let Some(ended) = tasks.closing.run_until_cancelled(connection.as_mut()).await {
        return Ok(ended?);
    }
    connection.as_mut().graceful_shutdown();
    Ok(connection.await?)
}

async fn answer(
    tenant: &Context,
    identity: &Identity,
    is_front_proxy: bool,
    request: Request<Incoming>,
) -> Response<String> {
    let result = if identity.is_webhook_path(&tenant.profile.uid, request.uri().path()) {
        admission::answer(tenant, request.into_body()).await
    } else if let Some(crd) = identity.converted_at(&tenant.profile.uid, request.uri().path()).map(str::to_owned) {
        conversion::answer(tenant, &crd, request.into_body()).await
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
