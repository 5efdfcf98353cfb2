//! The stand-in for Kata, as a program for the lab's nodes and for the QEMU test.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::ensure;
use clap::Parser;
use hyper_util::rt::TokioIo;
use stand_in_shim::{Sandbox, serve_runtime};
use tokio::net::UnixStream;
use tokio::process::Command;
use tokio_util::task::AbortOnDropHandle;
use tonic::transport::Endpoint;
use vc_proto::cri::runtime_service_client::RuntimeServiceClient;
use vc_proto::cri::{ListPodSandboxRequest, PodSandbox, PodSandboxState};

const SHIMS: &str = "/run/kata";
const CRI_SOCKET: &str = "/run/containerd/containerd.sock";
const BUNDLES: &str = "/run/containerd/io.containerd.runtime.v2.task/k8s.io";
const PAUSE: Duration = Duration::from_millis(500);

#[derive(Parser)]
enum Mode {
    /// Gives each of containerd's `kata` sandboxes a shim and a guest daemon. The daemon of pod NAME does not start
    /// while /run/kata/hold-NAME exists
    Follow,
    /// Plays the runtime too, with one sandbox at a fixed address
    Fixed { agent_url: String },
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    match Mode::parse() {
        Mode::Follow => follow().await,
        Mode::Fixed { agent_url } => {
            let folder = Path::new(SHIMS).join("fixed");
            let sandbox = Sandbox { folder, network_namespace: PathBuf::new(), agent_url: Some(agent_url) };
            tokio::try_join!(sandbox.serve(), serve_runtime(CRI_SOCKET.into(), SHIMS.into())).map(drop)
        }
    }
}

async fn follow() -> anyhow::Result<()> {
    let connect = tower::service_fn(async |_| UnixStream::connect(CRI_SOCKET).await.map(TokioIo::new));
    let channel = Endpoint::from_static("http://localhost").connect_with_connector_lazy(connect);
    let (mut runtime, mut running) = (RuntimeServiceClient::new(channel), HashMap::<String, _>::new());
    loop {
        tokio::time::sleep(PAUSE).await;
        let Ok(list) = runtime.list_pod_sandbox(ListPodSandboxRequest {}).await else { continue };
        let mut sandboxes = list.into_inner().items;
        sandboxes.retain(|it| it.runtime_handler == "kata" && it.state() == PodSandboxState::SandboxReady);
        for (id, _) in running.extract_if(|id, _| sandboxes.iter().all(|it| it.id != *id)) {
            let _ = fs::remove_dir_all(Path::new(SHIMS).join(id));
        }
        for sandbox in sandboxes {
            running.entry(sandbox.id.clone()).or_insert_with(|| {
                AbortOnDropHandle::new(tokio::spawn(async {
                    run(sandbox).await.inspect_err(|error| eprintln!("{error:#}"))
                }))
            });
        }
    }
}

async fn run(listed: PodSandbox) -> anyhow::Result<()> {
    // The guest is the pause process's namespace, behind the sandbox's: see lab.d/kata-runc.
    let pause = fs::read_to_string(Path::new(BUNDLES).join(&listed.id).join("init.pid"))?;
    let network_namespace = PathBuf::from(format!("/proc/{}/ns/net", pause.trim()));
    let is_the_nodes = fs::read_link(&network_namespace)? == fs::read_link("/proc/self/ns/net")?;
    ensure!(!is_the_nodes, "the pod has no network of its own");
    let sandbox = Sandbox { folder: Path::new(SHIMS).join(&listed.id), network_namespace, agent_url: None };
    let hold = Path::new(SHIMS).join(format!("hold-{}", listed.metadata.unwrap_or_default().name));
    // As systemd would in a guest.
    let supervise = async {
        loop {
            if !hold.exists() {
                let _ = boot(&sandbox).await.inspect_err(|error| eprintln!("{error:#}"));
            }
            tokio::time::sleep(PAUSE).await;
        }
    };
    tokio::select! {
        biased;
        outcome = sandbox.clone().serve() => outcome,
        () = supervise => Ok(()),
    }
}

/// A real guest has the chart's CA in its image.
async fn boot(sandbox: &Sandbox) -> anyhow::Result<()> {
    let template = r#"--output=go-template={{index .data "ca.crt" | base64decode}}"#;
    let secret =
        Command::new("kubectl").args(["get", "secret/kata-routes-tls", "-nvc-system", template]).output().await?;
    ensure!(secret.status.success(), "{}", String::from_utf8_lossy(&secret.stderr));
    let ca = sandbox.folder.join("ca.crt");
    fs::write(&ca, secret.stdout)?;
    let command = sandbox.guest_daemon(&ca);
    Ok(Command::new(&command[0]).args(&command[1..]).kill_on_drop(true).status().await.map(drop)?)
}
