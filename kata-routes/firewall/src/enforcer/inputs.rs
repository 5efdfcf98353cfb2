//! What the firewall is told.

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use kata_routes_table::Key;

use crate::compiler::Cluster;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    /// Drop what the NetworkPolicies refuse
    Enforce,
    /// Count and log it, but drop nothing
    Audit,
    /// Remove the rules
    Off,
}

pub struct Settings {
    pub mode: Mode,
    /// The RuntimeClasses whose pods are virtual machines, besides those whose handler starts with `kata`.
    pub guest_classes: Vec<String>,
    /// How often all rights are compiled anew.
    pub scan_interval: Duration,
}

/// As the container runtime reports it, which nothing in the pod can influence.
#[derive(Clone, Debug, PartialEq)]
pub struct Sandbox {
    pub id: String,
    pub pod: Key,
    pub pod_uid: String,
    pub runtime_handler: String,
    /// Whether the pod has had another before.
    pub is_later: bool,
    /// Or why the runtime could not say.
    pub network: Result<Network, String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Network {
    pub namespace: PathBuf,
    pub addresses: Vec<IpAddr>,
}

#[derive(Default)]
pub struct Inputs {
    pub cluster: Cluster,
    /// A list that has not been taken up yet.
    pub sandboxes: Option<Vec<Sandbox>>,
    pub has_started: bool,
}

impl Inputs {
    pub fn has_news(&self) -> bool {
        let changes = &self.cluster.changes;
        let is_calm = changes.addresses.is_empty() && changes.namespaces.is_empty() && changes.pods.is_empty();
        self.sandboxes.is_some() || (self.has_started && !is_calm)
    }
}
