use tokio_tungstenite::tungstenite::Message;

use super::websocket_end::WebSocketEnd;
use super::{Conversation, Output, Purpose, SpdyRelay, Transcript};
use crate::Violation;

/// Port forwarding whose SPDY the client wraps in WebSocket messages.
#[derive(Debug)]
pub struct Tunnel<C = SpdyRelay> {
    socket: WebSocketEnd,
    relay: C,
}

impl Default for Tunnel {
    fn default() -> Self {
        Self::around(SpdyRelay::new(Purpose::PortForward))
    }
}

impl<C> Tunnel<C> {
    pub fn around(relay: C) -> Self {
        Self { socket: WebSocketEnd::default(), relay }
    }

    /// Runs one step of the relay and wraps what it has for the client.
    fn wrapped<T>(&mut self, out: &mut Output, step: impl FnOnce(&mut C, &mut Output) -> T) -> T {
        let start = out.to_client.len();
        let result = step(&mut self.relay, out);
        let frames = out.to_client.split_off(start);
        if !frames.is_empty() {
            self.socket.send(&[&frames], &mut out.to_client);
        }
        result
    }
}

impl<C: Conversation> Conversation for Tunnel<C> {
    fn client_sent(
        &mut self,
        mut bytes: &[u8],
        out: &mut Output,
        transcript: &mut Transcript,
    ) -> Result<(), Violation> {
        while let Some(message) = self.socket.next(&mut bytes, &mut out.to_client)? {
            if let Message::Binary(frames) = message {
                self.wrapped(out, |relay, out| relay.client_sent(&frames, out, transcript))?;
            }
        }
        Ok(())
    }

    fn upstream_sent(&mut self, bytes: &[u8], out: &mut Output, transcript: &mut Transcript) -> Result<(), Violation> {
        self.wrapped(out, |relay, out| relay.upstream_sent(bytes, out, transcript))
    }

    fn close(&mut self, reason: &str, out: &mut Output, transcript: &mut Transcript) {
        self.wrapped(out, |relay, out| relay.close(reason, out, transcript));
        self.socket.close(&mut out.to_client);
    }

    fn held(&self) -> usize {
        self.socket.held
    }

    fn client_closed(&self) -> bool {
        self.socket.client_closed || self.relay.client_closed()
    }

    fn output_stalled(&mut self) {
        self.relay.output_stalled();
    }
}
