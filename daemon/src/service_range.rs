//! Asks an apiserver from which range it gives out ClusterIPs.

use anyhow::Context;
use k8s_openapi::api::core::v1::{Service, ServicePort, ServiceSpec};
use k8s_openapi::api::networking::v1::ServiceCIDR;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, Client};

/// As its flag has it: one CIDR, or two with a comma. It may take dry runs of a Service in `namespace`.
pub async fn service_range(client: &Client, namespace: &str) -> anyhow::Result<String> {
    let published = Api::<ServiceCIDR>::all(client.clone()).get_opt("kubernetes").await?;
    if let Some(cidrs) = published.and_then(|found| found.spec?.cidrs) {
        return Ok(cidrs.join(","));
    }
    // Before Kubernetes 1.33 an apiserver tells its range only when it refuses an address.
    let services = Api::namespaced(client.clone(), namespace);
    let any = ServiceSpec { ip_family_policy: Some("PreferDualStack".into()), ..ServiceSpec::default() };
    let mut ranges = Vec::new();
    for family in try_out(&services, any).await?.spec.and_then(|spec| spec.ip_families).unwrap_or_default() {
        let foreign = if family == "IPv6" { "2001:db8::1" } else { "192.0.2.1" };
        let spec = ServiceSpec { cluster_ip: Some(foreign.into()), ..ServiceSpec::default() };
        let refusal = match try_out(&services, spec).await {
            Err(kube::Error::Api(status)) => status.message,
            outcome => outcome.map(|_| String::new())?,
        };
        let range = refusal.rsplit_once("valid IPs is ").map(|(_, range)| range.to_owned());
        ranges.push(range.with_context(|| format!("it does not tell its Service range: {refusal}"))?);
    }
    Ok(ranges.join(","))
}

async fn try_out(services: &Api<Service>, spec: ServiceSpec) -> kube::Result<Service> {
    let service = Service {
        metadata: ObjectMeta { generate_name: Some("range-".into()), ..ObjectMeta::default() },
        spec: Some(ServiceSpec { ports: Some(vec![ServicePort { port: 1, ..ServicePort::default() }]), ..spec }),
        status: None,
    };
    services.create(&PostParams { dry_run: true, ..PostParams::default() }, &service).await
}
