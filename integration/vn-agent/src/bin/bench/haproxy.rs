//! The baseline: HAProxy from TLS to TLS, in TCP mode, its cheapest.

use std::fs;
use std::net::{SocketAddr, TcpStream};
use std::path::Path;

use vc_harness::eventually;
use vn_agent_integration::{Process, World, free_port};

pub struct HaProxy {
    pub process: Process,
    pub address: SocketAddr,
}

impl HaProxy {
    /// `trust` says how the backend is verified, and what it is shown.
    pub fn start(program: &str, world: &World, certificate: &Path, backend: SocketAddr, trust: &str) -> Self {
        let address = SocketAddr::from(([127, 0, 0, 1], free_port()));
        let (folder, certificate) = (world.folder().display(), certificate.display());
        let file = format!("{folder}/haproxy-{}.cfg", address.port());
        // It resumes TLS sessions on both sides unless told not to.
        let configuration = format!(
            "global\n maxconn 6000\n tune.bufsize 65536\n\
             listen kubelet\n mode tcp\n timeout connect 30s\n timeout client 1h\n timeout server 1h\n\
             bind {address} ssl crt {certificate} ca-file {folder}/ca.pem verify required\n\
             server kubelet {backend} ssl verify required {trust}\n"
        );
        fs::write(&file, configuration).expect("a writable folder");
        let log = format!("{file}.log");
        let process = Process::start(program, &["-f".into(), file], Path::new(&log));
        eventually("HAProxy", || TcpStream::connect(address).map_err(|_| fs::read_to_string(&log).unwrap_or_default()));
        Self { process, address }
    }
}
