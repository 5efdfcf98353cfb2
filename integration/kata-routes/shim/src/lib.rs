//! Stand-ins for the parts of Kata that can't run without KVM: the shim's monitor socket, the hypervisor's hybrid
//! vsock, and the agent's iptables calls. A "guest" is a network namespace.

use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, bail, ensure};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::{http1, http2};
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::process::Command;
use vc_proto::cri::runtime_service_server::{RuntimeService, RuntimeServiceServer};
use vc_proto::cri::{ListPodSandboxRequest, ListPodSandboxResponse, PodSandbox, PodSandboxMetadata};

/// In a sandbox's folder: where its guest daemon listens.
pub const GUEST_SOCKET: &str = "guest.sock";
/// In a sandbox's folder: while this file exists, the agent's policy refuses the iptables calls.
pub const DENY_IPTABLES: &str = "deny-iptables";
/// In a sandbox's folder: its pod's UID, for [`serve_runtime`].
pub const POD_UID: &str = "pod-uid";
const HYBRID_SOCKET: &str = "hybrid.sock";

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
        Ok(tokio::io::copy_bidirectional(&mut host, &mut guest).await.map(drop)?)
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

struct Runtime(PathBuf);

#[tonic::async_trait]
impl RuntimeService for Runtime {
    async fn list_pod_sandbox(
        &self,
        _: tonic::Request<ListPodSandboxRequest>,
    ) -> tonic::Result<tonic::Response<ListPodSandboxResponse>> {
        let items = std::fs::read_dir(&self.0)?.flatten().filter_map(|folder| {
            let uid = std::fs::read_to_string(folder.path().join(POD_UID)).ok()?;
            let metadata = Some(PodSandboxMetadata { uid, ..PodSandboxMetadata::default() });
            Some(PodSandbox { id: folder.file_name().into_string().ok()?, metadata, ..PodSandbox::default() })
        });
        Ok(ListPodSandboxResponse { items: items.collect() }.into())
    }
}
