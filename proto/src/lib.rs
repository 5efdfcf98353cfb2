//! The gRPC contract between a node and its Kata guests. `guest.proto` documents it.

tonic::include_proto!("kata_routes.v1");

/// The one call of the Container Runtime Interface by which the node finds its sandboxes.
pub mod cri {
    tonic::include_proto!("runtime.v1");
}

/// The vsock port on which the guest daemon listens. Kata itself uses 1024 to 1027.
pub const VSOCK_PORT: u32 = 10562;

/// The largest message of a stream. One route is one message, so this allows 50,000 IPv6 backends for a port.
pub const MAX_MESSAGE_BYTES: usize = 1 << 20;

impl Capability {
    /// What the daemons of this release can do.
    pub const ALL: [Self; 2] = [Self::PortForward, Self::UpdateStream];

    pub fn all_bits() -> u32 {
        Self::ALL.into_iter().fold(0, |bits, capability| bits | capability as u32)
    }

    pub fn is_in(self, bits: u32) -> bool {
        bits & self as u32 != 0
    }

    /// As `kata-routes status` shows it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Unspecified => "unspecified",
            Self::PortForward => "port-forward",
            Self::UpdateStream => "update-stream",
        }
    }
}
