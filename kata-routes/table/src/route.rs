//! What happens to a new connection, by its destination.

use std::fmt;
use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;

/// The discriminants are the IP protocol numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Protocol {
    Tcp = 6,
    Udp = 17,
    Sctp = 132,
}

impl Protocol {
    pub const ALL: [Self; 3] = [Self::Tcp, Self::Udp, Self::Sctp];

    pub fn name(self) -> &'static str {
        match self {
            Self::Tcp => "tcp",
            Self::Udp => "udp",
            Self::Sctp => "sctp",
        }
    }

    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|protocol| protocol.name().eq_ignore_ascii_case(name))
    }

    pub fn from_number(number: u8) -> Option<Self> {
        Self::ALL.into_iter().find(|protocol| *protocol as u8 == number)
    }
}

/// One port of one of a Service's addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Frontend {
    pub address: IpAddr,
    pub protocol: Protocol,
    pub port: u16,
}

impl Frontend {
    pub fn new(socket: SocketAddr, protocol: Protocol) -> Self {
        Self { address: socket.ip(), protocol, port: socket.port() }
    }

    pub fn socket(self) -> SocketAddr {
        SocketAddr::new(self.address, self.port)
    }
}

/// What a route matches. The variants are in the order in which they are tried.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Destination {
    Port(Frontend),
    /// The other ports of a ClusterIP. They always reject.
    Address(IpAddr),
    /// The rest of a Service range, other tenants' addresses among it. It always drops.
    Range(IpNet),
}

impl Destination {
    pub fn address(self) -> IpAddr {
        match self {
            Self::Port(frontend) => frontend.address,
            Self::Address(address) => address,
            Self::Range(range) => range.network(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    /// Picks evenly among one or more backends of the destination's family.
    Forward {
        backends: Vec<SocketAddr>,
        affinity: Option<Affinity>,
    },
    Reject,
    Drop,
}

/// A client keeps its backend until it has made no connection for `seconds`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Affinity {
    /// Routes of one Service port have the same group, and share their memory of clients.
    pub group: u64,
    pub seconds: u32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Route {
    pub destination: Destination,
    pub action: Action,
    /// Endpoints that get no new UDP flows but keep those they have. The kernel does not hold them.
    pub draining: Vec<SocketAddr>,
}

impl Route {
    pub fn new(destination: Destination, action: Action) -> Self {
        Self { destination, action, draining: Vec::new() }
    }

    pub fn other_ports(address: IpAddr) -> Self {
        Self::new(Destination::Address(address), Action::Reject)
    }

    pub fn range(range: IpNet) -> Self {
        Self::new(Destination::Range(range.trunc()), Action::Drop)
    }

    pub fn backends(&self) -> &[SocketAddr] {
        match &self.action {
            Action::Forward { backends, .. } => backends,
            Action::Reject | Action::Drop => &[],
        }
    }
}

impl fmt::Display for Frontend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.socket(), self.protocol.name())
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Port(frontend) => frontend.fmt(f),
            Self::Address(IpAddr::V4(address)) => write!(f, "{address}:*"),
            Self::Address(IpAddr::V6(address)) => write!(f, "[{address}]:*"),
            Self::Range(range) => range.fmt(f),
        }
    }
}
