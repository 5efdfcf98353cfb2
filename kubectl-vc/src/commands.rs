//! The subcommands, one to a file.

mod connect;
mod create;
mod delete;
mod describe;
mod doctor;
mod exec;
mod import;
mod kubeconfig;
mod list;
mod pause;
mod prune;
mod restore;
mod rotate;
mod sleep;
mod snapshot;
mod snapshots;
mod top;
mod upgrade;
mod why;

use std::process::ExitCode;

use clap::Subcommand;

use crate::super_cluster::SuperCluster;

#[derive(Subcommand)]
pub enum Command {
    /// Create a tenant, unless it exists, and wait until it is usable
    Create(create::Options),
    /// Make a tenant of a control plane that runs elsewhere
    Import(import::Options),
    /// List tenants
    #[command(visible_alias = "ls")]
    List(list::Options),
    /// Show a tenant's state, conditions, usage and control plane
    Describe(describe::Options),
    /// Show what tenants request and use, control planes included
    Top(top::Options),
    /// Print or save a kubeconfig: the admin's, a short-lived one for a named user, or one for single sign-on
    Kubeconfig(kubeconfig::Options),
    /// Run a shell, or one command, with KUBECONFIG set to a tenant
    Exec(exec::Options),
    /// Forward a local port to a tenant's apiserver, and write a kubeconfig for it
    Connect(connect::Options),
    /// Move a tenant, or many in batches, to another ClusterVersion or to the present state of its own
    Upgrade(upgrade::Options),
    /// Replace a tenant's CA and its key for tokens, without an outage
    Rotate(rotate::Options),
    /// Stop a tenant's control plane; its pods keep running
    Pause(pause::Options),
    /// Start a paused control plane again
    Resume(pause::Options),
    /// End a tenant's pods and stop its control plane, until a client calls the gateway
    Sleep(sleep::Options),
    /// Wake a tenant that sleeps, and wait until it is ready
    Wake(sleep::Options),
    /// Save a tenant's objects and keys to a file or to S3
    Snapshot(snapshot::Options),
    /// List a tenant's snapshots in the chart's storage
    Snapshots(snapshots::Options),
    /// Replace a tenant's objects and keys with a snapshot's
    Restore(restore::Options),
    /// List or delete the volume claims and namespaces that a restore has orphaned
    Prune(prune::Options),
    /// Tell where a tenant's object is in the super cluster, or why it is not there
    Why(why::Options),
    /// Check the installation and each hop of a tenant, and name the fixes
    Doctor(doctor::Options),
    /// Delete tenants with all of their pods and volume claims; an imported control plane is only detached
    Delete(delete::Options),
}

impl Command {
    pub async fn run(self, cluster: &SuperCluster) -> anyhow::Result<ExitCode> {
        match self {
            Self::Exec(options) => return exec::run(cluster, options).await,
            Self::Create(options) => create::run(cluster, options).await,
            Self::Import(options) => import::run(cluster, options).await,
            Self::List(options) => list::run(cluster, options).await,
            Self::Describe(options) => describe::run(cluster, options).await,
            Self::Kubeconfig(options) => kubeconfig::run(cluster, options).await,
            Self::Connect(options) => connect::run(cluster, options).await,
            Self::Upgrade(options) => upgrade::run(cluster, options).await,
            Self::Pause(options) => pause::pause(cluster, options).await,
            Self::Resume(options) => pause::resume(cluster, options).await,
            Self::Sleep(options) => sleep::sleep(cluster, options).await,
            Self::Wake(options) => sleep::wake(cluster, options).await,
            Self::Snapshot(options) => snapshot::run(cluster, options).await,
            Self::Snapshots(options) => snapshots::run(cluster, options).await,
            Self::Rotate(options) => rotate::run(cluster, options).await,
            Self::Top(options) => top::run(cluster, options).await,
            Self::Restore(options) => restore::run(cluster, options).await,
            Self::Prune(options) => prune::run(cluster, options).await,
            Self::Why(options) => why::run(cluster, options).await,
            Self::Doctor(options) => doctor::run(cluster, options).await,
            Self::Delete(options) => delete::run(cluster, options).await,
        }
        .map(|()| ExitCode::SUCCESS)
    }
}
