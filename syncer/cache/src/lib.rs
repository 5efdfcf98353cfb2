//! Requests to an apiserver, and what is known of its objects, kept current by watches and by our own writes.
//!
//! Nothing here knows of tenants, or of any kind by name.

pub mod api;
mod change;
pub mod clock;
mod cluster;
mod entry;
mod history;
mod kind;
mod lock;
mod reflector;
mod store;
mod tag;

pub use change::Change;
pub use cluster::Cluster;
pub use entry::{Entry, Part, content_digest};
pub use kind::{Definition, Keep, Kind, Side, Watch, intern};
pub use lock::lock;
pub use reflector::WatchError;
pub use tag::{Index, Tag};
