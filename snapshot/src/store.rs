//! Snapshots in S3-compatible storage.

use std::fmt;
use std::io::Write;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use futures::TryStreamExt;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::buffered::BufWriter;
use object_store::path::Path;
use object_store::{Certificate, ClientOptions, ObjectStore, ObjectStoreExt, RetryConfig};
use serde::Deserialize;
use tokio::io::AsyncWriteExt;
use tokio_util::io::SyncIoBridge;

use crate::encryption::Recipient;
use crate::{Source, save};

pub const SCHEME: &str = "s3://";
/// Two are in memory at a time. S3 takes 10,000 of at least 5 MiB.
const PART_BYTES: usize = 5 << 20;
const SILENCE: Duration = Duration::from_secs(60);
const MAX_LISTED: usize = 100_000;

/// `s3://BUCKET/PATH`
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Location {
    bucket: String,
    path: Path,
}

impl FromStr for Location {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parse = || {
            let rest = text.strip_prefix(SCHEME)?;
            let (bucket, path) = rest.split_once('/').unwrap_or((rest, ""));
            let is_name = |byte: u8| byte.is_ascii_alphanumeric() || b".-_".contains(&byte);
            let is_bucket = bucket.starts_with(char::is_alphanumeric) && bucket.bytes().all(is_name);
            Some(Self { bucket: is_bucket.then(|| bucket.into())?, path: Path::parse(path).ok()? })
        };
        parse().ok_or_else(|| format!("{text:?} is no URL such as s3://BUCKET/PATH"))
    }
}

impl TryFrom<String> for Location {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{SCHEME}{}/{}", self.bucket, self.path)
    }
}

impl Location {
    pub fn child(&self, name: &str) -> Self {
        Self { bucket: self.bucket.clone(), path: self.path.clone().join(name) }
    }

    /// Empty for a whole bucket.
    pub fn file_name(&self) -> &str {
        self.path.filename().unwrap_or_default()
    }
}

pub struct Listed {
    pub location: Location,
    pub bytes: u64,
    /// In Unix time.
    pub written_at: i64,
}

/// The way into one bucket.
pub struct Store(Arc<dyn ObjectStore>);

impl Store {
    /// `variables` are those of Amazon's tools. Of two with one name the later counts.
    /// `authority` is trusted besides the system's CAs, and may be empty.
    pub fn new(
        at: &Location,
        variables: impl IntoIterator<Item = (String, String)>,
        authority: &str,
    ) -> anyhow::Result<Self> {
        // It fails only if it has been done.
        #[expect(deprecated, reason = "ring is the project's one provider")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let retry = RetryConfig { max_retries: 3, retry_timeout: SILENCE, ..RetryConfig::default() };
        let mut builder = AmazonS3Builder::new().with_retry(retry);
        for (name, value) in variables.into_iter().filter(|(name, _)| name.starts_with("AWS_")) {
            if let Ok(key) = name.to_lowercase().parse() {
                builder = builder.with_config(key, value.trim());
            }
        }
        // The crate would go on to ask a metadata service for the node's own role.
        let has = |key| builder.get_config_value(&key).is_some();
        let has_role = has(AmazonS3ConfigKey::WebIdentityTokenFile) && has(AmazonS3ConfigKey::RoleArn);
        let has_pod_identity = has(AmazonS3ConfigKey::ContainerCredentialsFullUri)
            && has(AmazonS3ConfigKey::ContainerAuthorizationTokenFile);
        ensure!(
            has(AmazonS3ConfigKey::AccessKeyId) || has_role || has_pod_identity,
            "there are no credentials for {at}: AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY are not set"
        );
        // What goes to an endpoint without TLS is encrypted all the same. It must not fail for want of a system's CAs.
        let endpoint = [AmazonS3ConfigKey::S3Endpoint, AmazonS3ConfigKey::Endpoint]
            .iter()
            .find_map(|key| builder.get_config_value(key));
        let is_plain = endpoint.is_some_and(|url| url.starts_with("http://"));
        let client = ClientOptions::new().with_allow_http(is_plain).with_no_system_certificates(is_plain);
        let certificates =
            Certificate::from_pem_bundle(authority.as_bytes()).context("the storage's CA can't be read")?;
        let client = certificates.into_iter().fold(client, ClientOptions::with_root_certificate);
        let builder = builder.with_client_options(client.with_timeout_disabled().with_read_timeout(SILENCE));
        Ok(Self(Arc::new(builder.with_bucket_name(&at.bucket).build()?)))
    }

