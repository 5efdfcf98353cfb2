//! What an operator shares with tenants by TenantGrants.

#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

mod custom_resources;
mod devices;
mod operator;
mod policy;
mod routes;
mod samples;
mod shared_objects;
mod snapshots;
