//! SPDY/3.1 as Kubernetes speaks it: streams, pings and goodbyes, with no flow control.

mod decoder;
mod dictionary;
mod encoder;
mod frame;
mod headers;
mod wire;

pub use decoder::{Decoder, MAX_CONTROL_FRAME};
pub use encoder::Encoder;
pub use frame::Frame;
pub use headers::{Headers, MAX_HEADER_BLOCK};
