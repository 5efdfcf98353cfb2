//! The agents that the chart has installed.

use serde_json::Value;
use vc_harness::lab::Node;
use vc_harness::{Cluster, SYSTEM_NAMESPACE, Tenant};
use vc_tenancy::VN_AGENT_PORT;

use crate::{Caller, Identity};

pub const AGENTS: &str = "--selector=app.kubernetes.io/name=vn-agent";

/// What the tenant's apiserver shows the agents, and the CA by which it knows them.
pub fn credentials(tenant: &Tenant) -> (Identity, String) {
    let root = Cluster::super_cluster().within(&tenant.root_namespace());
    let read = |secret, key| {
        let template = format!("--output=go-template={{{{index .data \"{key}\" | base64decode}}}}");
        root.kubectl(&["get", "secret", secret, &template]) + "\n"
    };
    (
        Identity { certificate: read("kubelet-client", "tls.crt"), key: read("kubelet-client", "tls.key") },
        read("vn-agent-ca", "ca.crt"),
    )
}

/// Speaks to the node's agent as the tenant's apiserver.
pub fn caller(tenant: &Tenant, node: Node) -> Caller {
    let (identity, authority) = credentials(tenant);
    Caller::new(format!("{}:{VN_AGENT_PORT}", node.address).parse().expect("an address"), &authority, Some(&identity))
}

/// The audit records of a tenant namespace.
pub fn audit(namespace: &str) -> Vec<Value> {
    let log = Cluster::super_cluster().within(SYSTEM_NAMESPACE).kubectl(&["logs", AGENTS, "--tail=-1"]);
    let records = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    records.filter(|record| record["target"] == "audit" && record["namespace"] == namespace).collect()
}
