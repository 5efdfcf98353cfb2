//! Copies specs down to the super cluster and status up to the tenants.
