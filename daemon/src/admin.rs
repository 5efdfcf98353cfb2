//! The admin port: `/healthz`, `/livez`, `/readyz` and `/metrics`.

use std::convert::Infallible;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Context;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Response, StatusCode};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use prometheus_client::registry::Registry;
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::Semaphore;

/// Probes and scrapes are few, and each takes a moment.
const MAX_CONNECTIONS: usize = 64;
const CONNECTION_DEADLINE: Duration = Duration::from_secs(5);
/// Accepting fails when descriptors run out, and trying again at once would spin.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// What `/readyz` answers. It starts as not ready.
#[derive(Clone, Debug, Default)]
pub struct Readiness(Arc<AtomicBool>);

impl Readiness {
    pub fn set(&self, ready: bool) {
        self.0.store(ready, Ordering::Relaxed);
    }

    pub fn is_ready(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

/// All addresses of the family of the pod's own, at which the kubelet probes it.
pub fn any_address(pod_ip: IpAddr, port: u16) -> SocketAddr {
    SocketAddr::new(if pod_ip.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() }, port)
}

/// Serves the admin port in the background for as long as the runtime lives, and returns its address.
///
/// The port can be shared, so that a pod on the host network can start before its predecessor has gone.
pub fn serve_admin(address: SocketAddr, registry: Registry, readiness: Readiness) -> anyhow::Result<SocketAddr> {
    let listener = listen(address).with_context(|| format!("can't listen on {address}"))?;
    let bound = listener.local_addr()?;
    tokio::spawn(accept(listener, Arc::new(registry), readiness));
    Ok(bound)
}

fn listen(address: SocketAddr) -> std::io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.set_reuseport(true)?;
    socket.bind(address)?;
    socket.listen(128)
}

async fn accept(listener: TcpListener, registry: Arc<Registry>, readiness: Readiness) {
    let slots = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(slot) = slots.clone().acquire_owned().await {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_PAUSE).await;
            continue;
        };
        let (registry, readiness) = (registry.clone(), readiness.clone());
        let service = service_fn(move |request| {
            std::future::ready(Ok::<_, Infallible>(answer(request.uri().path(), &registry, &readiness)))
        });
        tokio::spawn(async move {
            let connection = http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(stream), service);
            if let Ok(Err(error)) = tokio::time::timeout(CONNECTION_DEADLINE, connection).await {
                tracing::debug!(%error, "an admin connection failed");
            }
            drop(slot);
        });
    }
}

fn answer(path: &str, registry: &Registry, readiness: &Readiness) -> Response<String> {
    match path {
        "/readyz" if !readiness.is_ready() => plain(StatusCode::SERVICE_UNAVAILABLE, "not ready"),
        "/healthz" | "/livez" | "/readyz" => plain(StatusCode::OK, "ok"),
        "/metrics" => {
            let mut response = Response::new(String::new());
            response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(OPEN_METRICS));
            match prometheus_client::encoding::text::encode(response.body_mut(), registry) {
                Ok(()) => response,
                Err(_) => plain(StatusCode::INTERNAL_SERVER_ERROR, "can't encode the metrics"),
            }
        }
        _ => plain(StatusCode::NOT_FOUND, "not found"),
    }
}

fn plain(status: StatusCode, text: &str) -> Response<String> {
    let mut response = Response::new(format!("{text}\n"));
    *response.status_mut() = status;
    response
}

#[cfg(test)]
mod tests {
    use prometheus_client::metrics::counter::Counter;
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::TcpStream;

    use super::*;

    async fn get(address: SocketAddr, path: &str) -> String {
        let mut stream = TcpStream::connect(address).await.unwrap();
        stream.write_all(format!("GET {path} HTTP/1.1\r\nHost: admin\r\n\r\n").as_bytes()).await.unwrap();
        let mut response = String::new();
        stream.read_to_string(&mut response).await.unwrap();
        response
    }

    #[tokio::test]
    async fn serves_health_readiness_and_metrics() {
        let (mut registry, readiness, pods) = (Registry::default(), Readiness::default(), Counter::<u64>::default());
        registry.register("pods", "Pods seen", pods.clone());
        let address = serve_admin(([127, 0, 0, 1], 0).into(), registry, readiness.clone()).unwrap();

        assert!(get(address, "/healthz").await.starts_with("HTTP/1.1 200"));
        assert!(get(address, "/readyz").await.starts_with("HTTP/1.1 503"));
        readiness.set(true);
        pods.inc();
        assert!(get(address, "/readyz").await.starts_with("HTTP/1.1 200"));
        assert!(get(address, "/metrics").await.contains("\npods_total 1\n"));
        assert!(get(address, "/debug").await.starts_with("HTTP/1.1 404"));
    }
}
