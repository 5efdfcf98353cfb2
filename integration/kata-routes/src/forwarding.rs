//! `kubectl port-forward` in the lab, to listeners that the caller holds on a pod's loopback.

use std::fs;
use std::io::{BufRead, BufReader, Read};
use std::net::{IpAddr, TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::{ChildStdout, Command, Stdio};
use std::thread;

use serde_json::json;
use vc_harness::lab::NODES;
use vc_harness::{Background, Cluster, DEADLINE, Namespace, Run, Tenant, eventually};

use crate::namespace::move_thread;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Transport {
    Spdy,
    /// SPDY inside WebSocket messages.
    WebSocket,
}

/// An idle pod of the tenant `alpha`, on the first node.
pub struct LabPod {
    pub name: String,
    pub namespace: Namespace,
    pub super_namespace: String,
    /// The network namespace that its containers see.
    pub network: PathBuf,
}

impl LabPod {
    /// It may still be waiting at its gate.
    pub fn start(name: &str, runtime_class: Option<&str>) -> Self {
        let tenant = Tenant::shared("alpha");
        let (namespace, mut spec) = (tenant.fresh_namespace("forward"), NODES[0].selector());
        spec["runtimeClassName"] = json!(runtime_class);
        namespace.start_pod(name, "sleep 3600", spec);
        let super_namespace = tenant.super_namespace(namespace.name());
        let on_super = Cluster::super_cluster().within(&super_namespace);
        let network = eventually("the pod's sandbox", || {
            let pod = on_super.try_get(&format!("pod/{name}"))?;
            network_of(pod["metadata"]["uid"].as_str().expect("a UID")).ok_or(pod["status"].to_string())
        });
        Self { name: name.to_owned(), namespace, super_namespace, network }
    }

    pub fn ready(self) -> Self {
        self.namespace.await_condition(&format!("pod/{}", self.name), "Ready");
        self
    }

    pub fn listen(&self, address: impl Into<IpAddr>) -> TcpListener {
        let (network, address) = (self.network.clone(), address.into());
        let bind = thread::spawn(move || {
            move_thread(&network);
            TcpListener::bind((address, 0))
        });
        bind.join().expect("no panic").expect("a free port")
    }

    /// Not yet run.
    pub fn kubectl(&self, port: u16, transport: Transport) -> Command {
        let mut command =
            self.namespace.command(&["port-forward", "--address=127.0.0.1", &self.name, &format!(":{port}")]);
        command.env("KUBECTL_PORT_FORWARD_WEBSOCKETS", (transport == Transport::WebSocket).to_string());
        command
    }

    #[track_caller]
    pub fn forward(&self, port: u16, transport: Transport) -> Forward {
        let mut kubectl = self.kubectl(port, transport).stdout(Stdio::piped()).stderr(Stdio::piped()).background();
        let (mut output, mut line) = (BufReader::new(kubectl.stdout.take().expect("a pipe")), String::new());
        output.read_line(&mut line).expect("text");
        let address = line.split(' ').nth(2).unwrap_or_default().to_owned();
        let mut forward = Forward { address, kubectl, _output: output };
        assert!(line.starts_with("Forwarding from "), "{}", forward.failure());
        forward
    }
}

/// That of the pod's pause process.
fn network_of(uid: &str) -> Option<PathBuf> {
    let mut processes = fs::read_dir("/proc").ok()?.flatten().map(|entry| entry.path());
    let pause = processes.find(|process| {
        let read = |file| fs::read_to_string(process.join(file)).unwrap_or_default();
        read("cmdline") == "sleep\x002147483647\0" && read("cgroup").contains(uid)
    });
    Some(pause?.join("ns/net"))
}

/// A running `kubectl port-forward`.
pub struct Forward {
    address: String,
    kubectl: Background,
    /// kubectl prints a line for each connection, and would die of a closed pipe.
    _output: BufReader<ChildStdout>,
}

impl Forward {
    pub fn connect(&self) -> TcpStream {
        patient(TcpStream::connect(&self.address).expect("kubectl listens"))
    }

    /// Both ends of a new connection: the client's and the pod's.
    #[track_caller]
    pub fn pair(&self, listener: &TcpListener) -> (TcpStream, TcpStream) {
        let client = self.connect();
        listener.set_nonblocking(true).expect("a socket");
        (client, patient(eventually("the connection to arrive", || listener.accept()).0))
    }

    /// Waits for kubectl to fail, and returns what it said.
    #[track_caller]
    pub fn failure(&mut self) -> String {
        let status = eventually("kubectl to end", || self.kubectl.try_wait().expect("a child").ok_or("it runs"));
        let mut errors = String::new();
        self.kubectl.stderr.take().expect("a pipe").read_to_string(&mut errors).expect("text");
        assert!(!status.success(), "{errors}");
        errors
    }
}

fn patient(stream: TcpStream) -> TcpStream {
    stream.set_read_timeout(Some(DEADLINE)).and(stream.set_write_timeout(Some(DEADLINE))).expect("a socket");
    stream
}
