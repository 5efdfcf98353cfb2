use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use kata_routes_forward as guest;

use super::spdy_relay::MAX_STREAMS;
use super::{Conversation, Output, Purpose, Transcript};
use crate::route::parse_port;
use crate::spdy::{Decoder, Encoder, Frame, Headers};
use crate::{Violation, within};

const REFUSED_STREAM: u32 = 3;

/// Port forwarding over SPDY into a Kata guest, with the agent in the runtime's place. For each connection the client
/// opens an error stream and then a data stream, whose number the connection takes.
#[derive(Debug, Default)]
pub struct GuestSpdy {
    decoder: Decoder,
    encoder: Encoder,
    from_guest: guest::Decoder,
    streams: BTreeMap<u32, Stream>,
    /// Error streams that have no data stream yet, by request.
    waiting: BTreeMap<RequestId, u32>,
    last_stream: u32,
    said_goodbye: bool,
    client_closed: bool,
}

/// A hash, so that a long one costs no memory. Only the client's own requests can collide.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct RequestId(u64);

#[derive(Debug, Clone, Copy)]
enum Stream {
    Error(RequestId),
    Data { port: u16, errors: Option<u32>, pod_has_ended: bool },
}

impl RequestId {
    /// Old clients send none, and open the two streams back to back.
    fn of(headers: &Headers, error_stream: u32) -> Self {
        let mut hasher = DefaultHasher::new();
        headers.get("requestid").ok_or(error_stream).hash(&mut hasher);
        Self(hasher.finish())
    }
}

impl GuestSpdy {
    fn tell_client(&mut self, stream: u32, payload: &[u8], fin: bool, out: &mut Output) {
        self.encoder.encode(&Frame::Data { stream, fin, payload }, &mut out.to_client);
    }

    fn open_stream(
        &mut self,
        stream: u32,
        headers: &Headers,
        out: &mut Output,
        transcript: &mut Transcript,
    ) -> Result<(), Violation> {
        if stream.is_multiple_of(2) || stream <= self.last_stream {
            return Err(Violation::Malformed("SPDY stream number"));
        }
        within(MAX_STREAMS, "the number of open SPDY streams", self.streams.len() + 1)?;
        transcript.streams_opened += 1;
        self.last_stream = stream;
        let opened = match (headers.get("streamtype"), headers.get("port").and_then(parse_port)) {
            (Some(b"error"), Some(_)) => {
                let request = RequestId::of(headers, stream);
                self.waiting.insert(request, stream);
                Stream::Error(request)
            }
            (Some(b"data"), Some(port)) => {
                transcript.saw_port(port);
                guest::Frame::Open { connection: stream, port }.encode(&mut out.to_upstream);
                let errors = self.waiting.remove(&RequestId::of(headers, stream.saturating_sub(2)));
                Stream::Data { port, errors, pod_has_ended: false }
            }
            _ => {
                self.encoder.encode(&Frame::Reset { stream, status: REFUSED_STREAM }, &mut out.to_client);
                return Ok(());
            }
        };
        self.streams.insert(stream, opened);
        self.encoder.encode(&Frame::SynReply { stream, fin: false, headers: Headers::new(&[]) }, &mut out.to_client);
        Ok(())
    }

    fn pass_up(&self, connection: u32, payload: &[u8], fin: bool, out: &mut Output) {
        if let Some(Stream::Data { .. }) = self.streams.get(&connection) {
            guest::Frame::Data { connection, payload }.encode(&mut out.to_upstream);
            if fin {
                guest::Frame::Fin { connection }.encode(&mut out.to_upstream);
            }
        }
    }

    fn reset(&mut self, stream: u32, out: &mut Output) {
        match self.streams.remove(&stream) {
            Some(Stream::Error(request)) => drop(self.waiting.remove(&request)),
            Some(Stream::Data { errors, .. }) => {
                guest::Frame::Close { connection: stream, error: None }.encode(&mut out.to_upstream);
                self.end_errors(errors, &[], out);
            }
            None => {}
        }
    }

    /// kubectl keeps its local connection open until this stream ends.
    fn end_errors(&mut self, stream: Option<u32>, text: &[u8], out: &mut Output) {
        if let Some(stream) = stream.filter(|stream| self.streams.remove(stream).is_some()) {
            self.tell_client(stream, text, true, out);
        }
    }

    fn pass_down(&mut self, frame: guest::Frame, out: &mut Output, transcript: &Transcript) -> Result<(), Violation> {
        match frame {
            guest::Frame::Data { connection, payload } => {
                if let Some(Stream::Data { pod_has_ended: false, .. }) = self.streams.get(&connection) {
                    self.tell_client(connection, payload, false, out);
                }
            }
            guest::Frame::Fin { connection } => {
                if let Some(Stream::Data { pod_has_ended, .. }) = self.streams.get_mut(&connection)
                    && !std::mem::replace(pod_has_ended, true)
                {
                    self.tell_client(connection, &[], true, out);
                }
            }
            guest::Frame::Close { connection, error } => {
                if let Some(&Stream::Data { port, errors, pod_has_ended }) = self.streams.get(&connection) {
                    self.streams.remove(&connection);
                    let text = error.map(|cause| transcript.forwarding_error(port, &cause)).unwrap_or_default();
                    self.end_errors(errors, &text, out);
                    if !pod_has_ended {
                        self.tell_client(connection, &[], true, out);
                    }
                }
            }
            guest::Frame::Alive => {}
            guest::Frame::Open { .. } => return Err(super::GUEST_OPENS),
        }
        Ok(())
    }
}

impl Conversation for GuestSpdy {
    fn client_sent(
        &mut self,
        mut bytes: &[u8],
        out: &mut Output,
        transcript: &mut Transcript,
    ) -> Result<(), Violation> {
        while !self.said_goodbye
            && !self.client_closed
            && let Some(frame) = self.decoder.next(&mut bytes)?
        {
            match frame {
                Frame::SynStream { stream, fin, headers } => {
                    self.open_stream(stream, &headers, out, transcript)?;
                    self.pass_up(stream, &[], fin, out);
                }
                Frame::Data { stream, fin, payload } => self.pass_up(stream, payload, fin, out),
                Frame::Reset { stream, .. } => self.reset(stream, out),
                Frame::Ping { id } if id % 2 == 1 => self.encoder.encode(&frame, &mut out.to_client),
                Frame::Ping { .. } => {}
                Frame::GoAway { .. } => {
                    transcript.saw_status_end(Purpose::PortForward);
                    self.client_closed = true;
                }
                Frame::SynReply { .. } | Frame::Headers { .. } => {
                    return Err(Violation::Malformed("SPDY frame: headers on an open stream"));
                }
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
            self.pass_down(frame, out, transcript)?;
        }
        Ok(())
    }

    fn close(&mut self, reason: &str, out: &mut Output, transcript: &mut Transcript) {
        if std::mem::replace(&mut self.said_goodbye, true) {
            return;
        }
        let failure = transcript.interrupt(Purpose::PortForward, reason).unwrap_or_default();
        for (number, stream) in std::mem::take(&mut self.streams) {
            match stream {
                Stream::Error(_) => self.tell_client(number, &failure, true, out),
                Stream::Data { pod_has_ended: false, .. } => self.tell_client(number, &[], true, out),
                Stream::Data { .. } => {}
            }
        }
        self.encoder.encode(&Frame::GoAway { last_stream: self.last_stream, status: 0 }, &mut out.to_client);
    }

    fn client_closed(&self) -> bool {
        self.client_closed
    }
}
