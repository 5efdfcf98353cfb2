//! Stand-ins for the parts of Kata that can't run without KVM: the shim's monitor socket, the hypervisor's hybrid
//! vsock, and the agent's iptables calls. A "guest" is a network namespace.

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, bail, ensure};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::{http1, http2};
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::service::TowerToHyperService;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::process::Command;
use vc_proto::cri::runtime_service_server::{RuntimeService, RuntimeServiceServer};
use vc_proto::cri::{
    ListPodSandboxRequest, ListPodSandboxResponse, PodIp, PodSandbox, PodSandboxMetadata, PodSandboxNetworkStatus,
    PodSandboxStatus, PodSandboxStatusRequest, PodSandboxStatusResponse,
};

/// In a sandbox's folder: where its guest daemon listens.
pub const GUEST_SOCKET: &str = "guest.sock";
/// In a sandbox's folder: while this file exists, the agent's policy refuses the iptables calls.
pub const DENY_IPTABLES: &str = "deny-iptables";
/// In a sandbox's folder: its pod's UID, for [`serve_runtime`].
pub const POD_UID: &str = "pod-uid";
const HYBRID_SOCKET: &str = "hybrid.sock";
const DESCRIPTION: &str = "description.json";
/// The most that one vsock packet carries.
const VSOCK_PACKET_BYTES: usize = 64 << 10;

#[derive(Clone)]
pub struct Sandbox {
    pub folder: PathBuf,
    pub network_namespace: PathBuf,
    /// What the shim answers instead of the hybrid socket's address.
    pub agent_url: Option<String>,
}

impl Sandbox {
    pub async fn serve(self) -> anyhow::Result<()> {
        std::fs::create_dir_all(&self.folder)?;
        let (hybrid, monitor) =
            (listen(&self.folder.join(HYBRID_SOCKET))?, listen(&self.folder.join("shim-monitor.sock"))?);
        loop {
            let sandbox = self.clone();
            tokio::select! {
                accepted = hybrid.accept() => drop(tokio::spawn(sandbox.tunnel(accepted?.0))),
                accepted = monitor.accept() => {
                    let service = hyper::service::service_fn(move |request| sandbox.clone().respond(request));
                    tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(accepted?.0), service));
                }
            }
        }
    }

    /// The real guest daemon, inside the namespace.
    pub fn guest_daemon(&self, node_ca: &Path) -> Vec<String> {
        let [namespace, folder, ca] = [&self.network_namespace, &self.folder, node_ca].map(Path::display);
        vec![
            "nsenter".to_owned(),
            format!("--net={namespace}"),
            "kata-routes-guest".to_owned(),
            format!("--node-ca={ca}"),
            format!("--state-dir={folder}/state"),
            format!("--unix-socket={folder}/{GUEST_SOCKET}"),
        ]
    }

    async fn tunnel(self, stream: UnixStream) -> anyhow::Result<()> {
        let (mut host, mut line) = (BufReader::new(stream), String::new());
        host.read_line(&mut line).await?;
        ensure!(line == format!("CONNECT {}\n", vc_proto::VSOCK_PORT), "nothing listens on that port");
        let mut guest = UnixStream::connect(self.folder.join(GUEST_SOCKET)).await?;
        host.write_all(b"OK 1073741824\n").await?;
        let size = VSOCK_PACKET_BYTES;
        Ok(tokio::io::copy_bidirectional_with_sizes(&mut host, &mut guest, size, size).await.map(drop)?)
    }

    async fn respond(self, request: Request<Incoming>) -> hyper::http::Result<Response<String>> {
        match self.answer(request).await {
            Ok(body) => Response::builder().body(body),
            Err(error) => Response::builder().status(StatusCode::INTERNAL_SERVER_ERROR).body(format!("{error:#}")),
        }
    }

    async fn answer(self, request: Request<Incoming>) -> anyhow::Result<String> {
        let program: &[&str] = match (request.method().as_str(), request.uri().path()) {
            ("GET", "/agent-url") => {
                let hybrid = format!("hvsock://{}:1024", self.folder.join(HYBRID_SOCKET).display());
                return Ok(self.agent_url.unwrap_or(hybrid));
            }
            ("GET", "/iptables") => &["iptables-save"],
            ("PUT", "/iptables") => &["iptables-restore", "--wait", "5"],
            _ => bail!("no such endpoint"),
        };
        let input = request.into_body().collect().await?.to_bytes();
        ensure!(!self.folder.join(DENY_IPTABLES).exists(), "the request is blocked by policy");
        let mut command = Command::new("nsenter");
        command.arg(format!("--net={}", self.network_namespace.display())).args(program);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        child.stdin.take().context("no pipe")?.write_all(&input).await?;
        let output = child.wait_with_output().await?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        Ok(String::from_utf8(output.stdout)?)
    }
}

