//! One tenant's connection, what is installed in it, and what its apiserver asks of the syncer.

mod admission;
mod calls;
mod conversion;
mod failure;
mod identity;
mod kubeconfig;
mod resource_metrics;
mod review;
mod session;
mod setup;

pub use self::calls::{converse, show_discovery};
pub use self::identity::{Endpoint, Identity, tenant_named};
pub use self::kubeconfig::KUBECONFIG;
pub use self::session::{Connector, Means, Session};
pub use self::setup::is_set_up;
