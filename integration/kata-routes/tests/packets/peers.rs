//! Stand-ins for either end of the protocol, to say what the real ones never would.

use std::sync::Arc;

use futures::stream::{self, BoxStream, StreamExt};
use hyper::server::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::service::TowerToHyperService;
use kata_routes_integration::{Guest, Site};
use kata_routes_table::{Destination, Route};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use stand_in_shim::{GUEST_SOCKET, listen};
use tokio::io::AsyncWriteExt;
use tokio::net::UnixStream;
use tokio_rustls::{TlsAcceptor, TlsConnector};
use tokio_util::task::AbortOnDropHandle;
use tonic::transport::{Channel, Endpoint};
use tonic::{Request, Response, Result, Status, Streaming};
use vc_proto::change::Kind;
use vc_proto::guest_client::GuestClient;
use vc_proto::guest_server::{self, GuestServer};
use vc_proto::{
    Ack, Change, ClaimReply, ClaimRequest, Commit, Holding, InspectRequest, ProbeReply, ProbeRequest, ScanRequest,
};

#[expect(deprecated, reason = "ring is the workspace's provider")]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn credentials() -> (Vec<CertificateDer<'static>>, PrivateKeyDer<'static>) {
    let folder = &Site::get().folder;
    let certificate = CertificateDer::from_pem_file(folder.join("tls.crt")).unwrap();
    (vec![certificate], PrivateKeyDer::from_pem_file(folder.join("tls.key")).unwrap())
}

/// Talks to a real guest daemon with the node's certificate.
pub struct Director(GuestClient<Channel>);

impl Director {
    pub fn connect(guest: &Guest) -> Self {
        let (socket, mut roots) = (guest.sandbox.folder.join(GUEST_SOCKET), RootCertStore::empty());
        vc_harness::eventually("the guest daemon", || std::os::unix::net::UnixStream::connect(&socket));
        roots.add(CertificateDer::from_pem_file(guest.sandbox.folder.join("state/identity.pem")).unwrap()).unwrap();
        let (chain, key) = credentials();
        let config = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions().unwrap();
        let tls = TlsConnector::from(Arc::new(
            config.with_root_certificates(roots).with_client_auth_cert(chain, key).unwrap(),
        ));
        let connect = tower::service_fn(move |_| {
            let (tls, socket, name) = (tls.clone(), socket.clone(), "kata-routes-guest".try_into().unwrap());
            async move { tls.connect(name, UnixStream::connect(socket).await?).await.map(TokioIo::new) }
        });
        let endpoint = Endpoint::from_static("http://localhost");
        Self(GuestClient::new(Site::get().runtime.block_on(endpoint.connect_with_connector(connect)).unwrap()))
    }

    pub fn apply(&self, changes: Vec<(Destination, Option<Route>)>, commit: Option<Commit>) -> Result<Ack> {
        let kinds = changes
            .iter()
            .map(|(to, route)| route.as_ref().map_or(Kind::Remove((*to).into()), |it| Kind::Put(it.into())));
        let changes: Vec<_> = kinds.chain(commit.map(Kind::Commit)).map(|kind| Change { kind: Some(kind) }).collect();
        Site::get().runtime.block_on(self.0.clone().apply(stream::iter(changes))).map(Response::into_inner)
    }

    pub fn scan(&self) -> Ack {
        Site::get().runtime.block_on(self.0.clone().scan(ScanRequest {})).unwrap().into_inner()
    }
}

#[derive(Clone, Copy)]
pub enum Vice {
    Silence,
    Noise,
    HugeAcknowledgement,
    EndlessInspection,
    EndlessAcknowledgements,
}

/// Takes the place of the guest's daemon.
pub fn misbehave(guest: &Guest, vice: Vice) -> AbortOnDropHandle<()> {
    let (socket, (chain, key)) = (guest.sandbox.folder.join(GUEST_SOCKET), credentials());
    let config = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions().unwrap();
    let tls = TlsAcceptor::from(Arc::new(config.with_no_client_auth().with_single_cert(chain, key).unwrap()));
    AbortOnDropHandle::new(Site::get().runtime.spawn(async move {
        let listener = listen(&socket).unwrap();
        while let Ok((mut stream, _)) = listener.accept().await {
            match vice {
                Vice::Silence => drop(tokio::io::copy(&mut stream, &mut tokio::io::sink()).await),
                Vice::Noise => drop(stream.write_all(&vec![0x5a; 8 << 20]).await),
                _ => {
                    let Ok(stream) = tls.accept(stream).await else { continue };
                    let service = TowerToHyperService::new(GuestServer::new(vice));
                    let _ =
                        http2::Builder::new(TokioExecutor::new()).serve_connection(TokioIo::new(stream), service).await;
                }
            }
        }
    }))
}

#[tonic::async_trait]
impl guest_server::Guest for Vice {
    type FollowStream = BoxStream<'static, Result<Ack>>;
    type InspectStream = BoxStream<'static, Result<Holding>>;

    async fn claim(&self, _: Request<ClaimRequest>) -> Result<Response<ClaimReply>> {
        let capabilities = if matches!(self, Self::EndlessAcknowledgements) { u32::MAX } else { 0 };
        Ok(ClaimReply { capabilities }.into())
    }

    async fn apply(&self, request: Request<Streaming<Change>>) -> Result<Response<Ack>> {
        let warning = match self {
            Self::HugeAcknowledgement => "x".repeat(3 << 20),
            Self::EndlessAcknowledgements => String::new(),
            _ => "\x1b[2Jboo".into(),
        };
        let mut changes = request.into_inner();
        while let Some(change) = changes.message().await? {
            if let Some(Kind::Commit(Commit { generation, digest, .. })) = change.kind {
                return Ok(Ack { generation, digest, repairs: u32::MAX, warning }.into());
            }
        }
        Err(Status::aborted("no commit"))
    }

    async fn follow(&self, _: Request<Streaming<Change>>) -> Result<Response<Self::FollowStream>> {
        Ok(stream::repeat(Ok(Ack::default())).take(500_000).boxed().into())
    }

    async fn scan(&self, _: Request<ScanRequest>) -> Result<Response<Ack>> {
        Ok(Ack::default().into())
    }

    async fn inspect(&self, _: Request<InspectRequest>) -> Result<Response<Self::InspectStream>> {
        let fault = Holding { kind: Some(vc_proto::holding::Kind::Fault("x".repeat(1000))) };
        Ok(stream::repeat(Ok(fault)).take(500_000).boxed().into())
    }

    async fn probe(&self, _: Request<ProbeRequest>) -> Result<Response<ProbeReply>> {
        Ok(ProbeReply::default().into())
    }
}
