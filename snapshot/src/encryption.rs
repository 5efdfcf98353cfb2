//! Snapshots in the age format, which `age --decrypt` opens too.

#![expect(deprecated, reason = "most keys, and most versions of age-keygen, are of the classic kind")]

use std::io::{self, BufRead, Read, Write};
use std::str::FromStr;

use age::stream::StreamWriter;
use age::{Decryptor, Encryptor, IdentityFile, pq, x25519};
use anyhow::{Context, ensure};
use serde::Deserialize;

const SIGNATURE: &[u8] = b"age-encryption.org/";

/// A public key.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub enum Recipient {
    Classic(x25519::Recipient),
    PostQuantum(Box<pq::Recipient>),
}

impl FromStr for Recipient {
    type Err = &'static str;

    /// The error does not quote the text, which may be a private key.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let post_quantum = |_| text.parse().map(Box::new).map(Self::PostQuantum);
        text.parse().map(Self::Classic).or_else(post_quantum).map_err(|_| "it is no age public key, such as age1…")
    }
}

impl TryFrom<String> for Recipient {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.trim().parse()
    }
}

pub fn encrypt<W: Write>(sink: W, recipients: &[Recipient]) -> io::Result<StreamWriter<W>> {
    let keys = recipients.iter().map(|recipient| match recipient {
        Recipient::Classic(key) => key as &dyn age::Recipient,
        Recipient::PostQuantum(key) => &**key,
    });
    Encryptor::with_recipients(keys).map_err(io::Error::other)?.wrap_output(sink)
}

/// Private keys, as `age-keygen` writes them.
#[derive(Default)]
pub struct Identities(Vec<Box<dyn age::Identity + Send + Sync>>);

impl Identities {
    pub fn parse(text: &str) -> anyhow::Result<Self> {
        let identities =
            IdentityFile::from_buffer(text.trim_start_matches('\u{feff}').as_bytes())?.into_identities()?;
        ensure!(!identities.is_empty(), "it holds no private key");
        Ok(Self(identities))
    }

    /// A snapshot that is not encrypted is passed on as it is.
    pub fn open<'a>(&self, mut source: impl BufRead + 'a) -> anyhow::Result<Box<dyn Read + 'a>> {
        if !source.fill_buf()?.starts_with(SIGNATURE) {
            return Ok(Box::new(source));
        }
        ensure!(!self.0.is_empty(), "it is encrypted; give the private key's file with --identity");
        let keys = self.0.iter().map(|key| &**key as &dyn age::Identity);
        let decryptor = Decryptor::new_buffered(source).context("it is damaged")?;
        Ok(Box::new(decryptor.decrypt(keys).context("the --identity does not open it")?))
    }
}

#[cfg(test)]
mod tests {
    use age::secrecy::ExposeSecret;

    use super::*;

    fn read(identities: &Identities, file: &[u8]) -> Result<String, String> {
        let opened = identities.open(file).map_err(|error| error.to_string())?;
        io::read_to_string(opened).map_err(|error| error.to_string())
    }

    #[test]
    fn only_a_whole_file_opens_and_only_with_its_key() {
        let [ours, theirs] = [(); 2].map(|()| x25519::Identity::generate());
        let saved_on_windows = |key: &x25519::Identity| {
            Identities::parse(&format!("\u{feff}# created today\r\n{}\r\n", key.to_string().expose_secret())).unwrap()
        };
        let mut writer = encrypt(Vec::new(), &[ours.to_public().to_string().parse().unwrap()]).unwrap();
        writer.write_all(b"objects").unwrap();
        let file = writer.finish().unwrap();

        assert_eq!(read(&saved_on_windows(&ours), &file).unwrap(), "objects");
        assert!(read(&saved_on_windows(&ours), &file[..file.len() - 1]).is_err());
        assert!(read(&saved_on_windows(&theirs), &file).unwrap_err().contains("does not open it"));
        assert!(read(&Identities::default(), &file).unwrap_err().contains("give the private key"));
        assert_eq!(read(&Identities::default(), b"plain").unwrap(), "plain");
        assert!(ours.to_string().expose_secret().parse::<Recipient>().is_err());
    }
}
