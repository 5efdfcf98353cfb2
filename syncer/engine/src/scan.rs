//! The periodic scan: finds the objects whose two sides have not been seen to agree, whatever the watches said.
//!
//! It compares versions and parses nothing, so it can run often.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use super::Job;
use crate::api::Key;
use crate::cache::Entry;
use crate::kinds::{Flow, Kind};
use crate::shared::Shared;
use crate::tenant::Tenant;

type Sides = (Option<Arc<Entry>>, Option<Arc<Entry>>);

pub async fn run(shared: Arc<Shared>) {
    loop {
        tokio::time::sleep(shared.settings.scan_interval()).await;
        let started = Instant::now();
        for tenant in shared.tenants() {
            scan(&tenant);
            tokio::task::yield_now().await;
        }
        shared.metrics.scan_seconds.observe(started.elapsed().as_secs_f64());
    }
}

/// Queues what needs a look and is not being worked on. The workers count the jobs that turn out to need a write.
pub fn scan(tenant: &Tenant) {
    let queue = |kind, key| tenant.shared.workers.push_suspect(tenant, Job { kind, key });
    for kind in tenant.shared.kinds() {
        match kind.handler().flow {
            Flow::Down => {
                let unsettled = pairs(tenant, kind).into_iter().filter(|(_, sides)| !is_settled(sides));
                unsettled.for_each(|(key, _)| queue(kind, key));
            }
            // These are few, and looking at them is as cheap as deciding whether to.
            Flow::Up => {
                let images = tenant.cluster.all(kind).into_iter().map(|image| image.key.clone());
                for key in images.chain((kind.handler().sources)(tenant)) {
                    queue(kind, key);
                }
            }
            Flow::None => {}
        }
    }
}

/// Every object of a kind that goes down, on either side, by the tenant's name for it.
pub fn pairs(tenant: &Tenant, kind: Kind) -> BTreeMap<Key, Sides> {
    let originals = tenant.cluster.all(kind).into_iter();
    let mut pairs: BTreeMap<Key, Sides> =
        originals.map(|original| (original.key.clone(), (Some(original), None))).collect();
    for (namespace, space) in tenant.super_namespaces() {
        if kind == Kind::Namespace {
            pairs.entry(Key::global(&namespace)).or_default().1 = Some(space);
            continue;
        }
        for copy in tenant.shared.cluster.in_namespace(kind, space.key.name()) {
            if let Some(key) = kind.original_name(copy.key.name()).map(|name| Key::new(&namespace, name)) {
                pairs.entry(key).or_default().1 = Some(copy);
            }
        }
    }
    pairs
}

fn is_settled((original, copy): &Sides) -> bool {
    match (original, copy) {
        (Some(original), copy) => original.is_checked_against(copy.as_deref()),
        (None, Some(copy)) => copy.is_checked_against(None),
        (None, None) => true,
    }
}

/// Both sides as they are before a job, to be noted as checked if it succeeds.
pub(super) fn observe(tenant: &Tenant, job: &Job) -> Sides {
    if job.kind.handler().flow != Flow::Down {
        return (None, None);
    }
    (tenant.cluster.cached(job.kind, &job.key), tenant.copy_of(job.kind, &job.key))
}

pub(super) fn note_checked(sides: Sides) {
    match sides {
        (Some(original), copy) => original.note_checked_against(copy.as_deref()),
        (None, Some(copy)) => copy.note_checked_against(None),
        (None, None) => {}
    }
}
