//! `kubectl vc` creates, lists, enters and deletes tenants.

mod create;
mod delete;
mod exec;
mod kubeconfig;
mod list;
mod manifest;
mod super_cluster;
mod wait;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::super_cluster::{ConnectionOptions, SuperCluster};

/// Manage VirtualClusters: tenants with a Kubernetes control plane of their own
#[derive(Parser)]
#[command(version, bin_name = "kubectl vc")]
struct Options {
    #[command(subcommand)]
    command: Command,
    #[command(flatten, next_help_heading = "Super cluster")]
    connection: ConnectionOptions,
}

#[derive(Subcommand)]
enum Command {
    /// Create a tenant, unless it exists, and wait until it is usable
    Create(create::Options),
    /// List tenants
    #[command(visible_alias = "ls")]
    List(list::Options),
    /// Print or save a tenant's admin kubeconfig
    Kubeconfig(kubeconfig::Options),
    /// Run a shell, or one command, with KUBECONFIG set to a tenant
    Exec(exec::Options),
    /// Delete tenants, with all of their pods and volume claims
    Delete(delete::Options),
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    run(Options::parse()).await.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}

async fn run(options: Options) -> anyhow::Result<ExitCode> {
    let cluster = SuperCluster::connect(options.connection).await?;
    match options.command {
        Command::Create(options) => create::run(&cluster, options).await?,
        Command::List(options) => list::run(&cluster, options).await?,
        Command::Kubeconfig(options) => kubeconfig::run(&cluster, options).await?,
        Command::Delete(options) => delete::run(&cluster, options).await?,
        Command::Exec(options) => return exec::run(&cluster, options).await,
    }
    Ok(ExitCode::SUCCESS)
}

/// Prints whole lines. A reader that has seen enough, such as `head`, is no error.
fn print(text: &str) -> io::Result<()> {
    match writeln!(io::stdout(), "{}", text.trim_end()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome,
    }
}
