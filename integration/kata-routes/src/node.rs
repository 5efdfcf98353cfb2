//! A node: the real daemon, and a stand-in for the container runtime.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;
use vc_harness::{Background, Run, eventually};

use crate::{Site, start};

pub struct Node {
    pub name: String,
    pub folder: PathBuf,
    pub daemon: Option<Background>,
    number: u16,
    _runtime: AbortOnDropHandle<()>,
}

impl Node {
    /// In zone `a`. Its daemon is not started.
    pub fn create() -> Self {
        let site = Site::get();
        let number = site.number();
        let name = format!("node-{number}");
        let folder = site.folder.join(&name);
        for runtime in ["go", "rust"] {
            fs::create_dir_all(folder.join(runtime)).expect("a folder");
        }
        let metadata = json!({"name": name, "labels": {"topology.kubernetes.io/zone": "a"}});
        site.request("POST", "/api/v1/nodes", json!({ "metadata": metadata }));
        let serve = stand_in_shim::serve_runtime(folder.join("cri.sock"), folder.join("go"));
        let runtime = AbortOnDropHandle::new(site.runtime.spawn(async { serve.await.expect("the runtime serves") }));
        Self { name, folder, daemon: None, number, _runtime: runtime }
    }

    /// Pods of the RuntimeClass `stock` get the iptables driver.
    pub fn start(&mut self, scan_interval: &str) {
        let site = Site::get();
        let (rig, own) = (site.folder.display(), self.folder.display());
        let line = format!(
            "env KUBECONFIG={rig}/kubeconfig kata-routes node --node-name {} --iptables-runtime-classes stock
             --cri-socket {own}/cri.sock --shim-dirs {own}/rust,{own}/go --tls-dir {rig} --socket {own}/debug.sock
             --admin-address {} --scan-interval {scan_interval}",
            self.name,
            self.admin_address(),
        );
        self.daemon = None;
        self.daemon = Some(start(&site.network.words(line.split_whitespace()), &self.folder.join("log")));
    }

    /// One that scans too seldom to hide a lost update.
    pub fn started() -> Self {
        let mut node = Self::create();
        node.start("1h");
        node
    }

    /// A debugging command, aimed at this node's socket.
    pub fn cli(&self, arguments: &[&str]) -> Command {
        let mut command = Site::get().network.command(&["kata-routes"]);
        command.args(arguments).arg("--socket").arg(self.folder.join("debug.sock"));
        command
    }

    pub fn status(&self) -> Vec<Value> {
        let status = eventually("the daemon to answer", || self.cli(&["status", "-ojson"]).attempt());
        serde_json::from_str(&status).expect("a JSON list")
    }

    /// 0 for a series that is not there.
    pub fn metric(&self, series: &str) -> f64 {
        let url = format!("http://{}/metrics", self.admin_address());
        let text = Site::get().network.command(&["curl", "-sSf", "--noproxy", "*", &url]).succeeds();
        text.lines().find_map(|line| line.strip_prefix(series)?.trim().parse().ok()).unwrap_or(0.0)
    }

    fn admin_address(&self) -> String {
        format!("127.0.0.1:{}", 10_000 + self.number)
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}:\n{}", self.name, fs::read_to_string(self.folder.join("log")).unwrap_or_default());
        }
    }
}
