//! Finds the frame boundaries of a WebSocket that is relayed, not ended.

use std::borrow::Cow;

use crate::{Violation, within};

/// Frames are held until they are whole. Runtimes send at most 32 KiB, but a client may send a file as one message.
pub const MAX_FRAME: usize = 4 * 1024 * 1024;
pub const TEXT: u8 = 1;
pub const BINARY: u8 = 2;
pub const CLOSE: u8 = 8;
pub const PONG: u8 = 10;

/// One whole frame.
#[derive(Debug, Clone, Copy)]
pub struct Frame<'a> {
    pub raw: &'a [u8],
    head: usize,
}

impl<'a> Frame<'a> {
    pub fn opcode(&self) -> u8 {
        self.raw[0] & 0x0f
    }

    pub fn is_final(&self) -> bool {
        self.raw[0] & 0x80 != 0
    }

    pub fn payload(&self) -> Cow<'a, [u8]> {
        let (head, payload) = self.raw.split_at(self.head);
        match head.last_chunk::<4>() {
            Some(mask) if head[1] & 0x80 != 0 => payload.iter().zip(mask.iter().cycle()).map(|(a, b)| a ^ b).collect(),
            _ => payload.into(),
        }
    }
}

/// Cuts one direction of a connection into frames. It holds memory only while a frame is incomplete.
#[derive(Debug, Default)]
pub struct Splitter {
    incomplete: Vec<u8>,
}

impl Splitter {
    pub fn held(&self) -> usize {
        self.incomplete.len()
    }

    pub fn split(
        &mut self,
        mut input: &[u8],
        mut each: impl FnMut(Frame) -> Result<(), Violation>,
    ) -> Result<(), Violation> {
        while !input.is_empty() {
            if self.incomplete.is_empty()
                && let Some((head, size)) = measure(input)?
                && let Some(raw) = input.split_off(..size)
            {
                each(Frame { raw, head })?;
                continue;
            }
            let wanted = measure(&self.incomplete)?.map_or(1, |(_, size)| size - self.incomplete.len());
            let piece;
            (piece, input) = input.split_at(wanted.min(input.len()));
            self.incomplete.extend_from_slice(piece);
            if let Some((head, size)) = measure(&self.incomplete)?
                && size == self.incomplete.len()
            {
                each(Frame { raw: &std::mem::take(&mut self.incomplete), head })?;
            }
        }
        Ok(())
    }
}

/// The sizes of the header and of the whole frame, once `bytes` holds enough to tell.
fn measure(bytes: &[u8]) -> Result<Option<(usize, usize)>, Violation> {
    let [first, second, rest @ ..] = bytes else { return Ok(None) };
    if first & 0x70 != 0 {
        return Err(Violation::Malformed("WebSocket frame: no extension was agreed"));
    }
    let (extension, length) = match second & 0x7f {
        126 => (2, rest.first_chunk().map(|length| u16::from_be_bytes(*length).into())),
        127 => (8, rest.first_chunk().map(|length| u64::from_be_bytes(*length))),
        length => (0, Some(length.into())),
    };
    let Some(length) = length.map(|length| usize::try_from(length).unwrap_or(usize::MAX)) else { return Ok(None) };
    within(MAX_FRAME, "the size of a WebSocket frame", length)?;
    let head = 2 + extension + if second & 0x80 != 0 { 4 } else { 0 };
    Ok(Some((head, head + length)))
}

/// Writes an unmasked, unfragmented frame, as servers send them.
pub fn encode(opcode: u8, parts: &[&[u8]], out: &mut Vec<u8>) {
    out.push(0x80 | opcode);
    match parts.iter().map(|part| part.len()).sum() {
        length @ 0..126 => out.push(length as u8),
        length @ 126..=0xffff => out.extend([126].into_iter().chain((length as u16).to_be_bytes())),
        length => out.extend([127].into_iter().chain((length as u64).to_be_bytes())),
    }
    parts.iter().for_each(|part| out.extend_from_slice(part));
}
