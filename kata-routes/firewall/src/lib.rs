//! Enforces NetworkPolicies for tenants' pods, outside their sandboxes.
//!
//! `compiler` turns policies, pods and namespaces into each pod's rights, and `layout` turns those into nftables
//! tables. Both are pure. `enforcer` finds where a pod's packets can be caught, and keeps its table there.

mod compiler;
mod enforcer;
mod layout;

pub use compiler::{Cluster, Direction, Namespace, Pod, PodObject, Policy, Refusal};
pub use enforcer::{Finding, Firewall, Installed, Mode, Network, Refused, Report, Sandbox, Settings};
