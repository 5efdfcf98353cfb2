//! What end-to-end tests and benchmarks in the lab share.
//!
//! Everything goes through stock kubectl and the `lab` script, as it would for a user. A step that fails panics with
//! its command and output, because the callers are tests.

pub mod bench;
mod cluster;
mod command;
pub mod lab;
mod namespace;
mod tenant;
mod wait;

pub use cluster::Cluster;
pub use command::{Background, Run};
pub use namespace::Namespace;
pub use tenant::Tenant;
pub use wait::{DEADLINE, eventually, eventually_eq, eventually_within};

/// A shell and the usual small tools.
pub const BUSYBOX: &str = "lab.local/busybox:1";
/// The same, and kubectl.
pub const KUBECTL_IMAGE: &str = "lab.local/kubectl:1";
/// Where the chart is installed.
pub const SYSTEM_NAMESPACE: &str = "vc-system";
