//! The connections that are still in their handshake.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;
use std::sync::{Arc, Mutex, PoisonError};

use tokio_util::sync::CancellationToken;

/// Connections of which it is not yet known whose they are.
pub const MAX_STRANGERS: usize = 4096;

/// By address and order of arrival.
#[derive(Clone, Default)]
pub struct Strangers(Arc<Mutex<Waiting>>);

#[derive(Default)]
struct Waiting {
    by_address: HashMap<IpAddr, BTreeMap<u64, CancellationToken>>,
    count: usize,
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
    pub fn admit(&self, address: IpAddr) -> Stranger {
        let mut waiting = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if waiting.count >= MAX_STRANGERS
            && let Some(most) = waiting.by_address.values_mut().max_by_key(|places| places.len())
            && let Some((_, oldest)) = most.pop_first()
        {
            oldest.cancel();
        } else {
            waiting.count += 1;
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
            let had_place = places.get_mut().remove(&self.arrival).is_some();
            if places.get().is_empty() {
                places.remove();
            }
            waiting.count -= usize::from(had_place);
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
        let waiting = strangers.0.lock().unwrap();
        assert!(waiting.by_address.is_empty() && waiting.count == 0);
    }
}
