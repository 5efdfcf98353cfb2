//! Holds a burst of pods in its own tenant, so that it can't fill the super cluster's scheduler queue ahead of others.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Mutex;
use std::time::Duration;

use syncer_cache::lock;
use syncer_engine::Context;
use syncer_translate::Key;
use tokio::time::Instant;

use crate::catalog::POD;

/// A scheduler that is provisioning a pod's volume says nothing for minutes, though the pod has left its queue.
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Default)]
struct Window {
    /// The pods that may go down or await the scheduler's verdict, and since when they have a copy.
    admitted: HashMap<Key, Option<Instant>>,
    held: VecDeque<Key>,
    is_held: HashSet<Key>,
}

fn size(tenant: &Context) -> usize {
    tenant.profile.policy.requests_in_flight.get().saturating_mul(tenant.profile.weight.max(1) as usize)
}

/// Whether the pod may go down now. If not, it is queued again when its turn comes.
pub fn admit(tenant: &Context, pod: &Key) -> bool {
    let state = tenant.state::<Mutex<Window>>();
    let window = &mut *lock(&state);
    // A burst has to wait here and not in the lane, where the status of its first pods would be behind all the others.
    if window.held.is_empty() && window.admitted.len() < size(tenant) && !tenant.has_burst() {
        window.admitted.entry(pod.clone()).or_default();
    }
    let is_admitted = window.admitted.contains_key(pod);
    if !is_admitted && window.is_held.insert(pod.clone()) {
        window.held.push_back(pod.clone());
        tenant.note_held_back(window.held.len());
    }
    is_admitted
}

/// For how much longer a pod that awaits the scheduler keeps its place.
pub fn patience_left(tenant: &Context, pod: &Key) -> Option<Duration> {
    let state = tenant.state::<Mutex<Window>>();
    let since = *lock(&state).admitted.get_mut(pod)?.get_or_insert_with(Instant::now);
    PATIENCE.checked_sub(since.elapsed()).filter(|left| !left.is_zero())
}

/// Gives a pod's place, if it has one, to the next.
pub fn release(tenant: &Context, pod: &Key) {
    let (state, mut next) = (tenant.state::<Mutex<Window>>(), Vec::new());
    {
        let window = &mut *lock(&state);
        window.admitted.remove(pod);
        if window.held.is_empty() {
            return;
        }
        while window.admitted.len() < size(tenant)
            && let Some(held) = window.held.pop_front()
        {
            window.is_held.remove(&held);
            // No scan would bring the job of a pod that has gone, if a full lane turned it away.
            if tenant.cluster.cached(POD, &held).is_some() {
                window.admitted.insert(held.clone(), None);
                next.push(held);
            }
        }
        tenant.note_held_back(window.held.len());
        if window.held.is_empty() {
            (window.held, window.is_held) = Default::default();
        }
    }
    next.into_iter().for_each(|held| tenant.enqueue(POD, held));
}
