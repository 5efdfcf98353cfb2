//! Pods: their spec on the way down, and their status on the way up.

pub mod changes;
mod copy;
mod downward;
mod eviction;
mod facts;
mod gate;
mod helpers;
pub mod networking;
pub mod placement;
pub mod references;
pub mod status;

pub use self::copy::{Surroundings, container, copy, metadata};
pub use self::facts::{account_of, has_ended, is_daemon, usage_while};
pub use self::helpers::note_hosts;
