//! What all kinds share: the fair queue, workers, ownership checks, retries and the periodic scan.

mod mirror;
mod outcome;
mod pair;
mod queue;
pub mod routing;
pub mod scan;
mod warning;
mod workers;

pub use mirror::{MIRRORED, mirror, mirrored_metadata};
pub use outcome::{Next, Outcome, Problem};
pub use pair::{Pair, take_transparent_metadata};
pub use warning::{warn, warn_as};
pub use workers::{Job, Workers, note_write};
