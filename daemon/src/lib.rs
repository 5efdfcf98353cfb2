//! What every daemon repeats: logs, health and metrics endpoints, Leases, watches, back-off, shutdown, and a port for strangers.

mod admin;
mod backoff;
mod bucket;
pub mod door;
pub mod leader;
pub mod lease;
mod log;
pub mod pages;
mod service_range;
mod shutdown;
pub mod watch;

pub use admin::{Readiness, any_address, serve_admin};
pub use backoff::Backoff;
pub use bucket::Bucket;
pub use log::LogOptions;
pub use service_range::service_range;
pub use shutdown::shutdown_signal;
