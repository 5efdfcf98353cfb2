//! What happens to a session's bytes after the 101. Every [`Conversation`] hands the client whole frames only, so
//! that it can always add the one that says the session failed.

mod bridge;
mod guest_channels;
mod guest_spdy;
mod spdy_relay;
mod transcript;
mod tunnel;
mod websocket_end;
mod websocket_relay;

pub use bridge::ChannelBridge;
pub use guest_channels::GuestChannels;
pub use guest_spdy::GuestSpdy;
pub use spdy_relay::SpdyRelay;
pub use transcript::{Conclusion, TerminalEvent, Transcript};
pub use tunnel::Tunnel;
pub use websocket_relay::WebSocketRelay;

use crate::Violation;

/// What a client is told when the runtime says goodbye without a status.
const NO_STATUS: &str = "the container runtime ended the stream without an exit status";
const GUEST_OPENS: Violation = Violation::Malformed("port-forward frame: a guest opens no connections");

/// Bytes to send, added to by each call.
#[derive(Debug, Default)]
pub struct Output {
    pub to_client: Vec<u8>,
    pub to_upstream: Vec<u8>,
}

pub trait Conversation: Send {
    /// Called once, before any bytes arrive.
    fn open(&mut self, _out: &mut Output) {}

    /// Whether the client's bytes can be taken yet.
    fn is_listening(&self) -> bool {
        true
    }

    fn client_sent(&mut self, bytes: &[u8], out: &mut Output, transcript: &mut Transcript) -> Result<(), Violation>;

    fn upstream_sent(&mut self, bytes: &[u8], out: &mut Output, transcript: &mut Transcript) -> Result<(), Violation>;

    /// No more will come from upstream. Unless the client already knows how the session went, it is told `reason`.
    fn close(&mut self, reason: &str, out: &mut Output, transcript: &mut Transcript);

    /// Whether the client has said goodbye and now waits for the connection to be closed.
    fn client_closed(&self) -> bool {
        false
    }

    /// The client has not answered the goodbye. One that reads a frame and then waits on its socket, as Python's does,
    /// may have it in its TLS buffer, and only more bytes wake it.
    fn remind(&self, _to_client: &mut Vec<u8>) {}

    /// The client is not keeping up, so output may be waiting anywhere between here and the container.
    fn output_stalled(&mut self) {}

    /// The memory that the client has made the agent set aside for incomplete messages.
    fn held(&self) -> usize {
        0
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// exec or attach from v4 on: always ends with a JSON Status.
    Command,
    /// exec or attach before v4: a failure is plain text, and success is an orderly end without any.
    LegacyCommand,
    PortForward,
}

/// The channel numbers of the WebSocket protocols, which also name the streams of SPDY.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Channel {
    Stdin,
    Stdout,
    Stderr,
    Status,
    Resize,
}

impl Channel {
    const ALL: [Self; 5] = [Self::Stdin, Self::Stdout, Self::Stderr, Self::Status, Self::Resize];

    fn numbered(number: u8) -> Option<Self> {
        Self::ALL.get(usize::from(number)).copied()
    }

    fn stream_type(self) -> &'static str {
        ["stdin", "stdout", "stderr", "error", "resize"][self as usize]
    }
}

/// Decides which of the client's pings go upstream. A ping that reaches a runtime or kubelet that has already closed
/// its socket draws a TCP reset, which destroys the output still queued there. A quiet session has none to lose, and
/// needs the ping to hold off the runtime's idle timeout.
#[derive(Debug, Default)]
struct PingGate {
    output_since_last_ping: bool,
}

impl PingGate {
    fn lets_pass(&mut self) -> bool {
        !std::mem::take(&mut self.output_since_last_ping)
    }
}
