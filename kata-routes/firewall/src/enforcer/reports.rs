//! What the firewall tells.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use kata_routes_table::Key;
use serde::{Deserialize, Serialize};

use super::inputs::Mode;
use crate::compiler::{Direction, Groups, Permit, Remote, Rights};
pub use crate::layout::refusal::Flow;

#[derive(Default)]
pub struct Report {
    /// Whether it has been over every sandbox once.
    pub is_ready: bool,
    pub guarded: usize,
    pub findings: Vec<Finding>,
    pub repairs: u64,
    /// Refused packets, by the UID of the pod's VirtualCluster.
    pub drops: HashMap<Arc<str>, u64>,
}

/// Why a pod is not guarded as its policies say.
#[derive(Clone, Debug, PartialEq)]
pub struct Finding {
    pub pod: Key,
    pub pod_uid: String,
    pub cause: String,
}

pub struct Refused {
    pub pod: Key,
    pub flow: Flow,
    /// Of its last packet that was noted.
    pub age: Duration,
}

/// A pod's rights, and how the kernel differs from them.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Installed {
    pub mode: Mode,
    /// Each table, and where it is.
    pub tables: Vec<String>,
    pub addresses: Vec<IpAddr>,
    pub rules: Vec<AllowedTraffic>,
    pub faults: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct AllowedTraffic {
    pub direction: Direction,
    /// `None` where no policy selects the pod.
    pub policy: Option<String>,
    /// `None` is anyone.
    pub peers: Option<Vec<String>>,
    /// `None` is any protocol and port.
    pub ports: Option<Vec<String>>,
}

pub fn describe(rights: &Rights, groups: &Groups) -> Vec<AllowedTraffic> {
    let describe = |direction, Permit { policy, remote, ports }: &Permit| AllowedTraffic {
        direction,
        policy: Some(policy.to_string()),
        peers: match remote {
            Remote::Anyone => None,
            Remote::Addresses { ranges, .. } => {
                Some(ranges.iter().map(|(first, last)| format!("{first}-{last}")).collect())
            }
            Remote::Pods(group) if group.has_ports() => {
                Some(groups.members(group).map(|member| std::net::SocketAddr::from(member).to_string()).collect())
            }
            Remote::Pods(group) => Some(groups.members(group).map(|(address, _)| address.to_string()).collect()),
        },
        ports: ports.as_ref().map(|ports| ports.iter().map(ToString::to_string).collect()),
    };
    let of_direction = |direction| match rights.permits(direction) {
        Some(permits) => permits.iter().map(|permit| describe(direction, permit)).collect(),
        None => vec![AllowedTraffic { direction, policy: None, peers: None, ports: None }],
    };
    Direction::BOTH.into_iter().flat_map(of_direction).collect()
}
