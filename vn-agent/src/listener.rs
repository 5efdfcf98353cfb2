//! Accepts connections, and hands the port over to a successor without refusing any.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::Context;
use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpListener, TcpSocket};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::options::Options;
use crate::{Agent, connection, kernel};

/// Connections that have not shown a certificate yet. The limit per address keeps one pod from taking them all.
const MAX_STRANGERS: usize = 4096;
const MAX_STRANGERS_PER_ADDRESS: usize = 512;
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
            Ok((socket, peer)) => match strangers.admit(peer.ip()) {
                Some(stranger) => drop(agent.running.spawn(connection::serve(agent.clone(), socket, stranger))),
                None => drop(agent.failed_handshakes.inc()),
            },
            Err(error) => {
                tracing::warn!(%error, "can't accept a connection");
                sleep(ACCEPT_PAUSE).await;
            }
        }
    }
}

#[derive(Clone, Default)]
struct Strangers(Arc<Mutex<HashMap<IpAddr, usize>>>);

/// A connection's place among those that are still in their handshake.
pub struct Stranger {
    pub address: IpAddr,
    all: Strangers,
}

impl Strangers {
    fn admit(&self, address: IpAddr) -> Option<Stranger> {
        let mut counts = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if counts.get(&address) >= Some(&MAX_STRANGERS_PER_ADDRESS) || counts.values().sum::<usize>() >= MAX_STRANGERS {
            return None;
        }
        *counts.entry(address).or_default() += 1;
        Some(Stranger { address, all: self.clone() })
    }
}

impl Drop for Stranger {
    fn drop(&mut self) {
        let mut counts = self.all.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(count @ 2..) = counts.remove(&self.address) {
            counts.insert(self.address, count - 1);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_address_cannot_take_every_place() {
        let strangers = Strangers::default();
        let flood = |host: u8| (0..1000).filter_map(|_| strangers.admit([10, 0, 0, host].into())).collect::<Vec<_>>();
        let floods: Vec<_> = (0..9).map(flood).collect();
        assert_eq!(floods.iter().map(Vec::len).collect::<Vec<_>>(), [512, 512, 512, 512, 512, 512, 512, 512, 0]);
        drop(floods);
        assert!(strangers.0.lock().unwrap().is_empty());
    }
}
