//! How the node and the guest talk to Linux: netlink, nftables and network namespaces.

mod namespace;
pub mod netlink;
pub mod nft;
mod probe;

pub use namespace::NetworkNamespace;
pub use probe::probe;
