//! A session's connections on one byte stream.
//!
//! A frame is its kind in one byte, its body's length in three, its connection's number in four, and the body. Numbers
//! are big-endian. There is no flow control, since the protocols that clients speak have none to pass on.

use crate::{MAX_TEXT_BYTES, Malformed, tame};

pub const HEAD_BYTES: usize = 8;
const MAX_BODY_BYTES: usize = (1 << 24) - 1;

const OPEN: u8 = 1;
const DATA: u8 = 2;
const FIN: u8 = 3;
const CLOSE: u8 = 4;
const ALIVE: u8 = 5;

/// A frame for a connection that is not open is ignored, as it may have crossed a `Close`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Frame<'a> {
    /// Asks the guest to connect to its loopback. A session uses no number twice, and data may follow at once.
    Open { connection: u32, port: u16 },
    /// As much of a frame as has arrived.
    Data { connection: u32, payload: &'a [u8] },
    /// The sender has no more data, and still reads.
    Fin { connection: u32 },
    /// The connection is over.
    Close { connection: u32, error: Option<String> },
    /// The guest's greeting, and how it finds out that its peer has gone while it reads nothing.
    Alive,
}

impl Frame<'_> {
    pub fn encode(&self, out: &mut Vec<u8>) {
        let mut put = |kind, connection, body: &[u8]| {
            out.extend(head(kind, connection, body.len()));
            out.extend_from_slice(body);
        };
        match self {
            Self::Open { connection, port } => put(OPEN, *connection, &port.to_be_bytes()),
            Self::Data { connection, payload } => {
                payload.chunks(MAX_BODY_BYTES).for_each(|piece| put(DATA, *connection, piece));
            }
            Self::Fin { connection } => put(FIN, *connection, &[]),
            Self::Close { connection, error } => {
                put(CLOSE, *connection, tame(error.as_deref().unwrap_or_default()).as_bytes());
            }
            Self::Alive => put(ALIVE, 0, &[]),
        }
    }

    pub fn to_vec(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.encode(&mut bytes);
        bytes
    }
}

/// For a sender that reads less than 16 MiB straight into its frame.
pub fn data_head(connection: u32, length: usize) -> [u8; HEAD_BYTES] {
    head(DATA, connection, length)
}

fn head(kind: u8, connection: u32, length: usize) -> [u8; HEAD_BYTES] {
    let ([_, high, middle, low], [a, b, c, d]) = ((length as u32).to_be_bytes(), connection.to_be_bytes());
    [kind, high, middle, low, a, b, c, d]
}

/// Reads one direction of a session, however its bytes are cut up. It never holds data.
#[derive(Debug, Default)]
pub struct Decoder {
    head: [u8; HEAD_BYTES],
    head_filled: usize,
    /// Bytes of the current body that have not arrived.
    missing: usize,
    body: Vec<u8>,
}

impl Decoder {
    /// Takes the next frame off the front of `input`. `None` means that all of `input` is used up.
    pub fn next<'a>(&mut self, input: &mut &'a [u8]) -> Result<Option<Frame<'a>>, Malformed> {
        if self.head_filled < HEAD_BYTES && !self.read_head(input)? {
            return Ok(None);
        }
        let piece = take(input, self.missing);
        self.missing -= piece.len();
        if self.missing == 0 {
            self.head_filled = 0;
        }
        let [kind, _, _, _, a, b, c, d] = self.head;
        let connection = u32::from_be_bytes([a, b, c, d]);
        if kind == DATA {
            return Ok((!piece.is_empty()).then_some(Frame::Data { connection, payload: piece }));
        }
        self.body.extend_from_slice(piece);
        if self.missing > 0 {
            return Ok(None);
        }
        Ok(Some(match (kind, &std::mem::take(&mut self.body)[..]) {
            (OPEN, &[high, low]) => Frame::Open { connection, port: u16::from_be_bytes([high, low]) },
            (FIN, []) => Frame::Fin { connection },
            (CLOSE, []) => Frame::Close { connection, error: None },
            (CLOSE, text) => Frame::Close { connection, error: Some(tame(&String::from_utf8_lossy(text))) },
            (ALIVE, []) => Frame::Alive,
            _ => return Err(Malformed("port-forward frame")),
        }))
    }

    fn read_head(&mut self, input: &mut &[u8]) -> Result<bool, Malformed> {
        let piece = take(input, HEAD_BYTES - self.head_filled);
        self.head[self.head_filled..][..piece.len()].copy_from_slice(piece);
        self.head_filled += piece.len();
        if self.head_filled < HEAD_BYTES {
            return Ok(false);
        }
        let [kind, high, middle, low, ..] = self.head;
        let length = u32::from_be_bytes([0, high, middle, low]) as usize;
        let allowed = if kind == DATA { 1..=MAX_BODY_BYTES } else { 0..=MAX_TEXT_BYTES };
        if !allowed.contains(&length) {
            return Err(Malformed("port-forward frame: its length"));
        }
        self.missing = length;
        Ok(true)
    }
}

