//! The kubelet or the super apiserver. Every request has a connection of its own, so tenants share none, and a refused
//! upgrade leaves none open.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use bytes::Bytes;
use futures::FutureExt;
use futures::future::BoxFuture;
use http::header::HOST;
use http::{HeaderMap, Method, Request, Response, StatusCode};
use http_body_util::{BodyExt, Empty, Limited};
use hyper::body::Incoming;
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use kube::client::ConfigExt;
use kube::client::middleware::AuthLayer;
use kube::config::AuthInfo;
use rustls::ClientConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tower::{BoxError, Layer, ServiceExt};
use vn_agent_protocol::Refusal;
use vn_agent_protocol::names::PodNames;
use vn_agent_protocol::route::{Dialect, PodRequest, Report};

use crate::long_url;
use crate::options::{Kubelet, Options, UpstreamKind};
use crate::tls::{PinsOrAuthorities, TlsStream, UpstreamSide};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
/// For everything but logs, whose headers may wait for the first line.
pub const ANSWER_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_ERROR: usize = 256 * 1024;
/// Several times the cAdvisor metrics of a full node.
const MAX_REPORT: usize = 64 << 20;
/// What a log stream may read ahead of its client.
const READ_AHEAD: usize = 64 * 1024;

pub struct Upstream {
    first: Server,
    /// For a kubelet that signs its own certificate, as kubeadm's do. The super apiserver has its own way to trust it.
    detour: Option<Server>,
    is_detour_logged: AtomicBool,
}

struct Server {
    dialect: Dialect,
    host: String,
    port: u16,
    authority: String,
    /// An apiserver's URL may have a path.
    prefix: String,
    /// Where the kubelet's own routes begin.
    kubelet_root: String,
    server_name: ServerName<'static>,
    tls: Arc<ClientConfig>,
    credentials: Option<AuthLayer>,
}

impl Upstream {
    pub fn new(options: &Options, apiserver: &kube::Config) -> anyhow::Result<Self> {
        let server = |dialect| Server::new(dialect, options, apiserver);
        // An operator who has said how to verify the kubelet is to learn when that fails.
        let is_told = options.kubelet.certificate_authority.is_some() || options.kubelet.server_name.is_some();
        let (first, detour) = match options.upstream {
            UpstreamKind::Auto if !is_told => (server(Dialect::Kubelet)?, Some(server(Dialect::Apiserver)?)),
            UpstreamKind::Auto | UpstreamKind::Kubelet => (server(Dialect::Kubelet)?, None),
            UpstreamKind::Apiserver => (server(Dialect::Apiserver)?, None),
        };
        Ok(Self { first, detour, is_detour_logged: AtomicBool::new(false) })
    }

    pub async fn ask_for_pod(
        &self,
        method: Method,
        wanted: &PodRequest,
        names: &PodNames,
        headers: HeaderMap,
    ) -> Result<Response<Incoming>, Refusal> {
        let (server, stream) = self.connect().await.map_err(unreachable)?;
        let wanted = PodRequest { pod: names.name.clone(), ..wanted.clone() };
        let target = format!("{}{}", server.prefix, wanted.upstream_target(server.dialect, &names.super_namespace));
        let mut request = Request::new(Empty::new());
        (*request.method_mut(), *request.headers_mut()) = (method, headers);
        server.send(stream, request, &target).await.map_err(unreachable)
    }

    pub async fn scrape(&self, report: Report) -> Result<Bytes, Refusal> {
        let scrape = async {
            let (server, stream) = self.connect().await?;
            let target = format!("{}{}{}", server.prefix, server.kubelet_root, report.path());
            let response = server.send(stream, Request::new(Empty::new()), &target).await?;
            ensure!(response.status() == StatusCode::OK, "{} gave {}", report.path(), response.status());
            collect(response, MAX_REPORT).await
        };
        timeout(ANSWER_TIMEOUT, scrape).await.map_err(unreachable)?.map_err(unreachable)
    }

    async fn connect(&self) -> anyhow::Result<(&Server, TlsStream<UpstreamSide>)> {
        match (self.first.connect().await, &self.detour) {
            (Err(error), Some(detour)) if is_unverified(&error) => {
                if !self.is_detour_logged.swap(true, Relaxed) {
                    tracing::info!(%error, "the kubelet can't be verified, so pods are reached through the apiserver");
                }
                Ok((detour, detour.connect().await?))
            }
            (stream, _) => Ok((&self.first, stream?)),
        }
    }
}

fn is_unverified(error: &anyhow::Error) -> bool {
    let cause = error.downcast_ref::<io::Error>().and_then(|error| error.get_ref()?.downcast_ref());
    matches!(cause, Some(rustls::Error::InvalidCertificate(_)))
}

impl Server {
    fn new(dialect: Dialect, options: &Options, apiserver: &kube::Config) -> anyhow::Result<Self> {
        let (config, kubelet_root) = match dialect {
            Dialect::Kubelet => (kubelet_config(&options.kubelet, apiserver)?, String::new()),
            Dialect::Apiserver => (apiserver.clone(), format!("/api/v1/nodes/{}/proxy", options.node_name)),
        };
        let url = &config.cluster_url;
        let authority = url.authority().context("the upstream's URL has no host")?;
        let host = authority.host().trim_matches(['[', ']']).to_owned();
        let server_name = config.tls_server_name.clone().unwrap_or(host.clone());
        let mut tls = config.rustls_client_config().context("can't set up TLS to the upstream")?;
        tls.alpn_protocols.clear();
        if let (Dialect::Kubelet, Some(file), Some(certificates)) =
            (dialect, &options.kubelet.certificate_authority, &config.root_cert)
        {
            let verifier =
                PinsOrAuthorities::new(certificates).with_context(|| format!("can't use {}", file.display()))?;
            tls.dangerous().set_certificate_verifier(Arc::new(verifier));
        }
        Ok(Self {
            dialect,
            host,
            port: authority.port_u16().unwrap_or(443),
            authority: authority.to_string(),
            prefix: url.path().trim_end_matches('/').to_owned(),
            kubelet_root,
            server_name: server_name.try_into().context("the upstream's server name is not valid")?,
            tls: Arc::new(tls),
            credentials: config.auth_layer()?,
        })
    }

