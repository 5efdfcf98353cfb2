//! The routing table that the node compiles and the guest installs. No I/O.

mod key;
mod route;
mod table;
mod wire;

pub use ipnet::IpNet;
pub use key::Key;
pub use route::{Action, Affinity, Destination, Frontend, Protocol, Route};
pub use table::{Installed, Table, hash};
pub use wire::{Malformed, ip_from_bytes, ip_to_bytes};
