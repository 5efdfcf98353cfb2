//! What an operator shares with tenants by TenantGrants.

mod custom_resources;
mod devices;
mod operator;
mod policy;
mod routes;
mod samples;
mod shared_objects;
mod snapshots;
