//! What the operator allows a tenant. The webhook and the handlers both ask it.

mod amounts;
pub mod pod;
mod pod_security;
pub mod quota;
pub mod ranges;
pub mod survey;
mod values;

pub use self::pod_security::Level;
pub use self::values::{Allowlist, Network, Policy};
pub use vc_tenancy::quantity;
