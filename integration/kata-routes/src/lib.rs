//! End-to-end tests and benchmarks of kata-routes.
