//! How the manager tells the gateway of a tenant.

use std::net::IpAddr;

use ipnet::IpNet;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The name of the gateway's Service, and of the Lease in a root namespace on which it notes the tenant's last use.
pub const GATEWAY: &str = "vc-gateway";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct GatewayStatus {
    /// The server names that lead to this tenant and to no other. The first is `NAME.NAMESPACE.DOMAIN`.
    pub names: Vec<String>,
    /// The namespace of the Service `vc-gateway`.
    pub namespace: String,
}

/// An entry of `allowedSourceRanges`: a range, or one address.
pub fn parse_source_range(text: &str) -> Option<IpNet> {
    text.parse().ok().or_else(|| text.parse::<IpAddr>().ok().map(IpNet::from))
}
