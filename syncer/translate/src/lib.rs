//! What a tenant may do, and what its objects become in the super cluster. Everything here is pure.

pub mod containers;
pub mod custom;
pub mod devices;
pub mod grants;
pub mod hosts;
pub mod json;
mod key;
pub mod metadata;
pub mod namespace;
pub mod network;
pub mod node;
pub mod pod;
pub mod policy;
mod profile;
mod refusal;
pub mod reserved;
pub mod route;
pub mod settings;
#[cfg(any(test, feature = "testing"))]
pub mod testing;
pub mod tokens;
pub mod withheld;

pub use key::Key;
pub use profile::Profile;
pub use refusal::Refusal;
