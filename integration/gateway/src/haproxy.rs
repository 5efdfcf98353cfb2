//! Debian's HAProxy.

use std::io::Write;
use std::net::{SocketAddr, TcpStream};
use std::process::Command;

use rustix::process::{Resource, getrlimit};
use tempfile::NamedTempFile;
use vc_harness::{Background, Process, Run, eventually, free_port, lab};

/// 10,000, unless a process may not have two descriptors for each.
pub fn most_connections() -> usize {
    let descriptors = getrlimit(Resource::Nofile).maximum.unwrap_or(u64::MAX);
    (descriptors.saturating_sub(300) / 2).min(10_000) as usize
}

pub struct HaProxy {
    pub address: SocketAddr,
    child: Background,
    _file: NamedTempFile,
}

impl HaProxy {
    /// `rest` follows the line that binds its one frontend.
    pub fn start(rest: &str) -> Self {
        let address = SocketAddr::from(([127, 0, 0, 1], free_port()));
        let mut file = NamedTempFile::new().expect("a temporary file");
        let defaults = "mode tcp\n timeout connect 30s\n timeout client 1h\n timeout server 1h";
        let global = format!("maxconn {}\n maxpipes 50", most_connections() + 50);
        writeln!(file, "global\n {global}\ndefaults\n {defaults}\n option splice-request\n option splice-response")
            .and_then(|()| writeln!(file, "frontend front\n bind {address}\n{rest}"))
            .expect("room for the configuration");
        let program = Command::new(lab::integration().join("vn-agent/tool")).arg("haproxy").succeeds();
        let child = Command::new(program).arg("-f").arg(file.path()).background();
        eventually("HAProxy", || TcpStream::connect(address));
        Self { address, child, _file: file }
    }

    pub fn process(&self) -> Process {
        Process::with_id(self.child.id())
    }
}
