//! Streams a snapshot from etcd to wherever it goes.

use std::io::{self, Write};

use anyhow::{Context, ensure};
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::jiff::Timestamp;
use tokio::sync::mpsc;
use vc_tenancy::{READY, VirtualCluster, keys, reasons};

use crate::archive::{Entry, Header, KeyPair, Writer};
use crate::encryption::{Recipient, encrypt};
use crate::etcd::{Cursor, Etcd};
use crate::file;
use crate::identity::{has_uid, is_kube_system};

pub struct Source<'a> {
    pub vc: &'a VirtualCluster,
    pub etcd: Etcd,
    /// The Secrets that [`vc_tenancy::control_plane::SIGNING_KEYS`] names.
    pub signing_keys: Vec<Secret>,
    pub taken_at: Timestamp,
    /// Its name, if it is a scheduled one.
    pub backup: Option<String>,
}

/// A page of entries, or `None` once all is well. Without that, the file is never finished.
type Pages = mpsc::Receiver<Option<Vec<Entry>>>;

/// Gives the sink back, with the number of objects if what it has got is to be kept.
/// Without `recipients` it is not encrypted.
pub async fn save<W: Write + Send + 'static>(
    mut source: Source<'_>,
    recipients: &[Recipient],
    mut sink: W,
) -> anyhow::Result<(W, anyhow::Result<usize>)> {
    let (header, recipients, (sender, pages)) = (source.header()?, recipients.to_vec(), mpsc::channel(1));
    let writing = tokio::task::spawn_blocking(move || {
        let written = if recipients.is_empty() {
            pack(&header, pages, &mut sink).map(drop)
        } else {
            encrypt(&mut sink, &recipients).and_then(|sink| pack(&header, pages, sink)?.finish()).map(drop)
        };
        (sink, written)
    });
    let read = source.send(sender).await;
    let (sink, written) = writing.await?;
    Ok((sink, read.and_then(|objects| written.map(|()| objects).context("can't write it"))))
}

fn pack<W: Write>(header: &Header, mut pages: Pages, sink: W) -> io::Result<W> {
    let mut writer = Writer::new(sink, header)?;
    while let Some(entries) = pages.blocking_recv().ok_or(io::ErrorKind::UnexpectedEof)? {
        entries.iter().try_for_each(|entry| writer.add(entry))?;
    }
    writer.finish()
}

impl Source<'_> {
    fn header(&self) -> anyhow::Result<Header> {
        let pair = |secret: &Secret| {
            let (certificate, key) = (file(secret, "tls.crt")?.into(), file(secret, "tls.key")?.into());
            anyhow::Ok(KeyPair { secret: secret.metadata.name.clone().unwrap_or_default(), certificate, key })
        };
        let issuers = self.signing_keys.iter().find_map(|it| it.metadata.annotations.as_ref()?.get(keys::ISSUERS));
        Ok(Header {
            tenant: self.vc.reference(),
            kubernetes_version: self
                .vc
                .status
                .as_ref()
                .and_then(|it| it.kubernetes_version.clone())
                .unwrap_or_default(),
            taken_at: format!("{:.0}", self.taken_at),
            keys: self.signing_keys.iter().map(pair).collect::<Result<_, _>>()?,
            issuers: issuers.cloned().unwrap_or_default(),
            backup: self.backup.clone().unwrap_or_default(),
        })
    }

    /// Stops early if the writer has failed, which that one reports.
    async fn send(&mut self, pages: mpsc::Sender<Option<Vec<Entry>>>) -> anyhow::Result<usize> {
        let uid = self.vc.status.as_ref().and_then(|status| status.kube_system_uid.as_deref()).unwrap_or_default();
        // The status lags behind etcd, so it decides only what encryption hides.
        let seems_whole = self.vc.condition(READY).is_none_or(|ready| ready.reason != reasons::STATE_LOST);
        let (mut cursor, mut objects, mut is_whole) = (Cursor::default(), 0, false);
        while let Some(entries) = self.etcd.read(&mut cursor).await? {
            objects += entries.len();
            is_whole |= entries.iter().any(|it| is_kube_system(it) && has_uid(it, uid).unwrap_or(seems_whole));
            if pages.send(Some(entries)).await.is_err() {
                return Ok(objects);
            }
        }
        ensure!(is_whole, "the tenant's etcd has lost its data; restore an earlier snapshot");
        drop(pages.send(None).await);
        Ok(objects)
    }
}
