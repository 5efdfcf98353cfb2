//! What all kinds share: their registry, the fair queue, workers, pairing, ownership checks and the scan.
//!
//! It names no kind but the namespace, whose annotations say what belongs to whom.

mod attempt;
mod budget;
mod context;
mod engine;
mod handler;
pub mod metrics;
mod mirror;
mod outcome;
pub mod ownership;
mod pair;
mod patience;
mod queue;
mod registry;
mod routing;
mod scan;
mod slots;
mod tasks;
mod warning;
mod workers;

pub use context::{Context, Handler, Interest, Platform, Registry};
pub use engine::Engine;
pub use handler::{Flow, MIRRORED};
pub use mirror::{mirror, mirrored_metadata};
pub use outcome::{Next, Outcome, Problem};
pub use pair::{Pair, take_transparent_metadata};
pub use queue::Urgency;
pub use tasks::Tasks;
pub use warning::{EVENTS, warn_as, warn_once};
pub use workers::note_own_write;
