//! End-to-end tests and benchmarks of vn-agent.
