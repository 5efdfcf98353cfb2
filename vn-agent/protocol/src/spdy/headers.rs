//! Header blocks. Each direction of a connection is one zlib stream, flushed after every block.

use flate2::{Decompress, FlushDecompress};

use super::dictionary;
use super::wire::take_word;
use crate::{Violation, within};

/// Inflated size of one block. Kubernetes' own are below 100 bytes. Blocks are passed on uncompressed, so this also
/// limits how much a client's bytes can grow.
pub const MAX_HEADER_BLOCK: usize = 256;
/// How far back deflate can refer.
const WINDOW: usize = 32 * 1024;
/// The empty stored block that ends a flush, less the three bits that start it.
const FLUSH_MARK: [u8; 4] = [0, 0, 0xff, 0xff];

/// A well-formed name/value block.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Headers(Vec<u8>);

impl Headers {
    pub fn new(pairs: &[(&str, &str)]) -> Self {
        let mut block = (pairs.len() as u32).to_be_bytes().to_vec();
        for text in pairs.iter().flat_map(|&(name, value)| [name, value]) {
            block.extend((text.len() as u32).to_be_bytes());
            block.extend(text.as_bytes());
        }
        Self(block)
    }

    pub fn get(&self, wanted: &str) -> Option<&[u8]> {
        pairs(&self.0)?.into_iter().find_map(|(name, value)| (name == wanted.as_bytes()).then_some(value))
    }
}

fn pairs(mut block: &[u8]) -> Option<Vec<(&[u8], &[u8])>> {
    let count = take_word(&mut block)?;
    let mut text = || {
        let length = take_word(&mut block)? as usize;
        block.split_off(..length)
    };
    let pairs: Vec<_> = (0..count).map(|_| Some((text()?, text()?))).collect::<Option<_>>()?;
    // Go folds case and splits values at NUL, so it would read such a block otherwise than the audit record does.
    let is_plain = |(name, value): &(&[u8], &[u8])| {
        name.is_ascii() && !name.iter().any(u8::is_ascii_uppercase) && !value.contains(&0)
    };
    (block.is_empty() && pairs.iter().all(is_plain)).then_some(pairs)
}

/// A flush leaves a zlib stream with no state but the text so far. Keeping that text, not a 40 KiB decompressor, is
/// what makes an idle session small.
#[derive(Debug, Default)]
pub(super) struct Inflater {
    /// Empty until the first block, which no block leaves it.
    history: Vec<u8>,
}

impl Inflater {
    pub fn read(&mut self, mut deflated: &[u8]) -> Result<Headers, Violation> {
        const MALFORMED: Violation = Violation::Malformed("SPDY header block");
        if self.history.is_empty() {
            let header = deflated.split_off(..6).ok_or(MALFORMED)?;
            if header[0] & 0x0f != 8 || header[2..] != dictionary::ADLER32.to_be_bytes() {
                return Err(MALFORMED);
            }
        }
        if !deflated.ends_with(&FLUSH_MARK) {
            return Err(MALFORMED);
        }
        let mut zlib = Decompress::new(false);
        let seen = [dictionary::BYTES.as_slice(), &self.history].concat();
        zlib.set_dictionary(&seen[seen.len().saturating_sub(WINDOW)..]).map_err(|_| MALFORMED)?;
        let mut block = [0; MAX_HEADER_BLOCK + 1];
        zlib.decompress(deflated, &mut block, FlushDecompress::Sync).map_err(|_| MALFORMED)?;
        let block = &block[..zlib.total_out() as usize];
        within(MAX_HEADER_BLOCK, "the inflated size of a SPDY header block", block.len())?;
        if zlib.total_in() != deflated.len() as u64 || pairs(block).is_none() {
            return Err(MALFORMED);
        }
        self.history.drain(..(self.history.len() + block.len()).saturating_sub(WINDOW));
        self.history.reserve_exact(block.len());
        self.history.extend(block);
        Ok(Headers(block.to_vec()))
    }
}

/// Writes stored blocks: headers are too short to gain from a compressor, which would cost 256 KiB a session.
#[derive(Debug, Default)]
pub(super) struct Deflater {
    started: bool,
}

impl Deflater {
    pub fn write(&mut self, headers: &Headers, out: &mut Vec<u8>) {
        if !std::mem::replace(&mut self.started, true) {
            // Deflate with a 32 KiB window and a preset dictionary.
            out.extend([0x78, 0x20]);
            out.extend(dictionary::ADLER32.to_be_bytes());
        }
        for block in headers.0.chunks(u16::MAX.into()).chain([[].as_slice()]) {
            let length = block.len() as u16;
            out.push(0);
            out.extend(length.to_le_bytes());
            out.extend((!length).to_le_bytes());
            out.extend(block);
        }
    }
}

#[cfg(test)]
mod tests {
    use flate2::{Compress, Compression, FlushCompress};

    use super::*;

    fn real_zlib() -> impl FnMut(&[u8]) -> Vec<u8> {
        let mut zlib = Compress::new(Compression::best(), true);
        assert_eq!(zlib.set_dictionary(dictionary::BYTES).unwrap(), dictionary::ADLER32);
        move |block| {
            let mut out = Vec::with_capacity(block.len() + 100);
            zlib.compress_vec(block, &mut out, FlushCompress::Sync).unwrap();
            out
        }
    }

    #[test]
    fn follows_a_real_compressor_far_past_its_window() {
        let (mut deflate, mut inflater) = (real_zlib(), Inflater::default());
        for request in 0..3000 {
            let id = (request % 700).to_string();
            let headers = Headers::new(&[("streamtype", "data"), ("user-agent", "keep-alive"), ("requestid", &id)]);
            assert_eq!(inflater.read(&deflate(&headers.0)), Ok(headers));
            assert!(inflater.history.len() <= WINDOW);
        }
    }

    #[test]
    fn a_real_decompressor_reads_stored_blocks() {
        let (headers, mut deflated) = (Headers::new(&[("streamtype", "error")]), Vec::new());
        let mut deflater = Deflater::default();
        deflater.write(&headers, &mut deflated);
        deflater.write(&headers, &mut deflated);
        let (mut zlib, mut text) = (Decompress::new(true), Vec::with_capacity(200));
        let wanted = zlib.decompress_vec(&deflated, &mut text, FlushDecompress::Sync).unwrap_err().needs_dictionary();
        assert_eq!(wanted, Some(dictionary::ADLER32));
        zlib.set_dictionary(dictionary::BYTES).unwrap();
        zlib.decompress_vec(&deflated[6..], &mut text, FlushDecompress::Sync).unwrap();
        assert_eq!(text, headers.0.repeat(2));
    }

    #[test]
    fn refuses_what_go_would_read_otherwise() {
        for pair in [("port", "22\0x"), ("Port", "22")] {
            let deflated = real_zlib()(&Headers::new(&[pair]).0);
            assert!(matches!(Inflater::default().read(&deflated), Err(Violation::Malformed(_))), "{pair:?}");
        }
    }

    #[test]
    fn refuses_a_bomb_and_a_forged_count() {
        let bomb = real_zlib()(&Headers::new(&[("a", &"x".repeat(1 << 20))]).0);
        assert!(matches!(Inflater::default().read(&bomb), Err(Violation::OverLimit { .. })));
        assert!(matches!(Inflater::default().read(&real_zlib()(&[0xff; 4])), Err(Violation::Malformed(_))));
    }
}
