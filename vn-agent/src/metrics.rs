//! Prometheus series. A tenant carries its own counters, so its series go when it does.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;

use crate::agent::Agent;
use crate::directory::Directory;
use crate::end::End;
use crate::meter::{Meter, Reading};
use crate::tenant::Tenant;

pub fn registry(agent: &Agent) -> Registry {
    let mut registry = Registry::with_prefix("vn_agent");
    let help = "Connections closed before they had shown a tenant's certificate";
    registry.register("failed_handshakes", help, agent.failed_handshakes.clone());
    registry.register_collector(Box::new(PerTenant(agent.directory.clone())));
    registry.register_collector(Box::new(Usage(agent.meter.clone())));
    registry
}

#[derive(Debug)]
struct Usage(Meter);

impl Collector for Usage {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let readings = self.0.readings();
        let mut family = |name, help, kind, value: fn(&Reading) -> f64| {
            let mut family = encoder.encode_descriptor(name, help, None, kind)?;
            readings.iter().try_for_each(|(tenant, part, reading)| {
                let labels = [("tenant", tenant.as_str()), ("part", part.name())];
                match kind {
                    MetricType::Gauge => ConstGauge::new(value(reading)).encode(family.encode_family(&labels)?),
                    _ => ConstCounter::new(value(reading)).encode(family.encode_family(&labels)?),
                }
            })
        };
        family("tenant_cpu_seconds", "CPU time of a tenant's pods", MetricType::Counter, |it| {
            it.cpu_nanoseconds as f64 / 1e9
        })?;
        family("tenant_memory_bytes", "Their working set", MetricType::Gauge, |it| it.used.memory_bytes as f64)?;
        family("tenant_storage_bytes", "What is used of the claims that they mount", MetricType::Gauge, |it| {
            it.used.storage_bytes as f64
        })
    }
}

#[derive(Debug)]
struct PerTenant(Arc<Directory>);

/// One tenant's values in a family, each with its labels other than `tenant`.
type Samples = Vec<(Vec<(&'static str, String)>, u64)>;

impl Collector for PerTenant {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let tenants = self.0.tenants();
        let mut family = |name, help, kind, samples: fn(&Tenant) -> Samples| {
            let mut family = encoder.encode_descriptor(name, help, None, kind)?;
            for tenant in &tenants {
                for (mut labels, value) in samples(tenant) {
                    labels.insert(0, ("tenant", tenant.name.clone()));
                    let series = family.encode_family(&labels)?;
                    match kind {
                        MetricType::Gauge => ConstGauge::new(value).encode(series)?,
                        _ => ConstCounter::new(value).encode(series)?,
                    }
                }
            }
            Ok(())
        };
        family("open_sessions", "Sessions that are open", MetricType::Gauge, |tenant| {
            vec![(vec![], tenant.open_sessions() as u64)]
        })?;
        family("sessions", "Sessions that have ended, and why", MetricType::Counter, |tenant| {
            let labels = |action: &str, end: End| vec![("action", action.into()), ("end", end.name().into())];
            let events = tenant.counters.events();
            events.sessions.iter().map(|(&(action, end), &count)| (labels(action, end), count)).collect()
        })?;
        family("refusals", "Requests answered with an error", MetricType::Counter, |tenant| {
            let events = tenant.counters.events();
            events.refusals.iter().map(|(code, &count)| (vec![("code", code.as_str().into())], count)).collect()
        })?;
        family("bytes", "Bytes carried, framing included", MetricType::Counter, |tenant| {
            let sides = [("client", &tenant.counters.from_client), ("pod", &tenant.counters.from_pod)];
            sides.map(|(side, bytes)| (vec![("from", side.into())], bytes.load(Ordering::Relaxed))).into()
        })
    }
}
