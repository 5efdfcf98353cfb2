//! The start gate, which holds a pod back until its firewall stands and, under Kata, its guest can reach Services.

use std::net::{Ipv4Addr, SocketAddrV4};

/// The init container that the syncer adds. Tenants can't use this name.
pub const CONTAINER: &str = "kata-routes-gate";

/// What that container runs, from the product's image. As it is, it waits for the routes alone.
pub const COMMAND: [&str; 2] = ["kata-routes", "gate"];

/// Where the gate listens.
pub const LISTENER: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::LOCALHOST, 10563);

/// Either driver translates this to [`LISTENER`], in the transaction that installs the rules.
/// It is a loopback address, so it needs no route, works in IPv6-only pods and never leaves the guest.
pub const SENTINEL: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::new(127, 107, 114, 1), 10563);

/// The node daemon sends a datagram from 0.0.0.0 to here once the firewall stands. No router forwards such a datagram
/// and no pod's firewall lets one out, and it needs no address or route, so it works in IPv6-only pods too.
pub const ALL_CLEAR: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::BROADCAST, 10563);

/// The reason of the event that says why a pod waits at the gate.
pub const FAILURE: &str = "KataRoutesFailed";

/// The reason of the event that says why a pod's firewall does not stand.
pub const FIREWALL_FAILURE: &str = "FirewallFailed";

/// What a gate waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Wait {
    pub routes: bool,
    pub firewall: bool,
}

/// The gate's command, or `None` if there is nothing to wait for.
pub fn command(wait: Wait) -> Option<Vec<&'static str>> {
    let flag = match (wait.routes, wait.firewall) {
        (false, false) => return None,
        (true, false) => None,
        (false, true) => Some("--wait-for=firewall"),
        (true, true) => Some("--wait-for=routes,firewall"),
    };
    Some(COMMAND.into_iter().chain(flag).collect())
}
