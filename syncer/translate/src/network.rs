//! NetworkPolicies: the boundary around each tenant, and the tenant's own policies within it.
//!
//! Policies only ever add up, so a tenant's could not narrow a boundary that selected all pods. The boundary's
//! permissions therefore skip the pods that a tenant's policy selects, which carry a label saying so, and each rule
//! of that policy is cut down to the boundary.

pub mod boundary;
pub mod openings;
pub mod peers;
#[cfg(test)]
mod properties;
pub mod rules;
