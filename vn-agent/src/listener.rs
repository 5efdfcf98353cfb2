//! Accepts connections, and hands the port over to a successor without refusing any.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};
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

/// Connections that have not shown a certificate yet.
const MAX_STRANGERS: usize = 4096;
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

/// The connections that are still in their handshake, by address and order of arrival.
#[derive(Clone, Default)]
struct Strangers(Arc<Mutex<Waiting>>);

#[derive(Default)]
struct Waiting {
    by_address: HashMap<IpAddr, BTreeMap<u64, CancellationToken>>,
    arrivals: u64,
}

pub struct Stranger {
    pub address: IpAddr,
    /// Cancelled when the place is needed for another.
    pub evicted: CancellationToken,
    arrival: u64,
    all: Strangers,
}

impl Strangers {
    /// When all places are taken, the address that has the most loses its oldest, so silent sockets keep no one out.
    fn admit(&self, address: IpAddr) -> Stranger {
        let mut waiting = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if waiting.by_address.values().map(BTreeMap::len).sum::<usize>() >= MAX_STRANGERS
            && let Some(most) = waiting.by_address.values_mut().max_by_key(|places| places.len())
            && let Some((_, oldest)) = most.pop_first()
        {
            oldest.cancel();
        }
        waiting.arrivals += 1;
        let (arrival, evicted) = (waiting.arrivals, CancellationToken::new());
        waiting.by_address.entry(address).or_default().insert(arrival, evicted.clone());
        Stranger { address, evicted, arrival, all: self.clone() }
    }
}

impl Drop for Stranger {
    fn drop(&mut self) {
        let mut waiting = self.all.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Entry::Occupied(mut places) = waiting.by_address.entry(self.address) {
            places.get_mut().remove(&self.arrival);
            if places.get().is_empty() {
                places.remove();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_evicts_only_its_own() {
        let strangers = Strangers::default();
        let from = |host: usize| strangers.admit([10, 0, 0, host as u8].into());
        let early = from(100);
        let flood: Vec<_> = (0..2 * MAX_STRANGERS).map(|number| from(number % 8)).collect();
        let late = from(101);
        assert!(!early.evicted.is_cancelled() && !late.evicted.is_cancelled());
        assert_eq!(flood.iter().filter(|it| !it.evicted.is_cancelled()).count(), MAX_STRANGERS - 2);
        drop((early, flood, late));
        assert!(strangers.0.lock().unwrap().by_address.is_empty());
    }
}
