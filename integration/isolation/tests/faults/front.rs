//! A stand-in between the syncer and a tenant's real apiserver, to inject faults and to see who writes.

use std::net::IpAddr;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use anyhow::Result;
use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use http::header::{ACCEPT, CONTENT_TYPE, USER_AGENT};
use http::{Method, Request, Response};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper_util::rt::{TokioExecutor, TokioIo};
use isolation_integration::Client;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde_json::json;
use tokio::net::TcpListener;
use tokio::runtime::Runtime;
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;
use vc_harness::{Cluster, Tenant, eventually_eq, lab};
use vc_tenancy::ADMIN_KUBECONFIG;

/// The most events that one flooding watch sends.
const FLOOD: usize = 2_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Faithful,
    /// Watches work, and no other request is answered.
    Hanging,
    /// The watch of ConfigMaps changes one object as fast as it is read.
    Flooding,
    /// The same with ever new objects.
    Bloating,
    /// Every request gets this answer.
    Rubbish(&'static str),
    /// Watches show nothing, and have expired when the mode changes.
    Lagging,
}

type Body = StreamBody<BoxStream<'static, Result<Frame<Bytes>>>>;

pub struct Front {
    pub seen: Arc<Seen>,
    mode: watch::Sender<Mode>,
    root: Cluster,
    kubeconfig: String,
    _runtime: Runtime,
}

#[derive(Default)]
pub struct Seen {
    watches: AtomicUsize,
    /// Requests that got a fault for an answer.
    pub faults: AtomicUsize,
    /// Who sent the syncer's writes, with repeats left out.
    pub writers: Mutex<Vec<IpAddr>>,
}

#[derive(Clone)]
struct Proxy {
    apiserver: Client,
    seen: Arc<Seen>,
    mode: watch::Receiver<Mode>,
}

fn secret_file(root: &Cluster, secret: &str, file: &str) -> String {
    root.kubectl(&[
        "get",
        "secret",
        secret,
        &format!("--output=go-template={{{{index .data {file:?} | base64decode}}}}"),
    ])
}

fn set_kubeconfig(root: &Cluster, kubeconfig: &str) {
    let patch = json!({"stringData": {ADMIN_KUBECONFIG: kubeconfig}});
    root.kubectl(&["patch", "secret", ADMIN_KUBECONFIG, "--patch", &patch.to_string()]);
}

#[expect(deprecated, reason = "ring has no post-quantum key exchange, but is the provider of the whole workspace")]
fn acceptor(root: &Cluster) -> Result<TlsAcceptor> {
    let file = |name| secret_file(root, "apiserver-serving", name);
    let chain = vec![CertificateDer::from_pem_slice(file("tls.crt").as_bytes())?];
    let key = PrivateKeyDer::from_pem_slice(file("tls.key").as_bytes())?;
    let builder = rustls::ServerConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
    let mut config =
        builder.with_safe_default_protocol_versions()?.with_no_client_auth().with_single_cert(chain, key)?;
    config.alpn_protocols = vec![b"h2".to_vec()];
    Ok(Arc::new(config).into())
}

impl Front {
    /// Points the tenant's kubeconfig in the super cluster here, until this is dropped.
    pub fn before(tenant: &Tenant) -> Self {
        let root = Cluster::super_cluster().within(&tenant.root_namespace());
        let runtime = Runtime::new().unwrap();
        let listener = runtime.block_on(TcpListener::bind((lab::NODES[0].address, 0))).unwrap();
        let (seen, mode) = (Arc::<Seen>::default(), watch::Sender::new(Mode::Faithful));
        let apiserver = runtime.block_on(Client::new(tenant)).unwrap();

        let kubeconfig = secret_file(&root, ADMIN_KUBECONFIG, ADMIN_KUBECONFIG);
        let mut diverted = kube::config::Kubeconfig::from_yaml(&kubeconfig).unwrap();
        let cluster = diverted.clusters[0].cluster.as_mut().unwrap();
        cluster.server = Some(format!("https://{}", listener.local_addr().unwrap()));
        cluster.tls_server_name = Some("kubernetes".into());
        let proxy = Proxy { apiserver, seen: seen.clone(), mode: mode.subscribe() };
        runtime.spawn(proxy.serve(listener, acceptor(&root).unwrap()));
        set_kubeconfig(&root, &serde_json::to_string(&diverted).unwrap());
        let front = Self { seen, mode, root, kubeconfig, _runtime: runtime };
        eventually_eq("the syncer to come here", true, || front.seen.watches.load(SeqCst) > 0);
        front
    }

