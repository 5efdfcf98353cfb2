//! `kubectl vc` is the operator's tool for the whole life of a tenant.

mod access;
mod api;
mod commands;
mod completion;
mod granted;
mod manager_access;
mod manifest;
mod merge;
mod oidc;
mod output;
mod private_file;
mod recovery;
mod settings;
mod shell;
mod sleep;
mod snapshot;
mod storage;
mod super_cluster;
mod tunnel;
mod user;
mod wait;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::commands::Command;
use crate::super_cluster::{ConnectionOptions, SuperCluster};

/// Manage VirtualClusters: tenants with a Kubernetes control plane of their own
#[derive(Parser)]
#[command(version, bin_name = "kubectl vc")]
struct Options {
    #[command(subcommand)]
    action: Action,
    #[command(flatten, next_help_heading = "Super cluster")]
    connection: ConnectionOptions,
}

#[derive(Subcommand)]
enum Action {
    #[command(flatten)]
    OnCluster(Box<Command>),
    /// Print a shell's completion script for kubectl-vc
    Completion { shell: clap_complete::Shell },
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    run().await.unwrap_or_else(|error| {
        eprintln!("error: {}", output::printable(&format!("{error:#}")));
        ExitCode::FAILURE
    })
}

async fn run() -> anyhow::Result<ExitCode> {
    if completion::is_asked_by_kubectl() {
        return completion::answer_kubectl().await.map(|()| ExitCode::SUCCESS);
    }
    let options = Options::parse();
    match options.action {
        Action::OnCluster(command) => command.run(&SuperCluster::connect(options.connection).await?).await,
        Action::Completion { shell } => completion::print_script(shell).map(|()| ExitCode::SUCCESS),
    }
}
