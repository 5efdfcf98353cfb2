//! How replicas share the tenants, so that each has one writer at most.
//!
//! Every replica renews a Lease of its own. A tenant's Lease names the replica that holds it, and counts for as long as
//! that replica's Lease exists. So the renewals don't grow with the number of tenants.

mod assignment;
mod fence;
mod fleet;
mod membership;

pub use fence::Fence;
pub use fleet::{Fleet, holder_of};
pub use membership::Membership;
