//! JSON requests to one apiserver, bounded in time and size.

mod connect;
mod error;
mod fence;
mod meter;
mod requests;
mod resource;
mod stream;

pub use self::connect::connect;
pub use self::error::{ApiError, found};
pub use self::fence::Fence;
pub use self::meter::{Counters, Label, Meter, Written, counting_writes};
pub(crate) use self::requests::apply_path;
pub use self::requests::{Api, Deletion};
pub use self::resource::{Resource, is_segment};
pub use self::stream::{Fields, WatchEvent, field};
