//! The snapshot file: a gzip stream of a signature, a header, the entries and a closing entry with no key. Each record
//! is a protobuf message after its length. gzip's checksum covers all of it.

use std::io::{self, BufReader, Read, Write};

use anyhow::{Context, ensure};
use flate2::Compression;
use flate2::read::MultiGzDecoder;
use flate2::write::GzEncoder;
use prost::Message;

const SIGNATURE: &[u8; 26] = b"VirtualCluster snapshot 1\n";
/// Several times what etcd takes for a value.
const MAX_RECORD: u32 = 16 << 20;

#[derive(Clone, PartialEq, Message)]
pub struct Header {
    /// `NAMESPACE/NAME`
    #[prost(string, tag = "1")]
    pub tenant: String,
    #[prost(string, tag = "2")]
    pub kubernetes_version: String,
    #[prost(string, tag = "3")]
    pub taken_at: String,
    #[prost(message, repeated, tag = "4")]
    pub keys: Vec<KeyPair>,
    /// The issuers whose tokens the tenant accepted, joined by spaces.
    #[prost(string, tag = "5")]
    pub issuers: String,
    /// The label of the VolumeSnapshots that were taken with it, if it is a backup.
    #[prost(string, tag = "6")]
    pub backup: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct KeyPair {
    #[prost(string, tag = "1")]
    pub secret: String,
    #[prost(bytes = "vec", tag = "2")]
    pub certificate: Vec<u8>,
    #[prost(bytes = "vec", tag = "3")]
    pub key: Vec<u8>,
}

/// Also etcd's `PutRequest`.
#[derive(Clone, PartialEq, Message)]
pub struct Entry {
    #[prost(bytes = "vec", tag = "1")]
    pub key: Vec<u8>,
    #[prost(bytes = "vec", tag = "2")]
    pub value: Vec<u8>,
}

pub struct Writer<W: Write>(GzEncoder<W>);

impl<W: Write> Writer<W> {
    pub fn new(sink: W, header: &Header) -> io::Result<Self> {
        let mut writer = Self(GzEncoder::new(sink, Compression::fast()));
        writer.0.write_all(SIGNATURE)?;
        writer.add(header)?;
        Ok(writer)
    }

    pub fn add(&mut self, record: &impl Message) -> io::Result<()> {
        let length = u32::try_from(record.encoded_len()).ok().filter(|length| *length <= MAX_RECORD);
        self.0.write_all(&length.ok_or(io::ErrorKind::FileTooLarge)?.to_be_bytes())?;
        self.0.write_all(&record.encode_to_vec())
    }

    pub fn finish(mut self) -> io::Result<W> {
        self.add(&Entry::default())?;
        self.0.finish()
    }
}

pub struct Reader<R: Read>(BufReader<MultiGzDecoder<R>>);

impl<R: Read> Reader<R> {
    pub fn new(source: R) -> anyhow::Result<(Self, Header)> {
        let mut reader = Self(BufReader::new(MultiGzDecoder::new(source)));
        let mut signature = [0; SIGNATURE.len()];
        let is_snapshot = reader.0.read_exact(&mut signature).is_ok() && signature == *SIGNATURE;
        ensure!(is_snapshot, "it is damaged, or is no snapshot of this version of kubectl-vc");
        let header = reader.record()?;
        Ok((reader, header))
    }

    /// `None` only at the end of a file that was whole.
    pub fn entry(&mut self) -> anyhow::Result<Option<Entry>> {
        let entry: Entry = self.record()?;
        if !entry.key.is_empty() {
            return Ok(Some(entry));
        }
        ensure!(self.0.read(&mut [0]).context("it is damaged")? == 0, "it is damaged: data follows its end");
        Ok(None)
    }

    fn record<M: Message + Default>(&mut self) -> anyhow::Result<M> {
        let mut read = || {
            let mut length = [0; 4];
            self.0.read_exact(&mut length)?;
            let length = u32::from_be_bytes(length);
            ensure!(length <= MAX_RECORD, "a record is larger than {} MiB", MAX_RECORD >> 20);
            let mut bytes = vec![0; length as usize];
            self.0.read_exact(&mut bytes)?;
            Ok(M::decode(&*bytes)?)
        };
        read().context("it is damaged")
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    type Content = (Header, Vec<Entry>);

    fn contents() -> impl Strategy<Value = Content> {
        let entry = ("/.{0,20}", any::<Vec<u8>>()).prop_map(|(key, value)| Entry { key: key.into(), value });
        let header = ".{0,20}".prop_map(|tenant| Header { tenant, ..Header::default() });
        (header, prop::collection::vec(entry, 0..5))
    }

    fn write((header, entries): &Content) -> Vec<u8> {
        let mut writer = Writer::new(Vec::new(), header).unwrap();
        entries.iter().for_each(|entry| writer.add(entry).unwrap());
        writer.finish().unwrap()
    }

    fn read(file: &[u8]) -> Option<Content> {
        let (mut reader, header) = Reader::new(file).ok()?;
        Some((header, std::iter::from_fn(|| reader.entry().transpose()).collect::<Result<_, _>>().ok()?))
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_file_is_read_back_or_refused(content in contents(), at: prop::sample::Index, flip in 1..=255u8) {
            let mut file = write(&content);
            prop_assert_eq!(read(&file), Some(content.clone()));
            let at = at.index(file.len());
            prop_assert_eq!(read(&file[..at]), None);
            prop_assert_eq!(read(&[&file[..], &file[..]].concat()), None);
            file[at] ^= flip;
            // A change to gzip's own date, say, does no harm.
            prop_assert!(read(&file).is_none_or(|read| read == content));
        }
    }
}