    async fn send(
        &self,
        mut stream: TlsStream<UpstreamSide>,
        mut request: Request<Empty<Bytes>>,
        target: &str,
    ) -> anyhow::Result<Response<Incoming>> {
        request.headers_mut().insert(HOST, self.authority.parse()?);
        if let Some(credentials) = &self.credentials {
            request = authorize(credentials, request).await.map_err(|error| anyhow!(error))?.into_body();
        }
        long_url::set_target(&mut request, target, &mut stream).await?;
        let (mut sender, connection) =
            http1::Builder::new().max_buf_size(READ_AHEAD).handshake(TokioIo::new(stream)).await?;
        // It ends when the response does, or is dropped. Its errors show there.
        tokio::spawn(connection.with_upgrades());
        Ok(sender.send_request(request).await?)
    }

    async fn connect(&self) -> anyhow::Result<TlsStream<UpstreamSide>> {
        timeout(CONNECT_TIMEOUT, self.handshake()).await.context("no TLS connection")?
    }

    async fn handshake(&self) -> anyhow::Result<TlsStream<UpstreamSide>> {
        let socket = TcpStream::connect((self.host.as_str(), self.port)).await?;
        socket.set_nodelay(true)?;
        let keepalive = socket2::TcpKeepalive::new().with_time(CONNECT_TIMEOUT).with_interval(CONNECT_TIMEOUT);
        socket2::SockRef::from(&socket).set_tcp_keepalive(&keepalive)?;
        Ok(TlsStream::handshake(socket, UpstreamSide::new(self.tls.clone(), self.server_name.clone())?).await?)
    }
}

/// The super apiserver's CA and credentials, aimed at the kubelet, unless flags name others.
fn kubelet_config(kubelet: &Kubelet, apiserver: &kube::Config) -> anyhow::Result<kube::Config> {
    let mut config = apiserver.clone();
    config.cluster_url = format!("https://{}", std::net::SocketAddr::new(kubelet.address, kubelet.port)).parse()?;
    config.tls_server_name = kubelet.server_name.clone();
    config.accept_invalid_certs = kubelet.insecure_tls;
    if let Some(file) = &kubelet.certificate_authority {
        let pem = std::fs::read_to_string(file).with_context(|| format!("can't read {}", file.display()))?;
        let roots = CertificateDer::pem_slice_iter(pem.trim_start_matches('\u{feff}').as_bytes());
        let roots: Vec<_> = roots.map(|root| root.map(|root| root.to_vec())).collect::<Result<_, _>>()?;
        ensure!(!roots.is_empty(), "{} holds no certificate", file.display());
        (config.root_cert, config.root_cert_file) = (Some(roots), None);
    }
    if kubelet.client_certificate.is_some() {
        config.auth_info = AuthInfo::default();
        config.auth_info.client_certificate = kubelet.client_certificate.clone();
        config.auth_info.client_key = kubelet.client_key.clone();
    }
    Ok(config)
}

/// kube keeps tokens fresh inside a tower layer, so the request passes through it and is handed back.
fn authorize(
    credentials: &AuthLayer,
    request: Request<Empty<Bytes>>,
) -> BoxFuture<'static, Result<Response<Request<Empty<Bytes>>>, BoxError>> {
    let hand_back = tower::service_fn(|request| std::future::ready(Ok::<_, BoxError>(Response::new(request))));
    credentials.layer(hand_back).oneshot(request).boxed()
}

async fn collect(response: Response<Incoming>, limit: usize) -> anyhow::Result<Bytes> {
    Ok(Limited::new(response.into_body(), limit).collect().boxed().await.map_err(|error| anyhow!(error))?.to_bytes())
}

/// The cause is for the operator's log. It may hold super names, so the tenant gets none of it.
pub fn unreachable(cause: impl Into<anyhow::Error>) -> Refusal {
    tracing::warn!(error = format!("{:#}", cause.into()), "the upstream failed");
    Refusal::new(StatusCode::BAD_GATEWAY, "vn-agent can't get an answer from this node's kubelet; its log says why")
}

/// What the tenant is told of an answer that was not the one hoped for.
pub async fn refusal(response: Response<Incoming>, names: &PodNames) -> Refusal {
    let status = response.status();
    if !status.is_client_error() && !status.is_server_error() {
        return unreachable(anyhow!("an answer of {status} does not match the request"));
    }
    let body = match timeout(ANSWER_TIMEOUT, collect(response, MAX_ERROR)).await.map_err(anyhow::Error::from).flatten()
    {
        Ok(body) => body,
        Err(error) => return unreachable(error),
    };
    let as_status = serde_json::from_slice::<serde_json::Value>(&body).unwrap_or_default();
    let text = as_status["message"].as_str().map_or(String::from_utf8_lossy(&body), Into::into);
    if matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) {
        return unreachable(anyhow!("the agent's credentials were refused: {text}"));
    }
    Refusal::new(status, names.scrub(text.trim_end()))
}
