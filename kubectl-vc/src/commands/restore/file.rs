//! A snapshot that is read twice: to check it, and to load it.

use std::fs::{self, File};
use std::io::{BufReader, Read, Seek};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use vc_snapshot::archive::{Header, Reader};
use vc_snapshot::encryption::Identities;
use vc_snapshot::identity::is_kube_system;
use vc_tenancy::control_plane::SIGNING_KEYS;

use crate::storage::{self, Place};
use crate::super_cluster::{Installation, SuperCluster};

pub struct SnapshotFile {
    /// As it is stored, so one from S3 is not decrypted on this machine's disk.
    file: File,
    identities: Identities,
}

impl SnapshotFile {
    pub async fn open(
        cluster: &SuperCluster,
        installation: &Installation,
        path: PathBuf,
        identity: Option<&Path>,
    ) -> anyhow::Result<Self> {
        let read = |path: &Path| {
            let parsed = fs::read_to_string(path).map_err(Into::into).and_then(|text| Identities::parse(&text));
            parsed.with_context(|| format!("can't use the identity {}", path.display()))
        };
        let identities = identity.map(read).transpose()?.unwrap_or_default();
        let file = match Place::new(path)? {
            Place::File(path) => File::open(path)?,
            Place::S3(location) => {
                let copy = tempfile::tempfile().context("can't keep a copy")?;
                storage::open(cluster, installation, &location).await?.download(&location, &copy).await?;
                copy
            }
        };
        Ok(Self { file, identities })
    }

    pub fn read(&self) -> anyhow::Result<(Reader<impl Read>, Header)> {
        (&self.file).rewind().context("it has to be a regular file, since it is checked before it is loaded")?;
        Reader::new(self.identities.open(BufReader::new(&self.file))?)
    }

    /// Reads all of it.
    pub fn verify(&self) -> anyhow::Result<Header> {
        let (mut reader, header) = self.read()?;
        let mut has_kube_system = false;
        while let Some(entry) = reader.entry()? {
            has_kube_system |= is_kube_system(&entry);
        }
        ensure!(has_kube_system, "it holds no Kubernetes cluster");
        ensure!(header.keys.iter().map(|pair| &pair.secret).eq(SIGNING_KEYS), "it does not hold the tenant's keys");
        Ok(header)
    }
}
