//! A node: the real daemon, and a stand-in for the container runtime.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;
use vc_harness::{Background, Run, eventually};

use crate::wiring::NodeNetwork;
use crate::{Host, NetworkNamespace, Site, Wiring, start};

pub struct Node {
    pub name: String,
    pub folder: PathBuf,
    pub daemon: Option<Background>,
    number: u16,
    /// Without one, its daemon runs in the site's namespace.
    own: Option<NodeNetwork>,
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
        Self { name, folder, daemon: None, number, own: None, _runtime: runtime }
    }

    /// One with a network namespace of its own, as the firewall needs. Its daemon is not started.
    pub fn with_network() -> Self {
        let mut node = Self::create();
        node.own = Some(NodeNetwork::create());
        let addresses = node.host().addresses().map(|address| json!({"type": "InternalIP", "address": address}));
        let path = format!("/api/v1/nodes/{}/status", node.name);
        Site::get().request("PATCH", &path, json!({"status": {"addresses": addresses}}));
        node
    }

    pub fn host(&self) -> &Host {
        &self.own.as_ref().expect("a node with a network").host
    }

    /// Where its daemon runs.
    pub fn network(&self) -> &NetworkNamespace {
        self.own.as_ref().map_or(&Site::get().network, |own| &own.host.network)
    }

    pub(crate) fn attach(&self, wiring: Wiring, number: u16) -> Host {
        self.own.as_ref().expect("a node with a network").attach(wiring, number)
    }

    /// Pods of the RuntimeClass `stock` get the iptables driver.
    pub fn start(&mut self, scan_interval: &str) {
        self.start_with("", &format!("--scan-interval {scan_interval}"));
    }

    /// Kills the daemon that runs.
    pub fn start_firewall(&mut self, mode: &str) {
        assert!(self.own.is_some(), "two firewalls can't share a namespace");
        self.start_with("", &format!("--scan-interval 24h --firewall {mode}"));
    }

    /// The kernel then refuses its every rule: a stand-in for one that lacks the options.
    pub fn start_firewall_without_net_admin(&mut self) {
        self.start_with("setpriv --bounding-set -net_admin", "--firewall enforce");
    }

    fn start_with(&mut self, launcher: &str, flags: &str) {
        let site = Site::get();
        let (rig, own) = (site.folder.display(), self.folder.display());
        let line = format!(
            "{launcher} env KUBECONFIG={rig}/kubeconfig kata-routes node --node-name {} --iptables-runtime-classes stock
             --cri-socket {own}/cri.sock --shim-dirs {own}/rust,{own}/go --tls-dir {rig} --socket {own}/debug.sock
             --admin-address {} {flags}",
            self.name,
            self.admin_address(),
        );
        self.daemon = None;
        self.daemon = Some(start(&self.network().words(line.split_whitespace()), &self.folder.join("log")));
    }

    /// One that scans too seldom to hide a lost update.
    pub fn started() -> Self {
        let mut node = Self::create();
        node.start("1h");
        node
    }

    /// Until its daemon has made a first full pass.
    pub fn await_ready(&self) {
        eventually("the daemon to be ready", || self.admin("readyz").attempt());
    }

    /// The real one, which applies each change at once.
    pub fn kube_proxy(&self, network: &NetworkNamespace) -> Background {
        // The iptables flag sets minSyncPeriod for nftables too. In a configuration file, 0 would mean the default.
        let line = format!(
            "kube-proxy --kubeconfig {}/kubeconfig --hostname-override {} --proxy-mode nftables
             --iptables-min-sync-period 0s --conntrack-max-per-core 0 --oom-score-adj 0",
            Site::get().folder.display(),
            self.name
        );
        start(&network.words(line.split_whitespace()), &self.folder.join("kube-proxy.log"))
    }

    /// A debugging command, aimed at this node's socket.
    pub fn cli(&self, arguments: &[&str]) -> Command {
        let mut command = self.network().command(&["kata-routes"]);
        command.args(arguments).arg("--socket").arg(self.folder.join("debug.sock"));
        command
    }

    pub fn status(&self) -> Vec<Value> {
        let status = eventually("the daemon to answer", || self.cli(&["status", "-ojson"]).attempt());
        serde_json::from_str(&status).expect("a JSON list")
    }

    /// 0 for a series that is not there.
    pub fn metric(&self, series: &str) -> f64 {
        let text = self.admin("metrics").succeeds();
        text.lines().find_map(|line| line.strip_prefix(series)?.trim().parse().ok()).unwrap_or(0.0)
    }

    fn admin(&self, page: &str) -> Command {
        self.network().command(&["curl", "-sSf", "--noproxy", "*", &format!("http://{}/{page}", self.admin_address())])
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
