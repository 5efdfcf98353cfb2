//! The start gate: it ends when the pod's rules are in.

use std::io;
use std::process::ExitCode;
use std::time::Duration;

use clap::{Args, ValueEnum};
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use vc_tenancy::gate::{ALL_CLEAR, LISTENER, SENTINEL};

const PAUSE: Duration = Duration::from_millis(20);
const ATTEMPT_DEADLINE: Duration = Duration::from_secs(1);

#[derive(Args)]
pub struct Options {
    /// What must be there before the pod starts
    #[arg(long, value_enum, value_name = "PARTS", value_delimiter = ',', default_value = "routes")]
    wait_for: Vec<Part>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Part {
    /// The Service rules in its guest
    Routes,
    /// Its firewall on the node
    Firewall,
}

/// It never gives up, since a failed init container ends a pod whose restartPolicy is Never.
pub async fn run(options: Options) -> ExitCode {
    // As process 1 it would otherwise ignore SIGTERM, and deleting a waiting pod would take its whole grace period.
    let stop = vc_daemon::shutdown_signal().unwrap_or_default();
    let wait = async {
        for part in options.wait_for {
            match part {
                Part::Routes => await_routes().await,
                Part::Firewall => await_firewall().await,
            }
        }
    };
    stop.run_until_cancelled(wait).await.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

/// The sentinel leads to our own listener once the rules are in.
async fn await_routes() {
    println!("waiting for kata-routes to install this pod's Service rules");
    while !matches!(tokio::time::timeout(ATTEMPT_DEADLINE, knock()).await, Ok(Ok(()))) {
        tokio::time::sleep(PAUSE).await;
    }
}

async fn knock() -> io::Result<()> {
    let listener = TcpListener::bind(LISTENER).await?;
    let _connection = TcpStream::connect(SENTINEL).await?;
    listener.accept().await.map(drop)
}

async fn await_firewall() {
    println!("waiting for kata-routes to install this pod's firewall");
    while let Err(error) = hear_all_clear().await {
        eprintln!("can't listen on {ALL_CLEAR}: {error}");
        tokio::time::sleep(ATTEMPT_DEADLINE).await;
    }
}

async fn hear_all_clear() -> io::Result<()> {
    let socket = UdpSocket::bind(ALL_CLEAR).await?;
    while !socket.recv_from(&mut [0]).await?.1.ip().is_unspecified() {}
    Ok(())
}
