//! The numbers that frames are made of.

pub const CONTROL_VERSION_3: [u8; 2] = [0x80, 3];
pub const FIN: u8 = 1;
pub const SYN_STREAM: u8 = 1;
pub const SYN_REPLY: u8 = 2;
pub const RST_STREAM: u8 = 3;
pub const PING: u8 = 6;
pub const GOAWAY: u8 = 7;
pub const HEADERS: u8 = 8;

pub fn take_word(bytes: &mut &[u8]) -> Option<u32> {
    let (word, rest) = bytes.split_first_chunk()?;
    *bytes = rest;
    Some(u32::from_be_bytes(*word))
}
