use std::borrow::Cow;
use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use kata_routes_forward::{Decoder, Frame};
use tokio_tungstenite::tungstenite::Message;

use super::websocket_end::WebSocketEnd;
use super::{Conversation, Output, Purpose, Transcript};
use crate::Violation;

/// Port forwarding over the WebSocket channel protocol into a Kata guest, with the agent in the runtime's place. Each
/// port has one connection, a data channel with the connection's number, and an error channel after it.
#[derive(Debug)]
pub struct GuestChannels {
    socket: WebSocketEnd,
    base64: bool,
    from_guest: Decoder,
    /// The ports of the connections that have not ended.
    open: BTreeMap<u32, u16>,
}

impl GuestChannels {
    pub fn new(ports: &[u16], base64: bool) -> Self {
        let open = (0..=u8::MAX.into()).step_by(2).zip(ports.iter().copied()).collect();
        Self { socket: WebSocketEnd::default(), base64, from_guest: Decoder::default(), open }
    }

    fn send(&self, channel: u32, data: &[u8], out: &mut Output) {
        let channel = channel as u8;
        if self.base64 {
            let parts: [&[u8]; 2] = [&[channel.wrapping_add(b'0')], &BASE64_STANDARD.encode(data).into_bytes()];
            self.socket.send_text(&parts, &mut out.to_client);
        } else {
            self.socket.send(&[&[channel], data], &mut out.to_client);
        }
    }

    fn pass_up(&self, message: &[u8], out: &mut Output) -> Result<(), Violation> {
        let Some((&first, data)) = message.split_first() else { return Ok(()) };
        let (channel, payload) = if self.base64 {
            let decoded = BASE64_STANDARD.decode(data).map_err(|_| Violation::Malformed("base64 message"))?;
            (first.wrapping_sub(b'0'), Cow::from(decoded))
        } else {
            (first, Cow::from(data))
        };
        if self.open.contains_key(&channel.into()) {
            Frame::Data { connection: channel.into(), payload: &payload }.encode(&mut out.to_upstream);
        }
        Ok(())
    }
}

impl Conversation for GuestChannels {
    fn open(&mut self, out: &mut Output) {
        for (&connection, &port) in &self.open {
            self.send(connection, &port.to_le_bytes(), out);
            self.send(connection + 1, &port.to_le_bytes(), out);
            Frame::Open { connection, port }.encode(&mut out.to_upstream);
        }
    }

    fn client_sent(&mut self, mut bytes: &[u8], out: &mut Output, _: &mut Transcript) -> Result<(), Violation> {
        while let Some(message) = self.socket.next(&mut bytes, &mut out.to_client)? {
            if let Message::Binary(_) | Message::Text(_) = message {
                self.pass_up(&message.into_data(), out)?;
            }
        }
        Ok(())
    }

    fn upstream_sent(
        &mut self,
        mut bytes: &[u8],
        out: &mut Output,
        transcript: &mut Transcript,
    ) -> Result<(), Violation> {
        while let Some(frame) = self.from_guest.next(&mut bytes)? {
            match frame {
                Frame::Data { connection, payload } if self.open.contains_key(&connection) => {
                    self.send(connection, payload, out);
                }
                Frame::Close { connection, error } => {
                    let Some(port) = self.open.remove(&connection) else { continue };
                    if let Some(cause) = error {
                        self.send(connection + 1, &transcript.forwarding_error(port, &cause), out);
                    }
                    if self.open.is_empty() {
                        transcript.saw_status_end(Purpose::PortForward);
                        self.socket.close(&mut out.to_client);
                    }
                }
                Frame::Open { .. } => return Err(super::GUEST_OPENS),
                // The protocol has no half-close.
                Frame::Data { .. } | Frame::Fin { .. } | Frame::Alive => {}
            }
        }
        Ok(())
    }

    fn close(&mut self, reason: &str, out: &mut Output, transcript: &mut Transcript) {
        let open = std::mem::take(&mut self.open);
        if let Some(failure) = transcript.interrupt(Purpose::PortForward, reason) {
            open.into_keys().for_each(|connection| self.send(connection + 1, &failure, out));
            self.socket.fail(&mut out.to_client);
        }
    }

    fn held(&self) -> usize {
        self.socket.held
    }

    fn client_closed(&self) -> bool {
        self.socket.client_closed
    }
}
