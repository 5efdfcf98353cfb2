//! Accepts connections, and hands the port over to a successor without refusing any.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpListener, TcpSocket};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::agent::Agent;
use crate::options::Options;
use crate::strangers::{MAX_STRANGERS, Strangers};
use crate::{connection, kernel};

/// Closing a listener resets the connections that it has begun to accept, so they get this long to arrive.
const HANDOVER: Duration = Duration::from_secs(1);
/// Accepting fails when descriptors run out, and trying again at once would spin.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
const KEEPALIVE_PROBES: u32 = 3;

pub fn bind(options: &Options) -> anyhow::Result<TcpListener> {
    let address = SocketAddr::new(options.bind_address, options.port);
    let listen = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        // Accepted sockets inherit these. There is no TCP_USER_TIMEOUT, which would end a reader that merely pauses.
        let step =
            (options.keepalive_timeout / (KEEPALIVE_PROBES + 1)).clamp(Duration::from_secs(1), Duration::from_hours(2));
        let keepalive = TcpKeepalive::new().with_time(step).with_interval(step).with_retries(KEEPALIVE_PROBES);
        SockRef::from(&socket).set_tcp_keepalive(&keepalive)?;
        socket.set_nodelay(true)?;
        socket.set_reuseaddr(true)?;
        socket.set_reuseport(true)?;
        socket.bind(address)?;
        socket.listen(MAX_STRANGERS as u32)
    };
    listen().with_context(|| format!("can't listen on {address}"))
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
        match listener.accept().await {
            Ok((socket, peer)) => {
                agent.running.spawn(connection::serve(agent.clone(), socket, strangers.admit(peer.ip())));
            }
            Err(error) => {
                tracing::warn!(%error, "can't accept a connection");
                sleep(ACCEPT_PAUSE).await;
            }
        }
    }
}
