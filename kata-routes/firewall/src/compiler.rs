//! From Kubernetes objects to what each pod may do. No I/O.

mod cluster;
mod group;
mod pod;
mod policy;
#[cfg(test)]
mod properties;
mod ranges;
mod rights;
mod selector;

pub use cluster::{Changes, Cluster, Namespace};
pub use group::{Delta, Group, Groups, Member};
pub use pod::{Pod, PodObject};
pub use policy::{Direction, Policy, PortRange};
pub use ranges::Ranges;
pub use rights::{Permit, Refusal, Remote, Rights};