fn take<'a>(input: &mut &'a [u8], most: usize) -> &'a [u8] {
    let piece;
    (piece, *input) = input.split_at(most.min(input.len()));
    piece
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// With data byte by byte, so that cuts make no difference.
    fn spelt_out(frame: Frame) -> Vec<Frame> {
        match frame {
            Frame::Data { connection, payload } => {
                payload.chunks(1).map(|payload| Frame::Data { connection, payload }).collect()
            }
            other => vec![other],
        }
    }

    /// Guest images outlive releases, so these bytes must never change.
    #[test]
    fn the_wire_form_is_fixed() {
        assert_eq!(Frame::Open { connection: 3, port: 80 }.to_vec(), b"\x01\0\0\x02\0\0\0\x03\0\x50");
        assert_eq!(Frame::Data { connection: 3, payload: b"hi" }.to_vec(), b"\x02\0\0\x02\0\0\0\x03hi");
        assert_eq!(Frame::Fin { connection: 3 }.to_vec(), b"\x03\0\0\0\0\0\0\x03");
        assert_eq!(Frame::Close { connection: 3, error: Some("no".into()) }.to_vec(), b"\x04\0\0\x02\0\0\0\x03no");
        assert_eq!(Frame::Alive.to_vec(), b"\x05\0\0\0\0\0\0\0");
    }

    #[test]
    fn an_error_is_short_and_can_steer_no_terminal() {
        assert!(Decoder::default().next(&mut &head(CLOSE, 1, MAX_TEXT_BYTES + 1)[..]).is_err());
        let bytes = [&head(CLOSE, 1, 4)[..], b"\x1b[2J"].concat();
        let tamed = Frame::Close { connection: 1, error: Some(" [2J".into()) };
        assert_eq!(Decoder::default().next(&mut &bytes[..]), Ok(Some(tamed)));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn frames_survive_any_cut(parts in vec((0..5, any::<u32>(), "[a-z]{0,40}"), 0..20), cut in 1..60_usize) {
            let frames = parts.iter().map(|&(kind, connection, ref text)| match kind {
                0 => Frame::Open { connection, port: connection as u16 },
                1 => Frame::Data { connection, payload: text.as_bytes() },
                2 => Frame::Fin { connection },
                3 => Frame::Close { connection, error: Some(text.clone()).filter(|text| !text.is_empty()) },
                _ => Frame::Alive,
            });
            let bytes: Vec<_> = frames.clone().flat_map(|frame| frame.to_vec()).collect();
            let (mut decoder, mut read) = (Decoder::default(), Vec::new());
            for mut piece in bytes.chunks(cut) {
                while let Some(frame) = decoder.next(&mut piece).unwrap() {
                    read.extend(spelt_out(frame));
                }
                prop_assert!(piece.is_empty());
            }
            prop_assert_eq!(read, frames.flat_map(spelt_out).collect::<Vec<_>>());
        }

        #[test]
        fn rubbish_is_used_up_or_refused(bytes in vec(prop_oneof![3 => Just(0), 1 => 0..7_u8], 0..200)) {
            let (mut decoder, mut rest) = (Decoder::default(), &bytes[..]);
            let last = std::iter::repeat_with(|| decoder.next(&mut rest)).find(|next| !matches!(next, Ok(Some(_))));
            prop_assert!(matches!(last, Some(Err(_))) || rest.is_empty());
            prop_assert!(decoder.body.len() <= MAX_TEXT_BYTES);
        }
    }
}
