use std::collections::BTreeMap;

use super::{Channel, Conversation, Output, PingGate, Purpose, Transcript};
use crate::route::parse_port;
use crate::spdy::{Decoder, Encoder, Frame, Headers};
use crate::{Violation, within};

/// Streams that are open towards the client. A forwarded connection takes two.
pub(super) const MAX_STREAMS: usize = 8192;

/// Go clients take a status stream that ends empty for exit 0, and a lost connection for the end of every stream. So
/// the Status is begun as soon as its stream exists, with a field that clients ignore. If the rest never comes, even
/// because the agent was killed, the client fails to parse it and prints this.
const STATUS_OPENING: &[u8] =
    br#"{"vn-agent":"if this is all, the connection to the node broke before the command ended","#;

/// SPDY on both sides. Each frame is decoded and written anew, so the runtime sees only well-formed ones.
#[derive(Debug)]
pub struct SpdyRelay {
    purpose: Purpose,
    client: Side,
    upstream: Side,
    /// The streams on which the upstream may still send, and what each carries. Forwarded data has no channel.
    open: BTreeMap<u32, Option<Channel>>,
    /// Outlives its entry in `open`: nothing comes back on it.
    resize_stream: Option<u32>,
    last_stream: u32,
    pings: PingGate,
    status_begun: bool,
    said_goodbye: bool,
}

#[derive(Debug, Default)]
struct Side {
    decoder: Decoder,
    encoder: Encoder,
}

impl SpdyRelay {
    pub fn new(purpose: Purpose) -> Self {
        Self {
            purpose,
            client: Side::default(),
            upstream: Side::default(),
            open: BTreeMap::new(),
            resize_stream: None,
            last_stream: 0,
            pings: PingGate::default(),
            status_begun: false,
            said_goodbye: false,
        }
    }

    fn stream_opened(&mut self, stream: u32, headers: &Headers, transcript: &mut Transcript) -> Result<(), Violation> {
        if stream.is_multiple_of(2) || stream <= self.last_stream {
            return Err(Violation::Malformed("SPDY stream number"));
        }
        within(MAX_STREAMS, "the number of open SPDY streams", self.open.len() + 1)?;
        let stream_type = headers.get("streamtype");
        let channel = Channel::ALL.into_iter().find(|channel| Some(channel.stream_type().as_bytes()) == stream_type);
        if channel == Some(Channel::Resize) {
            self.resize_stream = Some(stream);
        }
        if let Some(port) = headers.get("port").and_then(parse_port) {
            transcript.saw_port(port);
        }
        transcript.streams_opened += 1;
        self.last_stream = stream;
        self.open.insert(stream, channel);
        Ok(())
    }

    fn tell_client(&mut self, stream: u32, payload: Option<&[u8]>, out: &mut Output) {
        if let Some(payload) = payload {
            let payload = payload.strip_prefix(b"{").filter(|_| self.status_begun).unwrap_or(payload);
            self.client.encoder.encode(&Frame::Data { stream, fin: false, payload }, &mut out.to_client);
        }
    }

    /// Ends every stream that is still open, with `failure` on those that carry errors.
    fn end_streams(&mut self, failure: Option<Vec<u8>>, out: &mut Output) {
        for (stream, channel) in std::mem::take(&mut self.open) {
            self.tell_client(stream, failure.as_deref().filter(|_| channel == Some(Channel::Status)), out);
            self.client.encoder.encode(&Frame::Data { stream, fin: true, payload: &[] }, &mut out.to_client);
        }
        self.client.encoder.encode(&Frame::GoAway { last_stream: self.last_stream, status: 0 }, &mut out.to_client);
        self.said_goodbye = true;
    }

    fn relay_down(&mut self, mut frame: Frame, out: &mut Output, transcript: &mut Transcript) -> Result<(), Violation> {
        let is_command = self.purpose != Purpose::PortForward;
        match &mut frame {
            Frame::Data { stream, payload, .. } => {
                self.pings.output_since_last_ping = true;
                match self.open.get(stream).copied().flatten() {
                    Some(Channel::Status) => {
                        let text = std::mem::take(payload);
                        let text = match self.purpose {
                            Purpose::PortForward => (!text.is_empty()).then(|| transcript.names.scrub_bytes(text)),
                            purpose => transcript.saw_status(purpose, text)?,
                        };
                        self.tell_client(*stream, text.as_deref(), out);
                    }
                    Some(channel) => transcript.saw_data(channel, payload),
                    None => {}
                }
            }
            Frame::GoAway { .. } => {
                self.end_streams(transcript.saw_status_end(self.purpose), out);
                return Ok(());
            }
            _ => {}
        }
        if let Some(stream) = frame.ends_stream()
            && self.open.remove(&stream) == Some(Some(Channel::Status))
            && is_command
        {
            self.tell_client(stream, transcript.saw_status_end(self.purpose).as_deref(), out);
        }
        if !matches!(frame, Frame::Data { payload: [], fin: false, .. }) {
            self.client.encoder.encode(&frame, &mut out.to_client);
        }
        if let Frame::SynReply { stream, .. } = frame
            && self.purpose == Purpose::Command
            && self.open.get(&stream) == Some(&Some(Channel::Status))
            && !self.status_begun
        {
            self.tell_client(stream, Some(STATUS_OPENING), out);
            self.status_begun = true;
        }
        Ok(())
    }
}

impl Conversation for SpdyRelay {
    fn client_sent(
        &mut self,
        mut bytes: &[u8],
        out: &mut Output,
        transcript: &mut Transcript,
    ) -> Result<(), Violation> {
        while !self.said_goodbye
            && let Some(frame) = self.client.decoder.next(&mut bytes)?
        {
            match frame {
                Frame::SynStream { stream, ref headers, .. } => self.stream_opened(stream, headers, transcript)?,
                Frame::Data { stream, payload, .. } if Some(stream) == self.resize_stream => {
                    transcript.saw_data(Channel::Resize, payload);
                }
                // Kubernetes sends neither, and each would cost an inflation.
                Frame::SynReply { .. } | Frame::Headers { .. } => {
                    return Err(Violation::Malformed("SPDY frame: headers on an open stream"));
                }
                Frame::Reset { stream, .. } if self.purpose == Purpose::PortForward => drop(self.open.remove(&stream)),
                // Even numbers are answers to the upstream's own pings.
                Frame::Ping { id } if id % 2 == 1 && !self.pings.lets_pass() => {
                    self.client.encoder.encode(&frame, &mut out.to_client);
                    continue;
                }
                _ => {}
            }
            self.upstream.encoder.encode(&frame, &mut out.to_upstream);
        }
        Ok(())
    }

    fn upstream_sent(
        &mut self,
        mut bytes: &[u8],
        out: &mut Output,
        transcript: &mut Transcript,
    ) -> Result<(), Violation> {
        while !self.said_goodbye
            && let Some(frame) = self.upstream.decoder.next(&mut bytes)?
        {
            self.relay_down(frame, out, transcript)?;
        }
        Ok(())
    }

    fn close(&mut self, reason: &str, out: &mut Output, transcript: &mut Transcript) {
        if !self.said_goodbye {
            self.end_streams(transcript.interrupt(self.purpose, reason), out);
        }
    }

    fn output_stalled(&mut self) {
        self.pings.output_since_last_ping = true;
    }
}
