//! What the syncer knows of a cluster, kept current by watches and by its own writes.

mod cluster;
mod entry;
mod reflector;
mod store;

pub use cluster::{Change, Cluster, Part, Side};
pub use entry::{Entry, Keep, Tag, content_digest, field};
pub use reflector::{Reflector, ReflectorError};
