//! A plain HTTP server for small pages that are made on the spot.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use http::{Response, StatusCode};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::Semaphore;

/// Requests are few, and each takes a moment.
const MAX_CONNECTIONS: usize = 64;
const CONNECTION_DEADLINE: Duration = Duration::from_secs(5);
/// Accepting fails when descriptors run out, and trying again at once would spin.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

type Pages = dyn Fn(&str) -> Response<String> + Send + Sync;

/// Answers for each path in the background, for as long as the runtime lives, and returns the address.
///
/// The port can be shared, so that a pod on the host network can start before its predecessor has gone.
pub fn serve_pages(
    address: SocketAddr,
    answer: impl Fn(&str) -> Response<String> + Send + Sync + 'static,
) -> anyhow::Result<SocketAddr> {
    let listener = listen(address).with_context(|| format!("can't listen on {address}"))?;
    let bound = listener.local_addr()?;
    tokio::spawn(accept(listener, Arc::new(answer)));
    Ok(bound)
}

fn listen(address: SocketAddr) -> std::io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.set_reuseport(true)?;
    socket.bind(address)?;
    socket.listen(128)
}

async fn accept(listener: TcpListener, answer: Arc<Pages>) {
    let slots = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(slot) = slots.clone().acquire_owned().await {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_PAUSE).await;
            continue;
        };
        let answer = answer.clone();
        let service = service_fn(move |request| std::future::ready(Ok::<_, Infallible>(answer(request.uri().path()))));
        tokio::spawn(async move {
            let connection = http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(stream), service);
            if let Ok(Err(error)) = tokio::time::timeout(CONNECTION_DEADLINE, connection).await {
                tracing::debug!(%error, "a connection failed");
            }
            drop(slot);
        });
    }
}

pub fn plain(status: StatusCode, text: &str) -> Response<String> {
    let mut response = Response::new(format!("{text}\n"));
    *response.status_mut() = status;
    response
}
