//! The kubelet API as tenants see it.
