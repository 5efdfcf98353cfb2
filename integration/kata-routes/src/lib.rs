//! A rig for real packets: the real node and guest daemons on an apiserver of their own, in new network namespaces.
//!
//! The lab's cluster won't do for this. It has no IPv6, its controllers would overwrite made-up endpoints, and ten
//! thousand Services would keep all its daemons busy. Only Kata and the container runtime are stand-ins.

mod guest;
mod namespace;
mod node;
mod site;
mod tenant;

pub use guest::{Connection, Flow, Guest, Host};
pub use namespace::{NetworkNamespace, resident_mebibytes, start};
pub use node::Node;
pub use site::{Site, backend, backend6};
pub use tenant::{Service, Tenant, endpoint, endpoints};
