//! What a tenant requests, from its status, and what it uses, from kubelets' summaries.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde_json::json;

use crate::quantity::Quantity;
use crate::{Amounts, Owner, Phase, Purpose, VirtualCluster};

/// A tenant names its extended resources, and each becomes a series.
const MAX_EXTENDED: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Part {
    Workloads,
    ControlPlane,
}

impl Part {
    pub const BOTH: [Self; 2] = [Self::Workloads, Self::ControlPlane];

    pub fn of(owner: &Owner) -> Self {
        if owner.purpose == Purpose::Root { Self::ControlPlane } else { Self::Workloads }
    }

    pub fn name(self) -> &'static str {
        if self == Self::Workloads { "workloads" } else { "control-plane" }
    }
}

/// By resource, in cores, bytes or pieces.
pub fn requests(vc: &VirtualCluster, part: Part) -> BTreeMap<String, f64> {
    let status = vc.status.as_ref();
    let amounts = match part {
        Part::Workloads => status.and_then(|status| status.usage.clone()),
        Part::ControlPlane => status.and_then(|status| status.control_plane_usage.clone()),
    };
    let Amounts { cpu, memory, storage, ephemeral_storage, devices, extended, .. } = amounts.unwrap_or_default();
    let keeps_workloads = vc.spec.sleep.as_ref().is_some_and(|sleep| sleep.keep_workloads);
    // The syncer's last report may be from before the pods ended.
    let has_pods = part == Part::ControlPlane || vc.phase() != Phase::Sleeping || keeps_workloads;

    let of_pods = [("cpu", cpu), ("memory", memory), ("ephemeral-storage", ephemeral_storage)];
    let usual = of_pods.map(|(name, amount)| (name, amount.filter(|_| has_pods)));
    let usual = usual.into_iter().chain([("storage", storage), ("devices", devices)]);
    let extended = extended.into_iter().filter(|(name, _)| has_pods && is_resource(name)).take(MAX_EXTENDED);
    (usual.map(|(name, amount)| (name.to_owned(), amount)))
        .chain(extended.map(|(name, amount)| (name, Some(amount))))
        .map(|(name, amount)| (name, Quantity::parse(&json!(amount)).unwrap_or_default().0 as f64 / 1000.0))
        .collect()
}

fn is_resource(name: &str) -> bool {
    !name.starts_with("count/") && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"./_-".contains(&byte))
}

/// A kubelet's `/stats/summary`.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Summary {
    pub pods: Vec<PodStats>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodStats {
    pub pod_ref: Reference,
    pub cpu: CpuStats,
    memory: MemoryStats,
    volume: Vec<VolumeStats>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Reference {
    pub namespace: String,
    pub name: String,
    pub uid: String,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct CpuStats {
    usage_nano_cores: u64,
    /// Since the pod started.
    pub usage_core_nano_seconds: Option<u64>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct MemoryStats {
    working_set_bytes: u64,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct VolumeStats {
    pvc_ref: Option<Reference>,
    used_bytes: u64,
}

/// What some pods use at one moment.
#[derive(Clone, Debug, Default)]
pub struct Used {
    pub nanocores: u64,
    pub memory_bytes: u64,
    pub storage_bytes: u64,
    /// Those that have been counted, since pods may share a claim.
    claims: BTreeSet<(String, String)>,
}

impl Used {
    pub fn add(&mut self, pod: &PodStats) {
        self.nanocores = self.nanocores.saturating_add(pod.cpu.usage_nano_cores);
        self.memory_bytes = self.memory_bytes.saturating_add(pod.memory.working_set_bytes);
        for volume in &pod.volume {
            if volume.pvc_ref.as_ref().is_some_and(|it| self.claims.insert((it.namespace.clone(), it.name.clone()))) {
                self.storage_bytes = self.storage_bytes.saturating_add(volume.used_bytes);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sleeping_tenant_requests_only_what_outlasts_its_pods() {
        let extended = json!({"nvidia.com/gpu": "2", "count/a.example": "1", "a\"b/c": "1"});
        let usage = json!({"cpu": "1500m", "storage": "1Ki", "pods": "3", "extended": extended});
        let requested = |phase| {
            let vc = json!({"metadata": {}, "spec": {}, "status": {"phase": phase, "usage": usage}});
            let mut all = requests(&serde_json::from_value(vc).unwrap(), Part::Workloads);
            all.retain(|_, amount| *amount > 0.0);
            json!(all)
        };
        assert_eq!(requested("Running"), json!({"cpu": 1.5, "storage": 1024.0, "nvidia.com/gpu": 2.0}));
        assert_eq!(requested("Sleeping"), json!({"storage": 1024.0}));
    }

    #[test]
    fn a_claim_counts_once_and_other_volumes_do_not() {
        let volumes = json!([{"usedBytes": 5, "pvcRef": {"namespace": "a", "name": "data"}}, {"usedBytes": 100}]);
        let pod = json!({"cpu": {"usageNanoCores": 2}, "memory": {"workingSetBytes": 3}, "volume": volumes});
        let summary: Summary = serde_json::from_value(json!({"pods": [pod, pod, {}]})).unwrap();
        let mut used = Used::default();
        summary.pods.iter().for_each(|pod| used.add(pod));
        assert_eq!((used.nanocores, used.memory_bytes, used.storage_bytes), (4, 6, 5));
    }
}
