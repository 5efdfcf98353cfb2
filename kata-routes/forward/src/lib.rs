//! Port forwarding into a Kata guest.
//!
//! For each session, vn-agent connects to the node daemon's Unix socket, sends a [`Request`] and reads [`Answer`]s. The
//! node daemon dials the guest anew, naming [`ALPN`], and from then on copies bytes that it does not look at. Those are
//! [`Frame`]s, so guest images, which roll slowly, know none of Kubernetes' stream protocols.

mod frame;
mod line;

pub use frame::{Decoder, Frame, HEAD_BYTES, data_head};
pub use line::{Answer, MAX_LINE_BYTES, Request};

/// Tells a session's TLS connection from the one that carries gRPC.
pub const ALPN: &[u8] = b"kata-routes-forward/1";

/// The longest explanation in a frame or a line.
const MAX_TEXT_BYTES: usize = 512;

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("malformed {0}")]
pub struct Malformed(pub &'static str);

/// Makes words that a guest may have chosen fit for one line of a terminal.
fn tame(text: &str) -> String {
    text[..text.floor_char_boundary(MAX_TEXT_BYTES)].replace(char::is_control, " ")
}
