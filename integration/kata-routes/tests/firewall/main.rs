//! The firewall as a black box: API objects go in, and real packets show what it lets through.

#![expect(clippy::unwrap_used, reason = "the helpers of tests may panic too")]

mod explain;
mod flows;
mod frames;
mod guards;
mod lifetime;
mod packets;
mod probe;
mod random;
mod scene;
mod services;
mod station;
mod window;
