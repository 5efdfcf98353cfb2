//! The start gate, which holds a Kata pod back until its guest can reach Services.

use std::net::{Ipv4Addr, SocketAddrV4};

/// The init container that the syncer adds. Tenants can't use this name.
pub const CONTAINER: &str = "kata-routes-gate";

/// What that container runs, from the product's image.
pub const COMMAND: [&str; 2] = ["kata-routes", "gate"];

/// Where the gate listens.
pub const LISTENER: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::LOCALHOST, 10563);

/// Either driver translates this to [`LISTENER`], in the transaction that installs the rules.
/// It is a loopback address, so it needs no route, works in IPv6-only pods and never leaves the guest.
pub const SENTINEL: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::new(127, 107, 114, 1), 10563);

/// The reason of the event that says why a pod waits at the gate.
pub const FAILURE: &str = "KataRoutesFailed";
