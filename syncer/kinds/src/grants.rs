//! What TenantGrants give a tenant. docs/sharing.md tells it as users see it.

mod custom;
mod definitions;
mod devices;
mod findings;
mod granted_classes;
mod images;
mod registration;
mod routes;
mod shared_objects;
mod shared_services;
mod snapshots;
mod status;
mod trial;

use syncer_engine::Handler;

pub use self::definitions::set_conversion_client;
pub use self::findings::report;
pub use self::registration::all;
pub use self::status::{Reported, TENANT_GRANT, status};
pub use self::trial::{admit, reviewed_kinds};

pub(crate) fn handlers() -> Vec<Handler> {
    let own = [registration::grants(), registration::definitions(), shared_services::handler()];
    own.into_iter().chain(shared_objects::handlers()).chain(devices::handlers()).collect()
}
