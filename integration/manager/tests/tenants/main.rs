//! The manager and kubectl-vc, in tests that leave other tenants alone.

#![cfg(test)]

mod availability;
mod bad_input;
mod chart;
mod control_plane;
mod etcd;
mod exposure;
mod first_day;
mod import;
mod life;
mod plugin;
mod renewal;
mod signing;
mod snapshots;
mod upgrade;
