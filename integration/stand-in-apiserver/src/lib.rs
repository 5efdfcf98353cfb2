//! A stand-in for apiservers and nodes, for what real ones can't do here: faults under paused time, and a thousand tenants.
//!
//! It keeps what is hard for a client: versions, conflicts, pages, selectors, graceful deletion, and watches that
//! expire. It has no admission, validation, defaults or finalizers.

mod nodes;
mod rest;
mod selector;
mod server;
mod store;
mod world;

pub use nodes::Nodes;
pub use rest::{Body, Unreachable};
pub use server::{ApiServer, Mode};
pub use store::Backup;
pub use world::{SYSTEM_NAMESPACE, Tenant, World, crd, grant, pod};