/// Replaces what an earlier run left.
pub fn listen(path: &Path) -> std::io::Result<UnixListener> {
    let _ = std::fs::remove_file(path);
    UnixListener::bind(path)
}

/// A stand-in for the container runtime, whose sandboxes are the folders in `shims`.
pub async fn serve_runtime(socket: PathBuf, shims: PathBuf) -> anyhow::Result<()> {
    let (listener, service) = (listen(&socket)?, TowerToHyperService::new(RuntimeServiceServer::new(Runtime(shims))));
    loop {
        let stream = TokioIo::new(listener.accept().await?.0);
        tokio::spawn(http2::Builder::new(TokioExecutor::new()).serve_connection(stream, service.clone()));
    }
}

/// What the runtime knows of a sandbox.
pub struct Description<'a> {
    pub uid: &'a str,
    pub namespace: &'a str,
    pub name: &'a str,
    pub runtime_handler: &'a str,
    pub addresses: &'a [IpAddr],
    /// Where the network plugin put its interface. Under Kata, that is outside the guest.
    pub network_namespace: &'a Path,
}

impl Description<'_> {
    /// From then on, [`serve_runtime`] lists the sandbox of this folder.
    pub fn publish(&self, folder: &Path) -> std::io::Result<()> {
        let description = json!({
            "namespace": self.namespace, "name": self.name, "handler": self.runtime_handler,
            "addresses": self.addresses, "network": self.network_namespace,
        });
        std::fs::create_dir_all(folder)?;
        std::fs::write(folder.join(DESCRIPTION), description.to_string())?;
        std::fs::write(folder.join(POD_UID), self.uid)
    }
}

/// Null for a sandbox of which only the UID is known.
fn description(folder: &Path) -> Value {
    serde_json::from_slice(&std::fs::read(folder.join(DESCRIPTION)).unwrap_or_default()).unwrap_or_default()
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

struct Runtime(PathBuf);

#[tonic::async_trait]
impl RuntimeService for Runtime {
    async fn list_pod_sandbox(
        &self,
        _: tonic::Request<ListPodSandboxRequest>,
    ) -> tonic::Result<tonic::Response<ListPodSandboxResponse>> {
        let items = std::fs::read_dir(&self.0)?.flatten().filter_map(|folder| {
            let uid = std::fs::read_to_string(folder.path().join(POD_UID)).ok().filter(|uid| !uid.is_empty())?;
            let known = description(&folder.path());
            let metadata = PodSandboxMetadata {
                uid,
                name: text(&known["name"]),
                namespace: text(&known["namespace"]),
                attempt: 0,
            };
            Some(PodSandbox {
                id: folder.file_name().into_string().ok()?,
                metadata: Some(metadata),
                runtime_handler: text(&known["handler"]),
                ..PodSandbox::default()
            })
        });
        Ok(ListPodSandboxResponse { items: items.collect() }.into())
    }

    async fn pod_sandbox_status(
        &self,
        request: tonic::Request<PodSandboxStatusRequest>,
    ) -> tonic::Result<tonic::Response<PodSandboxStatusResponse>> {
        let PodSandboxStatusRequest { pod_sandbox_id, verbose } = request.into_inner();
        let folder = self.0.join(&pod_sandbox_id);
        if !folder.join(POD_UID).exists() {
            return Err(tonic::Status::not_found(format!("there is no sandbox {pod_sandbox_id:?}")));
        }
        let known = description(&folder);
        let mut addresses = known["addresses"].as_array().into_iter().flatten().map(text);
        let ip = addresses.next().unwrap_or_default();
        let network = PodSandboxNetworkStatus { ip, additional_ips: addresses.map(|ip| PodIp { ip }).collect() };
        let namespaces = json!([{"type": "pid"}, {"type": "network", "path": known["network"]}]);
        let info = json!({"runtimeSpec": {"linux": {"namespaces": namespaces}}});
        Ok(tonic::Response::new(PodSandboxStatusResponse {
            status: Some(PodSandboxStatus { network: Some(network) }),
            info: verbose.then(|| ("info".to_owned(), info.to_string())).into_iter().collect(),
        }))
    }
}
