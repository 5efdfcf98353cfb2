//! Accepts the node's connections.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use hyper::server::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::UnixListener;
use tokio::sync::Semaphore;
use tokio_rustls::TlsAcceptor;
use tokio_vsock::{VMADDR_CID_ANY, VsockAddr, VsockListener};
use vc_proto::guest_server::GuestServer;
use vc_proto::{MAX_MESSAGE_BYTES, VSOCK_PORT};

use crate::service::Service;

/// The node holds one, and two while its daemon is replaced.
const MAX_CONNECTIONS: usize = 8;
const HANDSHAKE_DEADLINE: Duration = Duration::from_secs(30);

pub struct Server {
    tls: TlsAcceptor,
    grpc: GuestServer<Service>,
    slots: Arc<Semaphore>,
}

impl Server {
    pub fn new(tls: rustls::ServerConfig, service: Arc<Service>) -> Self {
        Self {
            tls: Arc::new(tls).into(),
            grpc: GuestServer::from_arc(service).max_decoding_message_size(MAX_MESSAGE_BYTES),
            slots: Arc::new(Semaphore::new(MAX_CONNECTIONS)),
        }
    }

    /// Workloads can reach this port over vsock loopback, so only `peer` is let as far as the handshake.
    pub async fn serve_vsock(&self, peer: u32) -> anyhow::Result<()> {
        let listener = VsockListener::bind(VsockAddr::new(VMADDR_CID_ANY, VSOCK_PORT))
            .with_context(|| format!("can't listen on vsock port {VSOCK_PORT}"))?;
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
        let (handshake, grpc) = (self.tls.accept(stream), TowerToHyperService::new(self.grpc.clone()));
        let serve = async move {
            let stream = tokio::time::timeout(HANDSHAKE_DEADLINE, handshake).await?.context("TLS failed")?;
            anyhow::Ok(http2::Builder::new(TokioExecutor::new()).serve_connection(TokioIo::new(stream), grpc).await?)
        };
        tokio::spawn(async move {
            if let Err(error) = serve.await {
                tracing::warn!("a connection ended: {error:#}");
            }
            drop(slot);
        });
    }
}
