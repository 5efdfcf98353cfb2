//! The lab around the test: its nodes, its faults and its files.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use crate::{Cluster, Run, eventually, eventually_eq};

/// A real node.
#[derive(Clone, Copy, Debug)]
pub struct Node {
    pub name: &'static str,
    pub address: &'static str,
}

pub const NODES: [Node; 2] =
    [Node { name: "node-1", address: "10.99.0.1" }, Node { name: "node-2", address: "10.99.0.2" }];

impl Node {
    /// The part of a pod spec that puts it on this node.
    pub fn selector(&self) -> serde_json::Value {
        serde_json::json!({"nodeSelector": {"kubernetes.io/hostname": self.name}})
    }

    /// A program in this node's namespaces, not yet run.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = command(&["node", self.name]);
        command.args(arguments);
        command
    }
}

/// The folder of the lab that this process is in. Outside a lab it panics, so no test can touch another cluster.
pub fn folder() -> PathBuf {
    let named = fs::read_to_string("/run/virtualcluster-lab");
    named
        .expect("this test runs inside the lab: use `make test`, or `integration/lab run cargo test`")
        .trim_end()
        .into()
}

/// The repository's `integration` folder.
pub fn integration() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/.."))
}

/// `integration/lab` with these arguments, not yet run.
pub fn command(arguments: &[&str]) -> Command {
    let mut command = Command::new(integration().join("lab"));
    command.args(arguments);
    command
}

/// The names of the cases in `integration/cases/FILE.sh`, sorted.
pub fn case_names(file: &str) -> Vec<String> {
    let script = fs::read_to_string(integration().join(format!("cases/{file}.sh"))).expect("a file of cases");
    let mut names: Vec<_> =
        script.lines().filter_map(|line| line.strip_prefix("case_")?.strip_suffix("() {")).map(str::to_owned).collect();
    names.sort_unstable();
    names
}

/// Kills one of the lab's processes, such as `apiserver` or `kubelet-node-2`, until the result is dropped.
#[track_caller]
pub fn stop(process: &str) -> Stopped {
    let apiservers = process.starts_with("kubelet-").then(ready_apiservers).unwrap_or_default();
    command(&["stop", process]).succeeds();
    Stopped { process: process.to_owned(), apiservers }
}

/// The root namespaces of the tenants whose apiserver is ready.
fn ready_apiservers() -> BTreeSet<String> {
    let path = "--output=jsonpath={.items[?(@.status.containerStatuses[0].ready==true)].metadata.namespace}";
    let query = ["get", "pods", "--all-namespaces", "--field-selector=metadata.name=apiserver-0", path];
    Cluster::super_cluster().kubectl(&query).split_whitespace().map(str::to_owned).collect()
}

/// Starts its process again on drop, and waits until the apiserver or kubelet answers.
#[must_use = "the process starts again when this is dropped"]
pub struct Stopped {
    process: String,
    apiservers: BTreeSet<String>,
}

impl Drop for Stopped {
    fn drop(&mut self) {
        command(&["start", &self.process]).succeeds();
        let health = match self.process.strip_prefix("kubelet-") {
            Some(node) => format!("/api/v1/nodes/{node}/proxy/healthz"),
            None if matches!(self.process.as_str(), "apiserver" | "etcd") => "/readyz".to_owned(),
            None => return,
        };
        eventually(&self.process, || Cluster::super_cluster().try_kubectl(&["get", "--raw", &health]));
        // Some seconds after its start, a kubelet calls its pods unready until it has probed them.
        let is_steady = |_| {
            std::thread::sleep(Duration::from_secs(1));
            ready_apiservers().is_superset(&self.apiservers)
        };
        eventually_eq("tenants' apiservers to stay ready", true, || {
            self.apiservers.is_empty() || (0..10).all(is_steady)
        });
    }
}

/// Upgrades the chart with these helm arguments and waits for the rollout, until the result is dropped.
#[track_caller]
pub fn reconfigure(helm_arguments: &[&str]) -> Reconfigured {
    let restore = start_to_reconfigure(helm_arguments);
    command(&["wait"]).succeeds();
    restore
}

/// The same without the wait, which lasts for as long as an old pod drains.
#[track_caller]
pub fn start_to_reconfigure(helm_arguments: &[&str]) -> Reconfigured {
    let restore = Reconfigured(());
    command(&["install"]).args(helm_arguments).succeeds();
    restore
}

/// Puts the lab's own values back on drop.
#[must_use = "the values are put back when this is dropped"]
pub struct Reconfigured(());

impl Drop for Reconfigured {
    fn drop(&mut self) {
        command(&["install"]).succeeds();
        command(&["wait"]).succeeds();
    }
}
