//! The real gateway on loopback, between a stand-in for the super apiserver and stand-ins for tenants' that echo.

use std::io::{Read, Write};
use std::net::{IpAddr, SocketAddr, TcpStream};
use std::process::Command;
use std::sync::Arc;

use http_body_util::BodyExt;
use hyper::Request;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use stand_in_apiserver::{Tenant, World};
use syncer_integration::manifest::merged;
use tempfile::NamedTempFile;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpSocket};
use tokio::runtime::{Builder, Runtime};
use vc_harness::{Background, Process, Run, eventually, free_port};

pub const DOMAIN: &str = "default.vc.lab";
/// Stand-ins listen at 127.0.1.1 and at this many addresses in all.
const BACKENDS: u8 = 2;
const CHUNK: usize = 256 << 10;

pub struct Rig {
    pub address: SocketAddr,
    pub upstream_port: u16,
    pub world: Arc<World>,
    pub child: Background,
    admin_port: u16,
    _kubeconfig: NamedTempFile,
    _runtime: Runtime,
}

impl Rig {
    pub fn start(flags: &[&str]) -> Self {
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().expect("a runtime");
        let (world, upstream_port) = runtime.block_on(stand_ins()).expect("free ports on loopback");
        let kubeconfig = NamedTempFile::new().expect("a temporary file");
        std::fs::write(&kubeconfig, world.kubeconfig("super")).expect("room for it");
        let (address, admin_port) = (SocketAddr::from(([127, 0, 0, 1], free_port())), free_port());

        let own = std::env::current_exe().expect("a path");
        let program = own.ancestors().map(|folder| folder.join("vc-gateway")).find(|path| path.is_file());
        let mut gateway = Command::new(program.expect("vc-gateway has been built"));
        gateway.env("KUBECONFIG", kubeconfig.path()).args(["--bind-address=127.0.0.1", "--log-level=warn"]).args(flags);
        let ports = [("port", address.port()), ("admin-port", admin_port), ("upstream-port", upstream_port)];
        let child = gateway.args(ports.map(|(flag, port)| format!("--{flag}={port}"))).background();
        let rig = Self { address, upstream_port, world, child, admin_port, _kubeconfig: kubeconfig, _runtime: runtime };
        eventually("the gateway", || rig.admin("/readyz").contains("200 OK").then_some(()).ok_or("it is not ready"));
        rig
    }

    /// As the manager would have left it, with its apiserver at `127.0.1.BACKEND`.
    pub fn add_tenant(&self, name: &str, backend: u8) -> Tenant {
        let tenant = self.world.add_tenant(name);
        let gateway = json!({"names": [format!("{name}.{DOMAIN}")], "namespace": "vc-system"});
        self.edit(
            name,
            json!({"status": {"gateway": gateway, "apiServer": {"clusterIP": format!("127.0.1.{backend}")}}}),
        );
        tenant
    }

    /// Waits until the gateway knows of it.
    pub fn tenant(&self, name: &str, backend: u8) -> Tenant {
        let tenant = self.add_tenant(name, backend);
        self.await_metric(&format!("open_connections{{tenant=\"default/{name}\"}} 0"));
        tenant
    }

    pub fn edit(&self, tenant: &str, patch: Value) {
        assert!(self.world.host.edit("virtualclusters", "default", tenant, |vc| *vc = merged(vc.take(), patch)));
    }

    /// `line` is a series without the prefix, and its value.
    #[track_caller]
    pub fn await_metric(&self, line: &str) {
        eventually(line, || {
            let metrics = self.admin("/metrics");
            if metrics.contains(&format!("\nvc_gateway_{line}\n")) { Ok(()) } else { Err(metrics) }
        });
    }

    pub fn process(&self) -> Process {
        Process::with_id(self.child.id())
    }

    /// The whole answer, or nothing.
    pub fn admin(&self, path: &str) -> String {
        let mut answer = String::new();
        let _ = TcpStream::connect(("127.0.0.1", self.admin_port)).and_then(|mut stream| {
            write!(stream, "GET {path} HTTP/1.0\r\n\r\n")?;
            stream.read_to_string(&mut answer)
        });
        answer
    }
}

async fn stand_ins() -> std::io::Result<(Arc<World>, u16)> {
    let port = free_port();
    for number in 1..=BACKENDS {
        let socket = TcpSocket::new_v4()?;
        socket.set_nodelay(true)?;
        socket.bind(SocketAddr::new(IpAddr::from([127, 0, 1, number]), port))?;
        let listener = socket.listen(4096)?;
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(echo(stream, number));
            }
        });
    }
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let world = World::new(&format!("http://{}", listener.local_addr()?));
    let served = world.clone();
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let world = served.clone();
            let service = service_fn(move |request| answer(world.clone(), request));
            tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
        }
    });
    Ok((world, port))
}

async fn answer(
    world: Arc<World>,
    request: Request<Incoming>,
) -> anyhow::Result<hyper::Response<stand_in_apiserver::Body>> {
    let (head, body) = request.into_parts();
    Ok(world.answer(&head.method, &head.uri.to_string(), &body.collect().await?.to_bytes()).await?)
}

/// Its first answer starts with its number. Like an apiserver, it says nothing before it is spoken to.
async fn echo(mut stream: tokio::net::TcpStream, number: u8) -> std::io::Result<()> {
    let mut prefix = Some(number);
    loop {
        stream.readable().await?;
        let mut buffer = Vec::with_capacity(CHUNK);
        buffer.extend(prefix.take());
        if stream.read_buf(&mut buffer).await? == 0 {
            return Ok(());
        }
        stream.write_all(&buffer).await?;
    }
}
