//! The manager and kubectl-vc, in tests that leave other tenants alone.

#![cfg(test)]

mod availability;
mod bad_input;
mod billing;
mod chart;
mod clone;
mod control_plane;
mod etcd;
mod exposure;
mod first_day;
mod gitops;
mod identity;
mod import;
mod life;
mod plugin;
mod prometheus;
mod renewal;
mod rotation;
mod signing;
mod snapshots;
mod upgrade;
