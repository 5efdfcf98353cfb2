//! The gateway's Prometheus metrics. A tenant's series go with it.

use std::fmt;
use std::sync::Arc;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;

use crate::directory::Directory;
use crate::gateway::Gateway;
use crate::refusal::Refusal;
use crate::tenant::Tenant;

pub fn registry(gateway: &Arc<Gateway>) -> Registry {
    let mut registry = Registry::with_prefix("vc_gateway");
    // A rate needs the zero before the first.
    Refusal::ALL.iter().for_each(|refusal| drop(gateway.refusals.get_or_create(&[("reason", refusal.label())])));
    registry.register("refusals", "Connections that reached no apiserver, by reason", gateway.refusals.clone());
    registry.register_collector(Box::new(Tenants(gateway.directory.clone())));
    registry
}

struct Tenants(Directory);

impl fmt::Debug for Tenants {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Tenants")
    }
}

impl Collector for Tenants {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let tenants = self.0.all();
        let mut each = |name, help, type_, value: fn(&Tenant) -> u64| {
            let mut family = encoder.encode_descriptor(name, help, None, type_)?;
            tenants.iter().try_for_each(|tenant| {
                let labels = [("tenant", format!("{}/{}", tenant.name.0, tenant.name.1))];
                let mut series = family.encode_family(&labels)?;
                match type_ {
                    MetricType::Gauge => series.encode_gauge(&(value(tenant) as i64)),
                    _ => series.encode_counter::<[(&str, &str); 0], _, u64>(&value(tenant), None),
                }
            })
        };
        each("open_connections", "Held or relayed", MetricType::Gauge, |it| it.allowance.open().into())?;
        each("passed_connections", "Those that reached the apiserver", MetricType::Counter, |it| it.passed.get())?;
        each("refused_connections", "Those that named the tenant and did not", MetricType::Counter, |it| {
            it.refused.get()
        })?;
        each("received_bytes", "From clients", MetricType::Counter, |it| it.bytes_in.get())?;
        each("sent_bytes", "To clients", MetricType::Counter, |it| it.bytes_out.get())
    }
}
