//! The series that each tenant has. They are made when they are asked for, so they go when it does.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::gauge::ConstGauge;
use vc_tenancy::VirtualCluster;
use vc_tenancy::metering::{Part, requests};

#[derive(Clone, Debug, Default)]
pub struct TenantMetrics(Arc<Mutex<Known>>);

#[derive(Debug, Default)]
struct Known {
    tenants: Vec<Arc<VirtualCluster>>,
    /// By UID.
    etcds: HashMap<String, EtcdSpace>,
}

/// In bytes.
#[derive(Clone, Copy, Debug)]
pub struct EtcdSpace {
    pub size: u64,
    pub in_use: u64,
    pub quota: u64,
}

/// One tenant's values in a family, each with its labels other than `tenant`.
type Samples = Vec<(Vec<(&'static str, String)>, f64)>;

impl TenantMetrics {
    pub fn set_tenants(&self, tenants: Vec<Arc<VirtualCluster>>) {
        let uids: HashSet<_> = tenants.iter().filter_map(|vc| vc.metadata.uid.as_ref()).collect();
        self.known().etcds.retain(|uid, _| uids.contains(uid));
        self.known().tenants = tenants;
    }

    pub fn etcd(&self, vc: &VirtualCluster) -> Option<EtcdSpace> {
        self.known().etcds.get(vc.metadata.uid.as_ref()?).copied()
    }

    pub fn note_etcd(&self, vc: &VirtualCluster, space: EtcdSpace) {
        self.known().etcds.extend(vc.uid().map(|uid| (uid, space)));
    }

    fn known(&self) -> MutexGuard<'_, Known> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Collector for TenantMetrics {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let known = self.known();
        let mut family = |name, help, samples: &dyn Fn(&VirtualCluster) -> Samples| {
            let mut family = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
            for vc in &known.tenants {
                for (mut labels, value) in samples(vc) {
                    labels.insert(0, ("tenant", vc.reference()));
                    ConstGauge::new(value).encode(family.encode_family(&labels)?)?;
                }
            }
            Ok(())
        };
        let time = |time: Option<&Time>| Vec::from_iter(time.map(|time| (vec![], time.0.as_second() as f64)));
        let etcd = |vc: &VirtualCluster, bytes: fn(&EtcdSpace) -> u64| {
            Vec::from_iter(vc.uid().and_then(|uid| known.etcds.get(&uid)).map(|space| (vec![], bytes(space) as f64)))
        };
        family("tenant_requests", "Cores, bytes or pieces that a tenant's pods and claims request", &requested)?;
        family("backup_last_success_timestamp_seconds", "When the last good backup was taken", &|vc| {
            time(vc.backup().and_then(|backup| backup.last_success.as_ref()))
        })?;
        family("backup_due_timestamp_seconds", "When the next backup is due, or was", &|vc| {
            time(vc.backup().and_then(|backup| backup.due_at.as_ref()))
        })?;
        family("etcd_size_bytes", "The largest file of a member", &|vc| etcd(vc, |space| space.size))?;
        family("etcd_in_use_bytes", "What of that is not free", &|vc| etcd(vc, |space| space.in_use))?;
        family("etcd_quota_bytes", "The size at which etcd takes no more writes", &|vc| etcd(vc, |space| space.quota))
    }
}

fn requested(vc: &VirtualCluster) -> Samples {
    let of_part = |part: Part| {
        let labels = move |resource| vec![("part", part.name().to_owned()), ("resource", resource)];
        requests(vc, part).into_iter().map(move |(resource, amount)| (labels(resource), amount))
    };
    Part::BOTH.into_iter().flat_map(of_part).collect()
}
