//! Accepts connections, and hands the port over to a successor without refusing any.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use tokio::net::TcpListener;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use vc_daemon::door::{self, Strangers};

use crate::agent::Agent;
use crate::options::Options;
use crate::{connection, kernel};

/// Closing a listener resets the connections that it has begun to accept, so they get this long to arrive.
const HANDOVER: Duration = Duration::from_secs(1);

pub fn bind(options: &Options) -> anyhow::Result<TcpListener> {
    door::listen(SocketAddr::new(options.bind_address, options.port), options.keepalive_timeout)
}

pub async fn serve(listener: TcpListener, agent: &Arc<Agent>, stop: &CancellationToken) -> anyhow::Result<()> {
    let strangers = Strangers::default();
    stop.run_until_cancelled(accept(&listener, agent, &strangers)).await;
    kernel::prefer_successor(&listener).context("can't hand the port over")?;
    let _ = timeout(HANDOVER, accept(&listener, agent, &strangers)).await;
    Ok(())
}

async fn accept(listener: &TcpListener, agent: &Arc<Agent>, strangers: &Strangers) {
    loop {
        let (socket, peer) = door::accept(listener).await;
        agent.running.spawn(connection::serve(agent.clone(), socket, strangers.admit(peer.ip())));
    }
}
