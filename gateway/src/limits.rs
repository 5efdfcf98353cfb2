//! How many connections a tenant or a source may have open, and how fast they may come.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv6Addr};
use std::num::NonZeroU32;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use vc_daemon::Bucket;

/// This much of a rate may come at once.
const BURST: Duration = Duration::from_secs(5);
/// Sources without a connection are forgotten when there are this many more than were left the last time.
const SWEEP_AFTER: usize = 4096;
/// If more are left than this, those that are only remembered for their rate go too.
const MAX_REMEMBERED: usize = 100_000;

#[derive(Clone, Copy, Debug)]
pub struct Limit {
    pub open: NonZeroU32,
    pub per_second: NonZeroU32,
}

#[derive(Debug)]
pub struct Allowance {
    max_open: u32,
    open: AtomicU32,
    rate: Bucket,
}

/// One open connection's share of an [`Allowance`].
pub struct Place(Arc<Allowance>);

impl Allowance {
    pub fn new(limit: Limit) -> Arc<Self> {
        let rate = Bucket::new(limit.per_second.get().into(), BURST);
        Arc::new(Self { max_open: limit.open.get(), open: AtomicU32::new(0), rate })
    }

    pub fn open(&self) -> u32 {
        self.open.load(Relaxed)
    }

    pub fn take(self: &Arc<Self>) -> Option<Place> {
        let had_room = self.open.fetch_add(1, Relaxed) < self.max_open;
        Some(Place(self.clone())).filter(|_| had_room && self.rate.try_take(1))
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.0.open.fetch_sub(1, Relaxed);
    }
}

pub struct Sources {
    limit: Limit,
    known: Mutex<Known>,
}

#[derive(Default)]
struct Known {
    by_network: HashMap<IpAddr, Arc<Allowance>>,
    after_sweep: usize,
}

impl Sources {
    pub fn new(limit: Limit) -> Self {
        Self { limit, known: Mutex::default() }
    }

    pub fn take(&self, address: IpAddr) -> Option<Place> {
        let mut known = self.known.lock().unwrap_or_else(PoisonError::into_inner);
        if known.by_network.len() >= known.after_sweep + SWEEP_AFTER {
            let keeps_rates = known.after_sweep < MAX_REMEMBERED;
            known.by_network.retain(|_, source| source.open() > 0 || (keeps_rates && !source.rate.is_full()));
            known.after_sweep = known.by_network.len();
        }
        known.by_network.entry(network(address)).or_insert_with(|| Allowance::new(self.limit)).take()
    }
}

/// One IPv6 host has a whole /64 to choose from.
fn network(address: IpAddr) -> IpAddr {
    match address {
        IpAddr::V4(_) => address,
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use super::*;

    fn sources(open: u32, per_second: u32) -> Sources {
        Sources::new(Limit { open: open.try_into().unwrap(), per_second: per_second.try_into().unwrap() })
    }

    #[tokio::test(start_paused = true)]
    async fn the_addresses_of_one_ipv6_network_share_a_limit() {
        let sources = sources(1, 100);
        let take = |address: &str| sources.take(address.parse().unwrap());
        let first = take("2001:db8::1");
        assert!(first.is_some() && take("2001:db8::2").is_none() && take("2001:db8:0:1::1").is_some());
        drop(first);
        assert!(take("2001:db8::2").is_some());
    }

    #[tokio::test(start_paused = true)]
    async fn a_flood_of_sources_is_forgotten_and_an_open_connection_is_not() {
        let (sources, steady) = (sources(1, 1), IpAddr::from([192, 0, 2, 1]));
        let _open = sources.take(steady).unwrap();
        for number in 0..2 * MAX_REMEMBERED as u32 {
            sources.take(Ipv4Addr::from_bits(number).into()).unwrap();
            assert!(sources.known.lock().unwrap().by_network.len() <= MAX_REMEMBERED + 2 * SWEEP_AFTER);
        }
        assert!(sources.take(steady).is_none());
    }
}
