//! The debugging commands. Each is one JSON question to a node's daemon, and one JSON answer.

mod answer;
mod cli;
mod endpoints;
mod print;
mod reach;
mod refusal;
mod report;
mod server;
mod source;
mod target;
mod trace;

pub use cli::Command;
pub use reach::relay;
pub use server::serve;
pub use source::Daemon;

/// Only root can connect. A workstation gets here by `exec` into the daemon's pod, so RBAC decides who may ask.
pub const SOCKET: &str = "/run/kata-routes/debug.sock";
