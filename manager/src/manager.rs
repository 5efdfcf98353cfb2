//! What all of the manager's work shares.

use std::sync::atomic::AtomicU32;

use kube::Client;

use crate::metrics::Metrics;
use crate::pki::Authority;
use crate::syncer_presence::Presence;
use crate::tenant::Policy;
use crate::turns::Turns;

/// The name of the manager's ServiceAccount, Lease and RoleBindings, and its name in `managedFields`.
pub const NAME: &str = "vc-manager";

pub struct Manager {
    pub client: Client,
    pub namespace: String,
    pub policy: Policy,
    /// The Secrets of its namespace that control planes may pull images with.
    pub pull_secrets: Vec<String>,
    /// Held from checking that an import's identity is free until its status says so.
    pub claims: tokio::sync::Mutex<()>,
    /// How many tenants are coming up at present.
    pub starting: AtomicU32,
    pub turns: Turns,
    /// How many passes in a row have failed, of any tenants. The usual cause is the super cluster, which they share.
    pub failures: AtomicU32,
    pub syncer: tokio::sync::watch::Sender<Presence>,
    pub vn_agent_authority: Authority,
    pub metrics: Metrics,
}
