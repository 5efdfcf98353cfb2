//! Enforces tenants' NetworkPolicies, makes Services work in Kata guests that bypass the node, and explains both.

mod daemon;
mod debug;
mod firewall;
mod forward;
mod gate;
mod guests;
mod metrics;
mod routing;
mod uninstall;
mod watch;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// What `diff` and `trace` keep apart from 1, their answer that something is wrong.
const TROUBLE: u8 = 2;

/// The firewall around tenants' pods, and Service routing for Kata guests that bypass the node
#[derive(Parser)]
#[command(name = "kata-routes", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    #[command(flatten)]
    Debug(debug::Command),
    /// Run the node daemon
    Node(daemon::Options),
    /// Wait until this pod's rules are in. It is meant as the first init container
    Gate(gate::Options),
    /// Have every node remove its firewall rules, before the chart goes
    Uninstall(uninstall::Options),
    /// Put a question to this node's daemon, for a workstation
    #[command(hide = true)]
    Relay { question: String },
}

/// Two workers, so that reading a long list from the apiserver does not hold up the guests.
#[tokio::main(worker_threads = 2)]
async fn main() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Debug(command) => command.run().await,
        Command::Node(options) => daemon::run(options).await.map(|()| ExitCode::SUCCESS),
        Command::Gate(options) => Ok(gate::run(options).await),
        Command::Uninstall(options) => uninstall::run(options).await.map(|()| ExitCode::SUCCESS),
        Command::Relay { question } => debug::relay(&question).await.map(|()| ExitCode::SUCCESS),
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::from(TROUBLE)
    })
}
