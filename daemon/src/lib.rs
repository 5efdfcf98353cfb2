//! What every daemon repeats: logs, health and metrics endpoints, leader election, shutdown.

mod admin;
pub mod leader;
mod log;
mod shutdown;

pub use admin::{Readiness, any_address, serve_admin};
pub use log::LogOptions;
pub use shutdown::shutdown_signal;
