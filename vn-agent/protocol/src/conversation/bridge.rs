use tokio_tungstenite::tungstenite::Message;

use super::websocket_end::WebSocketEnd;
use super::{Channel, Conversation, NO_STATUS, Output, PingGate, Purpose, Transcript};
use crate::Violation;
use crate::route::Streams;
use crate::spdy::{Decoder, Encoder, Frame, Headers};

/// The channel on which v5 names a channel that it closes.
const HALF_CLOSE: u8 = 255;

/// exec or attach over WebSocket v5, with the agent as the runtime's SPDY client.
#[derive(Debug)]
pub struct ChannelBridge {
    socket: WebSocketEnd,
    decoder: Decoder,
    encoder: Encoder,
    /// The channel of SPDY stream 1, 3, 5 and so on.
    channels: Vec<Channel>,
    /// The runtime discards data on a stream that it has not answered yet.
    unanswered: usize,
    stdin_closed: bool,
    pings: PingGate,
}

impl ChannelBridge {
    pub fn new(Streams { stdin, stdout, stderr, tty }: Streams) -> Self {
        let wanted = [
            (Channel::Status, true),
            (Channel::Stdin, stdin),
            (Channel::Stdout, stdout),
            (Channel::Stderr, stderr),
            (Channel::Resize, tty),
        ];
        let channels: Vec<_> = wanted.into_iter().filter_map(|(channel, wanted)| wanted.then_some(channel)).collect();
        Self {
            socket: WebSocketEnd::default(),
            decoder: Decoder::default(),
            encoder: Encoder::default(),
            unanswered: channels.len(),
            channels,
            stdin_closed: false,
            pings: PingGate::default(),
        }
    }

    fn streams(&self) -> impl Iterator<Item = (u32, Channel)> + '_ {
        (1..).step_by(2).zip(self.channels.iter().copied())
    }

    fn channel_of(&self, wanted: u32) -> Option<Channel> {
        self.streams().find_map(|(stream, channel)| (stream == wanted).then_some(channel))
    }

    fn send_up(&mut self, wanted: Channel, fin: bool, payload: &[u8], out: &mut Output) {
        let stream = self.streams().find_map(|(stream, channel)| (channel == wanted).then_some(stream));
        if let Some(stream) = stream {
            self.encoder.encode(&Frame::Data { stream, fin, payload }, &mut out.to_upstream);
        }
    }

    fn send_down(&self, channel: Channel, payload: &[u8], out: &mut Output) {
        self.socket.send(&[&[channel as u8], payload], &mut out.to_client);
    }
}

impl Conversation for ChannelBridge {
    fn open(&mut self, out: &mut Output) {
        for (stream, channel) in self.streams().collect::<Vec<_>>() {
            let headers = Headers::new(&[("streamtype", channel.stream_type())]);
            self.encoder.encode(&Frame::SynStream { stream, fin: false, headers }, &mut out.to_upstream);
        }
        // An empty message on the lowest channel that flows to the client announces readiness.
        let first = [Channel::Stdout, Channel::Stderr].into_iter().find(|channel| self.channels.contains(channel));
        self.send_down(first.unwrap_or(Channel::Status), &[], out);
    }

    fn is_listening(&self) -> bool {
        self.unanswered == 0
    }

    fn client_sent(
        &mut self,
        mut bytes: &[u8],
        out: &mut Output,
        transcript: &mut Transcript,
    ) -> Result<(), Violation> {
        const STDIN: u8 = Channel::Stdin as u8;
        const RESIZE: u8 = Channel::Resize as u8;
        while let Some(message) = self.socket.next(&mut bytes, &mut out.to_client)? {
            match message {
                Message::Ping(_) if self.pings.lets_pass() => {
                    self.encoder.encode(&Frame::Ping { id: 1 }, &mut out.to_upstream);
                }
                // The Python client sends strings as text messages.
                Message::Binary(_) | Message::Text(_) => match &message.into_data()[..] {
                    [STDIN, data @ ..] if !self.stdin_closed => self.send_up(Channel::Stdin, false, data, out),
                    [HALF_CLOSE, STDIN] if !self.stdin_closed => {
                        self.stdin_closed = true;
                        self.send_up(Channel::Stdin, true, &[], out);
                    }
                    [RESIZE, size @ ..] => {
                        transcript.saw_data(Channel::Resize, size);
                        self.send_up(Channel::Resize, false, size, out);
                    }
                    _ => {}
                },
                _ => {}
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
        while let Some(frame) = self.decoder.next(&mut bytes)? {
            match frame {
                Frame::SynReply { .. } => self.unanswered = self.unanswered.saturating_sub(1),
                Frame::Data { stream, payload: payload @ [_, ..], .. } => match self.channel_of(stream) {
                    Some(Channel::Status) => {
                        if let Some(status) = transcript.saw_status(Purpose::Command, payload)? {
                            self.send_down(Channel::Status, &status, out);
                        }
                    }
                    Some(channel @ (Channel::Stdout | Channel::Stderr)) => {
                        self.pings.output_since_last_ping = true;
                        transcript.saw_data(channel, payload);
                        self.send_down(channel, payload, out);
                    }
                    _ => {}
                },
                Frame::Ping { id } if id.is_multiple_of(2) => self.encoder.encode(&frame, &mut out.to_upstream),
                Frame::GoAway { .. } => self.close(NO_STATUS, out, transcript),
                _ => {}
            }
        }
        Ok(())
    }

    fn close(&mut self, reason: &str, out: &mut Output, transcript: &mut Transcript) {
        if let Some(failure) = transcript.interrupt(Purpose::Command, reason) {
            self.send_down(Channel::Status, &failure, out);
        }
        self.socket.close(&mut out.to_client);
        self.unanswered = 0;
    }

    fn held(&self) -> usize {
        self.socket.held
    }

    fn remind(&self, to_client: &mut Vec<u8>) {
        crate::websocket::encode(crate::websocket::PONG, &[], to_client);
    }

    fn client_closed(&self) -> bool {
        self.socket.client_closed
    }

    fn output_stalled(&mut self) {
        self.pings.output_since_last_ping = true;
    }
}