    /// Nothing shows at `to` unless all has been written. Returns the number of objects.
    pub async fn upload(&self, source: Source<'_>, recipients: &[Recipient], to: &Location) -> anyhow::Result<usize> {
        ensure!(!recipients.is_empty(), "a snapshot goes to S3 only encrypted, and there is no recipient");
        let upload = BufWriter::with_capacity(self.0.clone(), to.path.clone(), PART_BYTES).with_max_concurrency(1);
        let (upload, outcome) = save(source, recipients, SyncIoBridge::new(upload)).await?;
        let mut upload = upload.into_inner();
        match outcome {
            Ok(objects) => upload.shutdown().await.map(|()| objects).map_err(|error| anyhow!("{error}")),
            Err(error) => {
                // Parts that stay are in no listing.
                let _ = upload.abort().await;
                Err(error)
            }
        }
    }

    pub async fn download(&self, from: &Location, mut sink: impl Write) -> anyhow::Result<()> {
        let mut chunks = self.0.get(&from.path).await.map_err(plainly)?.into_stream();
        while let Some(chunk) = chunks.try_next().await.map_err(plainly)? {
            sink.write_all(&chunk).context("can't keep a copy")?;
        }
        Ok(())
    }

    /// The files right in this folder, by name.
    pub async fn list(&self, folder: &Location) -> anyhow::Result<Vec<Listed>> {
        let (mut objects, mut files) = (self.0.list(Some(&folder.path)), Vec::new());
        while let Some(object) = objects.try_next().await.map_err(plainly)? {
            ensure!(files.len() < MAX_LISTED, "{folder} has more than {MAX_LISTED} files");
            let location = Location { bucket: folder.bucket.clone(), path: object.location };
            if location.path.parts().count() == folder.path.parts().count() + 1 {
                files.push(Listed { location, bytes: object.size, written_at: object.last_modified.timestamp() });
            }
        }
        files.sort_by(|a, b| a.location.path.cmp(&b.location.path));
        Ok(files)
    }

    pub async fn delete(&self, file: &Location) -> anyhow::Result<()> {
        self.0.delete(&file.path).await.map_err(plainly)
    }
}

/// Its errors quote their causes, which a chain would repeat.
fn plainly(error: object_store::Error) -> anyhow::Error {
    match error {
        object_store::Error::NotFound { .. } => anyhow!("it does not exist"),
        other => anyhow!("{other}"),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn only_plain_urls_are_locations() {
        assert_eq!("s3://b/p/".parse::<Location>().unwrap().child("a").to_string(), "s3://b/p/a");
        assert_eq!("s3://b".parse::<Location>().unwrap().child("a").to_string(), "s3://b/a");
        for text in ["b/p", "s3://", "s3:///p", "s3://../p", "s3://b?x/p", "s3://b/../p", "s3://b/p//q"] {
            assert!(text.parse::<Location>().is_err(), "{text}");
        }
    }

    #[test]
    fn without_credentials_nobody_is_asked() {
        let refusal = Store::new(&"s3://b".parse().unwrap(), [], "").err().unwrap();
        assert!(refusal.to_string().contains("no credentials"), "{refusal}");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn no_name_leads_out_of_its_folder(name in r"[a./%\\é]{1,6}") {
            let child = "s3://b/p".parse::<Location>().unwrap().child(&name);
            prop_assert_eq!(child.path.parts().count(), 2);
            prop_assert_eq!(child.to_string().parse(), Ok(child));
        }
    }
}
