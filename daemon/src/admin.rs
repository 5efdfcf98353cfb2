//! The admin port: `/healthz`, `/livez`, `/readyz` and `/metrics`.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use http::header::CONTENT_TYPE;
use http::{HeaderValue, Response, StatusCode};
use prometheus_client::registry::Registry;

use crate::pages::{plain, serve_pages};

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
pub fn serve_admin(address: SocketAddr, registry: Registry, readiness: Readiness) -> anyhow::Result<SocketAddr> {
    serve_pages(address, move |path| answer(path, &registry, &readiness))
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
