//! gRPC's transport, with small buffers.

use std::sync::Arc;
use std::task::{Context, Poll};

use anyhow::anyhow;
use futures::future::BoxFuture;
use http::{Request, Response, Uri};
use hyper::body::Incoming;
use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::sync::{CancellationToken, DropGuard};
use tonic::body::Body;

use super::tame;

/// For headers, and for every reply but a route.
pub const MAX_SMALL_BYTES: u32 = 4096;
/// Flow control: what the peer may send before we have read it.
const WINDOW_BYTES: u32 = 64 * 1024;

/// One HTTP/2 connection, which ends with its last clone. Unlike tonic's, it does not reconnect unnoticed.
#[derive(Clone)]
pub struct Channel {
    sender: http2::SendRequest<Body>,
    pub closed: CancellationToken,
    _close_on_drop: Arc<DropGuard>,
}

impl Channel {
    pub async fn open(stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) -> anyhow::Result<Self> {
        let (sender, connection) = http2::Builder::new(TokioExecutor::new())
            .max_header_list_size(MAX_SMALL_BYTES)
            .initial_connection_window_size(WINDOW_BYTES)
            .initial_stream_window_size(WINDOW_BYTES)
            .max_send_buf_size(WINDOW_BYTES as usize)
            .handshake(TokioIo::new(stream))
            .await?;
        let closed = CancellationToken::new();
        let token = closed.clone();
        tokio::spawn(async move {
            token.run_until_cancelled(connection).await;
            token.cancel();
        });
        Ok(Self { sender, _close_on_drop: Arc::new(closed.clone().drop_guard()), closed })
    }
}

impl tower::Service<Request<Body>> for Channel {
    type Response = Response<Incoming>;
    type Error = hyper::Error;
    type Future = BoxFuture<'static, hyper::Result<Response<Incoming>>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<hyper::Result<()>> {
        self.sender.poll_ready(context)
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        Box::pin(self.sender.send_request(request))
    }
}

pub fn origin() -> Uri {
    Uri::from_static("http://localhost")
}

pub fn explain(status: tonic::Status) -> anyhow::Error {
    let cause = std::iter::successors(std::error::Error::source(&status), |error| error.source()).last();
    anyhow!("{}", tame(&cause.map_or_else(|| status.message().to_owned(), ToString::to_string)))
}
