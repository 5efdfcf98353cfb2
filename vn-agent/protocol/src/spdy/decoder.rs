use super::frame::Frame;
use super::headers::Inflater;
use super::wire::{CONTROL_VERSION_3, FIN, GOAWAY, HEADERS, PING, RST_STREAM, SYN_REPLY, SYN_STREAM, take_word};
use crate::{Violation, within};

/// Control frames are held until they are whole. DATA is never held, so it needs no limit.
pub const MAX_CONTROL_FRAME: usize = 8192;
const HEAD: usize = 8;
const STREAM_ID: u32 = 0x7fff_ffff;

/// Reads the frames of one direction of one connection, however its bytes are cut up.
#[derive(Debug, Default)]
pub struct Decoder {
    head: [u8; HEAD],
    head_filled: usize,
    /// Bytes of the current frame's body that have not arrived.
    missing: usize,
    control_body: Vec<u8>,
    inflater: Inflater,
}

impl Decoder {
    /// Takes the next frame off the front of `input`. `None` means that all of `input` is used up.
    pub fn next<'a>(&mut self, input: &mut &'a [u8]) -> Result<Option<Frame<'a>>, Violation> {
        loop {
            if self.head_filled < HEAD && !self.read_head(input)? {
                return Ok(None);
            }
            let piece = take(input, self.missing);
            self.missing -= piece.len();
            let whole = self.missing == 0;
            if whole {
                self.head_filled = 0;
            }
            let [a, b, c, d, flags, ..] = self.head;
            let fin = flags & FIN != 0;
            if !self.is_control() {
                let data = Frame::Data { stream: u32::from_be_bytes([a, b, c, d]), fin: fin && whole, payload: piece };
                return Ok((whole || !piece.is_empty()).then_some(data));
            }
            self.control_body.extend(piece);
            if !whole {
                return Ok(None);
            }
            let body = std::mem::take(&mut self.control_body);
            if let Some(frame) = self.control_frame(d, fin, &body)? {
                return Ok(Some(frame));
            }
        }
    }

    fn is_control(&self) -> bool {
        self.head[0] & 0x80 != 0
    }

    fn read_head(&mut self, input: &mut &[u8]) -> Result<bool, Violation> {
        let piece = take(input, HEAD - self.head_filled);
        self.head[self.head_filled..][..piece.len()].copy_from_slice(piece);
        self.head_filled += piece.len();
        if self.head_filled < HEAD {
            return Ok(false);
        }
        let [a, b, c, d, _, high, middle, low] = self.head;
        self.missing = u32::from_be_bytes([0, high, middle, low]) as usize;
        if self.is_control() {
            if [a, b] != CONTROL_VERSION_3 || c != 0 {
                return Err(Violation::Malformed("SPDY frame: not version 3"));
            }
            within(MAX_CONTROL_FRAME, "the size of a SPDY control frame", self.missing)?;
        } else if [a, b, c, d] == [0; 4] {
            return Err(Violation::Malformed("SPDY frame: data on stream 0"));
        }
        Ok(true)
    }

    /// `None` for SETTINGS, WINDOW_UPDATE and unknown frames, which Kubernetes ignores.
    fn control_frame(&mut self, kind: u8, fin: bool, mut body: &[u8]) -> Result<Option<Frame<'static>>, Violation> {
        const MALFORMED: Violation = Violation::Malformed("SPDY control frame");
        if ![SYN_STREAM, SYN_REPLY, HEADERS, RST_STREAM, PING, GOAWAY].contains(&kind) {
            return Ok(None);
        }
        let first = take_word(&mut body).ok_or(MALFORMED)?;
        let stream = first & STREAM_ID;
        Ok(Some(match (kind, body) {
            (PING, []) => Frame::Ping { id: first },
            (GOAWAY, &[a, b, c, d]) => Frame::GoAway { last_stream: stream, status: u32::from_be_bytes([a, b, c, d]) },
            _ if stream == 0 => return Err(MALFORMED),
            (RST_STREAM, &[a, b, c, d]) => Frame::Reset { stream, status: u32::from_be_bytes([a, b, c, d]) },
            // The associated stream, priority and slot mean nothing to Kubernetes.
            (SYN_STREAM, [_, _, _, _, _, _, block @ ..]) => {
                Frame::SynStream { stream, fin, headers: self.inflater.read(block)? }
            }
            (SYN_REPLY, block) => Frame::SynReply { stream, fin, headers: self.inflater.read(block)? },
            (HEADERS, block) => Frame::Headers { stream, fin, headers: self.inflater.read(block)? },
            _ => return Err(MALFORMED),
        }))
    }
}

fn take<'a>(input: &mut &'a [u8], most: usize) -> &'a [u8] {
    let piece;
    (piece, *input) = input.split_at(most.min(input.len()));
    piece
}
