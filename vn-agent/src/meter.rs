//! What each tenant's pods and control plane use on this node, for its bill.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::time::Instant;
use vc_tenancy::Owner;
use vc_tenancy::metering::{Part, Summary, Used};

/// A pod can be missing from a summary, and must not count from its start again when it is back.
const MEMORY: Duration = Duration::from_mins(10);

#[derive(Clone, Debug, Default)]
pub struct Meter(Arc<Mutex<State>>);

#[derive(Debug, Default)]
struct State {
    /// By `NAMESPACE/NAME`.
    tenants: HashMap<(String, Part), (Reading, Instant)>,
    /// Each pod's CPU time when it was last seen, by UID.
    pods: HashMap<String, (u64, Instant)>,
    has_begun: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Reading {
    /// Since this agent started.
    pub cpu_nanoseconds: u64,
    pub used: Used,
}

impl Meter {
    /// `owner_of` tells whose a namespace is.
    pub fn note(&self, summary: &Summary, owner_of: impl Fn(&str) -> Option<Owner>) {
        let (state, now) = (&mut *self.state(), Instant::now());
        state.tenants.values_mut().for_each(|(reading, _)| reading.used = Used::default());
        for pod in &summary.pods {
            let Some(owner) = owner_of(&pod.pod_ref.namespace) else { continue };
            let tenant = (format!("{}/{}", owner.vc_namespace, owner.vc_name), Part::of(&owner));
            let (reading, seen) = state.tenants.entry(tenant).or_insert((Reading::default(), now));
            *seen = now;
            reading.used.add(pod);
            let Some(total) = pod.cpu.usage_core_nano_seconds else { continue };
            // What pods had used before this agent started, its predecessor has counted.
            let unknown = if state.has_begun { 0 } else { total };
            let before = state.pods.insert(pod.pod_ref.uid.clone(), (total, now)).map_or(unknown, |(before, _)| before);
            reading.cpu_nanoseconds = reading.cpu_nanoseconds.saturating_add(total.saturating_sub(before));
        }
        state.tenants.retain(|_, (_, seen)| now - *seen < MEMORY);
        state.pods.retain(|_, (_, seen)| now - *seen < MEMORY);
        // A kubelet that has just started has no figures yet.
        state.has_begun |= summary.pods.iter().any(|pod| pod.cpu.usage_core_nano_seconds.is_some());
    }

    pub fn readings(&self) -> Vec<(String, Part, Reading)> {
        self.state()
            .tenants
            .iter()
            .map(|((tenant, part), (reading, _))| (tenant.clone(), *part, reading.clone()))
            .collect()
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use vc_tenancy::Purpose;

    use super::*;

    #[test]
    fn cpu_time_is_counted_once_as_pods_come_and_go() {
        let meter = Meter::default();
        let after = |pods: &[(&str, &str, u64)]| {
            let pod = |&(namespace, uid, time)| json!({"podRef": {"namespace": namespace, "uid": uid}, "cpu": {"usageCoreNanoSeconds": time}, "memory": {"workingSetBytes": 1}});
            let summary = serde_json::from_value(json!({"pods": pods.iter().map(pod).collect::<Value>()})).unwrap();
            let owner =
                Owner { vc_uid: "u".into(), vc_namespace: "a".into(), vc_name: "red".into(), purpose: Purpose::Root };
            meter.note(&summary, |namespace| (namespace == "root").then(|| owner.clone()));
            let [(_, _, reading)] = &meter.readings()[..] else { panic!("not one tenant") };
            (reading.cpu_nanoseconds, reading.used.memory_bytes)
        };
        assert_eq!(after(&[("root", "old", 1000), ("other", "x", 5)]), (0, 1));
        assert_eq!(after(&[("root", "old", 1010), ("root", "new", 7)]), (17, 2));
        assert_eq!(after(&[]), (17, 0));
        assert_eq!(after(&[("root", "old", 1011)]), (18, 1));
    }
}
