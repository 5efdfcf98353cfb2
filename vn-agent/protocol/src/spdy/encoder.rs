use super::frame::Frame;
use super::headers::Deflater;
use super::wire::{CONTROL_VERSION_3, FIN, GOAWAY, HEADERS, PING, RST_STREAM, SYN_REPLY, SYN_STREAM};

/// A frame's length has 24 bits.
const MAX_PAYLOAD: usize = (1 << 24) - 1;

/// Writes the frames of one direction of one connection.
#[derive(Debug, Default)]
pub struct Encoder {
    deflater: Deflater,
}

impl Encoder {
    pub fn encode(&mut self, frame: &Frame, out: &mut Vec<u8>) {
        let (kind, fin, words, headers): (_, _, &[u32], _) = match *frame {
            Frame::Data { stream, fin, payload } => return encode_data(stream, fin, payload, out),
            Frame::SynStream { stream, fin, ref headers } => (SYN_STREAM, fin, &[stream, 0], Some(headers)),
            Frame::SynReply { stream, fin, ref headers } => (SYN_REPLY, fin, &[stream], Some(headers)),
            Frame::Headers { stream, fin, ref headers } => (HEADERS, fin, &[stream], Some(headers)),
            Frame::Reset { stream, status } => (RST_STREAM, false, &[stream, status], None),
            Frame::Ping { id } => (PING, false, &[id], None),
            Frame::GoAway { last_stream, status } => (GOAWAY, false, &[last_stream, status], None),
        };
        out.extend(CONTROL_VERSION_3);
        out.extend([0, kind, 0, 0, 0, 0]);
        let body = out.len();
        out.extend(words.iter().flat_map(|word| word.to_be_bytes()));
        if kind == SYN_STREAM {
            // Priority and credential slot.
            out.extend([0, 0]);
        }
        if let Some(headers) = headers {
            self.deflater.write(headers, out);
        }
        let trailer = flags_and_length(fin, out.len() - body);
        out[body - 4..body].copy_from_slice(&trailer);
    }
}

fn encode_data(stream: u32, fin: bool, mut payload: &[u8], out: &mut Vec<u8>) {
    loop {
        let piece;
        (piece, payload) = payload.split_at(payload.len().min(MAX_PAYLOAD));
        out.extend(stream.to_be_bytes());
        out.extend(flags_and_length(fin && payload.is_empty(), piece.len()));
        out.extend_from_slice(piece);
        if payload.is_empty() {
            return;
        }
    }
}

fn flags_and_length(fin: bool, length: usize) -> [u8; 4] {
    let [_, high, middle, low] = (length as u32).to_be_bytes();
    [if fin { FIN } else { 0 }, high, middle, low]
}
