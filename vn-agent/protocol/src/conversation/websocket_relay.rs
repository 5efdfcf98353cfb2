use std::borrow::Cow;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::{Channel, Conversation, Output, Purpose, Transcript};
use crate::Violation;
use crate::websocket::{self, BINARY, CLOSE, Frame, Splitter, TEXT};

const NORMAL_CLOSURE: u16 = 1000;
const INTERNAL_ERROR: u16 = 1011;

/// A channel WebSocket on both sides. Frames pass untouched, except those that carry errors.
#[derive(Debug)]
pub struct WebSocketRelay {
    client: Splitter,
    upstream: Splitter,
    channels: Channels,
    client_closed: bool,
}

#[derive(Debug)]
struct Channels {
    purpose: Purpose,
    base64: bool,
    said_goodbye: bool,
}

impl WebSocketRelay {
    pub fn new(purpose: Purpose, base64: bool) -> Self {
        let channels = Channels { purpose, base64, said_goodbye: false };
        Self { client: Splitter::default(), upstream: Splitter::default(), channels, client_closed: false }
    }
}

impl Channels {
    fn number(&self, first_byte: u8) -> u8 {
        if self.base64 { first_byte.wrapping_sub(b'0') } else { first_byte }
    }

    fn decode<'a>(&self, data: &'a [u8]) -> Result<Cow<'a, [u8]>, Violation> {
        if !self.base64 {
            return Ok(data.into());
        }
        BASE64_STANDARD.decode(data).map(Cow::from).map_err(|_| Violation::Malformed("base64 message"))
    }

    fn send(&self, number: u8, data: &[u8], out: &mut Output) {
        if self.base64 {
            let parts: [&[u8]; 2] = [&[number.wrapping_add(b'0')], &BASE64_STANDARD.encode(data).into_bytes()];
            websocket::encode(TEXT, &parts, &mut out.to_client);
        } else {
            websocket::encode(BINARY, &[&[number], data], &mut out.to_client);
        }
    }

    fn record(&self, frame: Frame, wanted: &[Channel], transcript: &mut Transcript) {
        if transcript.terminal.is_some()
            && matches!(frame.opcode(), TEXT | BINARY)
            && let Some((&first, data)) = frame.payload().split_first()
            && let Some(channel) = Channel::numbered(self.number(first)).filter(|channel| wanted.contains(channel))
            && let Ok(data) = self.decode(data)
        {
            transcript.saw_data(channel, &data);
        }
    }

    fn relay_down(&mut self, frame: Frame, out: &mut Output, transcript: &mut Transcript) -> Result<(), Violation> {
        if self.said_goodbye {
            return Ok(());
        }
        // Runtimes never fragment, and a failure could not be reported in the middle of a message.
        if !frame.is_final() {
            return Err(Violation::Malformed("WebSocket message: fragmented"));
        }
        let forwards_ports = self.purpose == Purpose::PortForward;
        match (frame.opcode(), frame.payload().split_first()) {
            (CLOSE, _) => {
                self.said_goodbye = true;
                if let Some(failure) = transcript.saw_status_end(self.purpose) {
                    self.send(Channel::Status as u8, &failure, out);
                }
            }
            (TEXT | BINARY, Some((&first, data))) if forwards_ports && self.number(first) % 2 == 1 => {
                // An error channel opens with its port, in two bytes that are not text.
                let text = self.decode(data)?;
                if text.len() > 2 {
                    self.send(self.number(first), &transcript.names.scrub_bytes(&text), out);
                    return Ok(());
                }
            }
            (TEXT | BINARY, Some((&first, data @ [_, ..])))
                if !forwards_ports && self.number(first) == Channel::Status as u8 =>
            {
                if let Some(status) = transcript.saw_status(self.purpose, &self.decode(data)?)? {
                    self.send(Channel::Status as u8, &status, out);
                }
                return Ok(());
            }
            _ => self.record(frame, &[Channel::Stdout, Channel::Stderr], transcript),
        }
        out.to_client.extend_from_slice(frame.raw);
        Ok(())
    }
}

impl Conversation for WebSocketRelay {
    fn client_sent(&mut self, bytes: &[u8], out: &mut Output, transcript: &mut Transcript) -> Result<(), Violation> {
        self.client.split(bytes, |frame| {
            self.client_closed |= frame.opcode() == CLOSE;
            self.channels.record(frame, &[Channel::Resize], transcript);
            out.to_upstream.extend_from_slice(frame.raw);
            Ok(())
        })
    }

    fn upstream_sent(&mut self, bytes: &[u8], out: &mut Output, transcript: &mut Transcript) -> Result<(), Violation> {
        self.upstream.split(bytes, |frame| self.channels.relay_down(frame, out, transcript))
    }

    fn close(&mut self, reason: &str, out: &mut Output, transcript: &mut Transcript) {
        let channels = &mut self.channels;
        if std::mem::replace(&mut channels.said_goodbye, true) {
            return;
        }
        let failure = transcript.interrupt(channels.purpose, reason);
        match &failure {
            Some(failure) if channels.purpose == Purpose::PortForward => {
                (1..=u8::MAX)
                    .step_by(2)
                    .take(transcript.ports.len())
                    .for_each(|error| channels.send(error, failure, out));
            }
            Some(failure) => channels.send(Channel::Status as u8, failure, out),
            None => {}
        }
        let code = if failure.is_some() { INTERNAL_ERROR } else { NORMAL_CLOSURE };
        websocket::encode(CLOSE, &[&code.to_be_bytes()], &mut out.to_client);
    }

    fn remind(&self, to_client: &mut Vec<u8>) {
        if self.channels.purpose != Purpose::PortForward {
            websocket::encode(websocket::PONG, &[], to_client);
        }
    }

    fn held(&self) -> usize {
        self.client.held()
    }

    fn client_closed(&self) -> bool {
        self.client_closed
    }
}
