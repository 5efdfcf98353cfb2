//! Runs the control plane of each tenant.
