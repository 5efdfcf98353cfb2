//! Accepts the node's connections.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use hyper::server::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite, BufReader};
use tokio::net::UnixListener;
use tokio::sync::Semaphore;
use tokio_rustls::TlsAcceptor;
use tokio_vsock::VsockListener;
use vc_proto::MAX_MESSAGE_BYTES;
use vc_proto::guest_server::GuestServer;

use crate::forward::Forwarder;
use crate::service::Service;

/// The node holds one, and two while its daemon is replaced. Port-forward sessions count only during their handshake.
const MAX_CONNECTIONS: usize = 8;
const HANDSHAKE_DEADLINE: Duration = Duration::from_secs(30);
/// rustls asks for 4 KiB at a time, which would be a system call each.
const READ_AHEAD_BYTES: usize = 64 * 1024;

pub struct Server {
    tls: TlsAcceptor,
    grpc: GuestServer<Service>,
    forwarder: Arc<Forwarder>,
    slots: Arc<Semaphore>,
}

impl Server {
    pub fn new(mut tls: rustls::ServerConfig, service: Arc<Service>) -> Self {
        tls.alpn_protocols.push(kata_routes_forward::ALPN.to_vec());
        Self {
            tls: Arc::new(tls).into(),
            grpc: GuestServer::from_arc(service).max_decoding_message_size(MAX_MESSAGE_BYTES),
            forwarder: Arc::default(),
            slots: Arc::new(Semaphore::new(MAX_CONNECTIONS)),
        }
    }

    /// Workloads can reach this port over vsock loopback, so only `peer` is let as far as the handshake.
    pub async fn serve_vsock(&self, listener: VsockListener, peer: u32) -> anyhow::Result<()> {
        loop {
            let (stream, from) = listener.accept().await?;
            if from.cid() == peer {
                self.admit(stream);
            }
        }
    }

    pub async fn serve_unix(&self, path: &Path) -> anyhow::Result<()> {
        // An earlier run may have left its socket. If it can't be removed, binding says so.
        let _ = std::fs::remove_file(path);
        let listener = UnixListener::bind(path).with_context(|| format!("can't listen on {}", path.display()))?;
        loop {
            self.admit(listener.accept().await?.0);
        }
    }

    fn admit(&self, stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) {
        let Ok(slot) = self.slots.clone().try_acquire_owned() else { return };
        let (stream, forwarder) = (BufReader::with_capacity(READ_AHEAD_BYTES, stream), self.forwarder.clone());
        let (handshake, grpc) = (self.tls.accept(stream), TowerToHyperService::new(self.grpc.clone()));
        let serve = async move {
            let stream = tokio::time::timeout(HANDSHAKE_DEADLINE, handshake).await?.context("TLS failed")?;
            if stream.get_ref().1.alpn_protocol() == Some(kata_routes_forward::ALPN) {
                drop(slot);
                return forwarder.serve(stream).await;
            }
            anyhow::Ok(http2::Builder::new(TokioExecutor::new()).serve_connection(TokioIo::new(stream), grpc).await?)
        };
        tokio::spawn(async move {
            if let Err(error) = serve.await {
                tracing::warn!("a connection ended: {error:#}");
            }
        });
    }
}
