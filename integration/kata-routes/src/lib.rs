//! A rig for real packets: the real node and guest daemons on an apiserver of their own, in new network namespaces.
//!
//! The lab's cluster won't do for this. It has no IPv6, its controllers would overwrite made-up endpoints, and ten
//! thousand Services would keep all its daemons busy. Only Kata and the container runtime are stand-ins.

mod api;
pub mod forwarding;
mod guest;
mod host;
mod namespace;
mod node;
mod pod;
mod site;
mod tenant;
mod wiring;

pub use api::Api;
pub use guest::Guest;
pub use host::{Connection, Flow, Host, PATIENCE, addresses};
pub use namespace::{NetworkNamespace, resident_mebibytes, start};
pub use node::Node;
pub use pod::{Pod, pod_addresses};
pub use site::{Site, backend, backend6};
pub use tenant::{Service, Tenant, endpoint, endpoints, policies_path};
pub use wiring::{Wiring, gateway, outside_host};