    pub fn set(&self, mode: Mode) {
        self.seen.faults.store(0, SeqCst);
        self.mode.send_replace(mode);
    }

    pub fn await_faults(&self, count: usize) {
        eventually_eq("the syncer to meet the fault", true, || self.seen.faults.load(SeqCst) >= count);
    }
}

impl Drop for Front {
    fn drop(&mut self) {
        set_kubeconfig(&self.root, &self.kubeconfig);
    }
}

fn answer(chunks: impl stream::Stream<Item = String> + Send + 'static) -> Response<Body> {
    Response::new(StreamBody::new(chunks.map(|chunk| Ok(Frame::data(chunk.into()))).boxed()))
}

fn invented_event(index: usize, name: usize) -> String {
    let version = 1_000_000_000 + index;
    let metadata = format!(r#""namespace":"default","name":"f{name}","uid":"u{name}","resourceVersion":"{version}""#);
    format!(r#"{{"type":"MODIFIED","object":{{"metadata":{{{metadata}}},"data":{{"n":"{index}"}}}}}}"#) + "\n"
}

fn expiry() -> String {
    json!({"type": "ERROR", "object": {"kind": "Status", "code": 410, "reason": "Expired"}}).to_string() + "\n"
}

impl Proxy {
    async fn serve(self, listener: TcpListener, acceptor: TlsAcceptor) {
        while let Ok((stream, peer)) = listener.accept().await {
            let (proxy, handshake) = (self.clone(), acceptor.accept(stream));
            tokio::spawn(async move {
                let service = hyper::service::service_fn(move |request| proxy.clone().handle(request, peer.ip()));
                let server = hyper_util::server::conn::auto::Builder::new(TokioExecutor::new());
                server.serve_connection(TokioIo::new(handshake.await?), service).await
            });
        }
    }

    async fn handle(mut self, request: Request<Incoming>, peer: IpAddr) -> Result<Response<Body>> {
        if !request.headers().get(USER_AGENT).is_some_and(|agent| agent.as_bytes().starts_with(b"vc-syncer")) {
            return self.forward(request).await;
        }
        let is_watch = request.uri().query().is_some_and(|query| query.contains("watch="));
        self.seen.watches.fetch_add(is_watch.into(), SeqCst);
        if request.method() != Method::GET {
            let mut writers = self.seen.writers.lock().unwrap();
            writers.push(peer);
            writers.dedup();
        }
        let mode = *self.mode.borrow_and_update();
        let mut modes = self.mode.clone();
        let change = async move { modes.changed().await.ok() };
        let expired = stream::once(async { expiry() });
        let fault = || self.seen.faults.fetch_add(1, SeqCst);
        match mode {
            Mode::Rubbish(text) => {
                fault();
                Ok(answer(stream::iter([format!("{text}\n")])))
            }
            Mode::Lagging if is_watch => {
                fault();
                Ok(answer(stream::pending().take_until(change).chain(expired)))
            }
            Mode::Flooding | Mode::Bloating if is_watch && request.uri().path() == "/api/v1/configmaps" => {
                fault();
                let event = move |index| invented_event(index, if mode == Mode::Bloating { index } else { 0 });
                Ok(answer(stream::iter(0..FLOOD).map(event).take_until(change).chain(expired)))
            }
            Mode::Hanging if !is_watch => {
                fault();
                change.await;
                self.forward(request).await
            }
            // Ending it makes the syncer ask again, in the new mode.
            _ if is_watch => {
                let response = self.forward(request).await?;
                Ok(response.map(|body| StreamBody::new(body.take_until(change).boxed())))
            }
            _ => self.forward(request).await,
        }
    }

    async fn forward(&self, request: Request<Incoming>) -> Result<Response<Body>> {
        let (head, body) = request.into_parts();
        let mut onward = Request::builder().method(head.method).uri(head.uri.path_and_query().unwrap().as_str());
        for (name, value) in head.headers.iter().filter(|(name, _)| [ACCEPT, CONTENT_TYPE].contains(name)) {
            onward = onward.header(name, value);
        }
        let response = self.apiserver.0.send(onward.body(body.collect().await?.to_bytes().into())?).await?;
        Ok(response.map(|body| StreamBody::new(body.into_data_stream().map_ok(Frame::data).err_into().boxed())))
    }
}
