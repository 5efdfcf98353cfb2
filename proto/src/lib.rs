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
