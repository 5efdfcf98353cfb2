//! What end-to-end tests and benchmarks in the lab share.
