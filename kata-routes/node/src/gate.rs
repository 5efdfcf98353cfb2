//! The start gate: it ends when the sentinel leads to its own listener, which means that the rules are in.

use std::io;
use std::process::ExitCode;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use vc_tenancy::gate::{LISTENER, SENTINEL};

const PAUSE: Duration = Duration::from_millis(20);
const ATTEMPT_DEADLINE: Duration = Duration::from_secs(1);

/// It never gives up, since a failed init container ends a pod whose restartPolicy is Never.
pub async fn run() -> ExitCode {
    println!("waiting for kata-routes to install this pod's Service rules");
    // As process 1 it would otherwise ignore SIGTERM, and deleting a waiting pod would take its whole grace period.
    let stop = vc_daemon::shutdown_signal().unwrap_or_default();
    let wait = async {
        while !matches!(tokio::time::timeout(ATTEMPT_DEADLINE, knock()).await, Ok(Ok(()))) {
            tokio::time::sleep(PAUSE).await;
        }
    };
    stop.run_until_cancelled(wait).await.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

async fn knock() -> io::Result<()> {
    let listener = TcpListener::bind(LISTENER).await?;
    let _connection = TcpStream::connect(SENTINEL).await?;
    listener.accept().await.map(drop)
}
