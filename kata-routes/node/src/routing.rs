//! From Kubernetes objects to each guest's routing table. No I/O.

mod catalog;
mod compile;
mod objects;
mod view;

pub use catalog::{Catalog, Scope, SharedCatalog};
pub use objects::{Key, SERVICE_NAME, Service, Slice, Tenancy, Tenant};
pub use view::{Update, sentinel};
