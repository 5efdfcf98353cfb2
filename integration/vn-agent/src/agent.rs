//! vn-agent as a process on loopback.

use std::fs;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::{Path, PathBuf};

use serde_json::Value;
use tempfile::TempDir;
use vc_harness::eventually;

use crate::{Caller, Guest, NODE, Process, StandInKubelet, World};

pub struct Agent {
    pub process: Process,
    pub address: SocketAddr,
    pub kubelet: StandInKubelet,
    /// The file with its serving certificate and key.
    pub certificate: PathBuf,
    admin: SocketAddr,
    authority: String,
    folder: TempDir,
}

impl Agent {
    /// Starts an agent with a stand-in kubelet of its own. `flags` are added to those it needs, or replace them.
    pub fn start(world: &World, flags: &[&str]) -> Self {
        let folder = tempfile::tempdir_in(world.folder()).expect("a writable folder");
        let kubelet = StandInKubelet::start(&world.authority.issue("kubelet"));
        let certificate = world.authority.issue("vn-agent").save(folder.path(), "agent.pem");
        let mut arguments = vec![
            format!("--kubeconfig={}", world.cluster.kubeconfig().display()),
            format!("--node-name={NODE}"),
            format!("--kubelet-port={}", kubelet.address.port()),
            format!("--tls-cert-file={}", certificate.display()),
            format!("--tls-private-key-file={}", certificate.display()),
        ];
        arguments.extend(["--bind-address=127.0.0.1", "--port=0", "--metrics-addr=127.0.0.1:0"].map(String::from));
        arguments.retain(|ours| flags.iter().all(|theirs| theirs.split('=').next() != ours.split('=').next()));
        arguments.extend(flags.iter().map(|flag| flag.to_string()));
        let log = folder.path().join("log");
        let process = Process::start("vn-agent", &arguments, &log);
        let address_of = |message: &str| {
            eventually(message, || {
                let found = records(&log).into_iter().find(|record| record["message"] == message);
                found
                    .and_then(|it| it["address"].as_str()?.parse().ok())
                    .ok_or(fs::read_to_string(&log).unwrap_or_default())
            })
        };
        let (address, admin) = (address_of("serving"), address_of("serving health and metrics"));
        Self { process, address, kubelet, certificate, admin, authority: world.authority.pem(), folder }
    }

    pub fn caller(&self, guest: &Guest) -> Caller {
        Caller::new(self.address, &self.authority, Some(&guest.identity))
    }

    pub fn log(&self) -> Vec<Value> {
        records(&self.folder.path().join("log"))
    }

    /// Waits until there are exactly `count` audit records.
    #[track_caller]
    pub fn audit(&self, count: usize) -> Vec<Value> {
        eventually(&format!("{count} audit records"), || {
            let audit: Vec<_> = self.log().into_iter().filter(|record| record["target"] == "audit").collect();
            if audit.len() == count { Ok(audit) } else { Err(format!("{audit:?}")) }
        })
    }

    pub fn metrics(&self) -> String {
        let (mut socket, mut text) = (TcpStream::connect(self.admin).expect("the admin port"), String::new());
        socket.write_all(b"GET /metrics HTTP/1.1\r\nHost: admin\r\n\r\n").expect("an open connection");
        socket.read_to_string(&mut text).expect("metrics");
        text
    }
}

fn records(log: &Path) -> Vec<Value> {
    fs::read_to_string(log).expect("a log").lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
}
