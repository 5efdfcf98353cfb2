//! Makes Services work in Kata guests whose traffic bypasses the node, and explains it when they don't.

mod daemon;
mod debug;
mod gate;
mod guests;
mod metrics;
mod routing;
mod watch;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// What `diff` and `trace` keep apart from 1, their answer that something is wrong.
const TROUBLE: u8 = 2;

/// Service routing for Kata guests whose traffic bypasses the node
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
    /// Wait until this pod can reach Services. It is meant as the first init container
    Gate,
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
        Command::Gate => Ok(gate::run().await),
        Command::Relay { question } => debug::relay(&question).await.map(|()| ExitCode::SUCCESS),
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::from(TROUBLE)
    })
}
