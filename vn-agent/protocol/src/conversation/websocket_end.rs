//! The server's end of a WebSocket: tungstenite's state machine, driven over buffers by the session's own loop.

use std::io::{self, ErrorKind, Read, Write};

use tokio_tungstenite::tungstenite::protocol::frame::coding::CloseCode;
use tokio_tungstenite::tungstenite::protocol::{CloseFrame, Role, WebSocketConfig, WebSocketContext};
use tokio_tungstenite::tungstenite::{Error, Message};

use crate::Violation;
use crate::websocket::{self, BINARY, MAX_FRAME, TEXT};

#[derive(Debug)]
pub(super) struct WebSocketEnd {
    context: WebSocketContext,
    pub client_closed: bool,
    /// The most that one message has taken, since tungstenite's buffer never shrinks.
    pub held: usize,
    since_last_message: usize,
}

impl Default for WebSocketEnd {
    fn default() -> Self {
        let config = WebSocketConfig::default()
            .read_buffer_size(4096)
            .write_buffer_size(0)
            .max_frame_size(Some(MAX_FRAME))
            .max_message_size(Some(MAX_FRAME));
        Self {
            context: WebSocketContext::new(Role::Server, Some(config)),
            client_closed: false,
            held: 0,
            since_last_message: 0,
        }
    }
}

impl WebSocketEnd {
    /// The next message in `input`. Pings and goodbyes are answered into `replies`.
    pub fn next(&mut self, input: &mut &[u8], replies: &mut Vec<u8>) -> Result<Option<Message>, Violation> {
        if self.client_closed {
            return Ok(None);
        }
        let offered = input.len();
        let mut buffers = Buffers { input, replies };
        let message = self.context.read(&mut buffers);
        self.since_last_message += offered - buffers.input.len();
        self.held = self.held.max(self.since_last_message).min(MAX_FRAME);
        // Pings may come between the fragments of a message.
        if matches!(message, Ok(Message::Binary(_) | Message::Text(_))) {
            self.since_last_message = 0;
        }
        match message {
            Ok(Message::Close(_)) => {
                self.client_closed = true;
                // Buffers take every write, so the only error is that the connection is now closed.
                let _ = self.context.flush(&mut buffers);
                Ok(None)
            }
            Ok(message) => Ok(Some(message)),
            Err(Error::Io(_)) => Ok(None),
            Err(Error::Capacity(_)) => {
                Err(Violation::OverLimit { what: "the size of a WebSocket message", limit: MAX_FRAME })
            }
            Err(_) => Err(Violation::Malformed("WebSocket frame")),
        }
    }

    /// Skips tungstenite's write buffer, which would copy the message and keep its size for good.
    pub fn send(&self, parts: &[&[u8]], out: &mut Vec<u8>) {
        if self.context.can_write() {
            websocket::encode(BINARY, parts, out);
        }
    }

    pub fn send_text(&self, parts: &[&[u8]], out: &mut Vec<u8>) {
        if self.context.can_write() {
            websocket::encode(TEXT, parts, out);
        }
    }

    pub fn close(&mut self, out: &mut Vec<u8>) {
        self.close_with(CloseCode::Normal, out);
    }

    pub fn fail(&mut self, out: &mut Vec<u8>) {
        self.close_with(CloseCode::Error, out);
    }

    fn close_with(&mut self, code: CloseCode, out: &mut Vec<u8>) {
        let goodbye = CloseFrame { code, reason: "".into() };
        // Closing twice is an error that changes nothing.
        let _ = self.context.close(&mut Buffers { input: &mut [].as_slice(), replies: out }, Some(goodbye));
    }
}

struct Buffers<'a, 'b> {
    input: &'a mut &'b [u8],
    replies: &'a mut Vec<u8>,
}

impl Read for Buffers<'_, '_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.input.is_empty() { Err(ErrorKind::WouldBlock.into()) } else { self.input.read(buffer) }
    }
}

impl Write for Buffers<'_, '_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.replies.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
