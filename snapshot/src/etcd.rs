//! The calls of etcd's gRPC API that snapshots and upkeep need.

mod messages;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use http::uri::PathAndQuery;
use hyper_util::rt::TokioIo;
use k8s_openapi::api::core::v1::Secret;
use prost::Message;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsConnector;
use tonic::client::Grpc;
use tonic::transport::{Channel, Endpoint};
use tonic_prost::ProstCodec;

use self::messages::{
    Alarm, AlarmRequest, AlarmResponse, CompactionRequest, DeleteRangeResponse, KeyValue, MemberAddRequest,
    MemberListResponse, RangeRequest, RangeResponse, RequestOp, TxnRequest,
};
pub use self::messages::{Member, Status};
use crate::archive::Entry;
use crate::file;

/// Every key that starts with a slash, as all of the apiserver's objects do.
const ALL_KEYS: (&[u8], &[u8]) = (b"/", b"0");
/// With room for an etcd whose limit of 1.5 MiB has been raised.
const MAX_VALUE: usize = 4 << 20;
/// etcd takes 128 operations and 1.5 MiB in a transaction.
const BATCH_ENTRIES: usize = 128;
const BATCH_BYTES: usize = 1 << 20;
const DEACTIVATE: i32 = 2;
const NO_SPACE: i32 = 1;
const CALL_DEADLINE: Duration = Duration::from_secs(120);

/// A connection to one member.
pub struct Etcd {
    grpc: Grpc<Channel>,
    page_keys: u8,
}

/// Where a reading of all entries, as of one moment, has got to.
pub struct Cursor(Option<RangeRequest>);

impl Default for Cursor {
    fn default() -> Self {
        Self(Some(all_keys()))
    }
}

impl Etcd {
    /// `client` has the certificate to show. More `page_keys` take fewer round trips, and more memory.
    pub async fn over<S>(stream: S, client: &Secret, page_keys: u8) -> anyhow::Result<Self>
    where
        S: AsyncRead + AsyncWrite + Send + Unpin + 'static,
    {
        let tls = TlsConnector::from(Arc::new(tls_config(client)?));
        let handshake = tokio::time::timeout(CALL_DEADLINE, tls.connect("127.0.0.1".try_into()?, stream)).await;
        let mut stream = Some(handshake?.context("can't connect to the tenant's etcd")?);
        let once = tower::service_fn(move |_| {
            std::future::ready(stream.take().map(TokioIo::new).context("the connection to etcd was lost"))
        });
        let channel = Endpoint::from_static("http://etcd").timeout(CALL_DEADLINE).connect_with_connector(once).await?;
        Ok(Self { grpc: Grpc::new(channel).max_decoding_message_size(usize::from(page_keys) * MAX_VALUE), page_keys })
    }

    /// The next entries, but for those that expire: events, and the addresses of running apiservers.
    pub async fn read(&mut self, cursor: &mut Cursor) -> anyhow::Result<Option<Vec<Entry>>> {
        let Some(request) = cursor.0.take() else { return Ok(None) };
        let request = RangeRequest { limit: self.page_keys.into(), ..request };
        let page: RangeResponse = self.call("/etcdserverpb.KV/Range", request.clone()).await?;
        let revision = if request.revision == 0 { page.header.revision } else { request.revision };
        let next = page.kvs.last().filter(|_| page.more).map(|last| [&last.key[..], &[0]].concat());
        cursor.0 = next.map(|key| RangeRequest { key, revision, ..request });
        let lasting = page.kvs.into_iter().filter(|it| it.lease == 0);
        Ok(Some(lasting.map(|KeyValue { key, value, .. }| Entry { key, value }).collect()))
    }

    pub async fn replace_all(&mut self, entries: impl Iterator<Item = anyhow::Result<Entry>>) -> anyhow::Result<()> {
        self.empty().await?;
        let mut batch = TxnRequest::default();
        for entry in entries {
            let put = entry?;
            if batch.success.len() == BATCH_ENTRIES || batch.encoded_len() + put.encoded_len() > BATCH_BYTES {
                self.commit(std::mem::take(&mut batch)).await?;
            }
            batch.success.push(RequestOp { put });
        }
        self.commit(batch).await
    }

    /// Also frees the space, since a database that is full, or would be with both states, takes no writes.
    async fn empty(&mut self) -> anyhow::Result<()> {
        let gone: DeleteRangeResponse = self.call("/etcdserverpb.KV/DeleteRange", all_keys()).await?;
        if gone.deleted > 0 {
            self.compact(gone.header.revision).await?;
        }
        self.defragment().await?;
        self.lift_space_alarms().await
    }

    async fn commit(&mut self, batch: TxnRequest) -> anyhow::Result<()> {
        self.call("/etcdserverpb.KV/Txn", batch).await
    }

    pub async fn status(&mut self) -> anyhow::Result<Status> {
        self.call("/etcdserverpb.Maintenance/Status", ()).await
    }

    /// Drops the history before this revision, on all members.
    pub async fn compact(&mut self, revision: i64) -> anyhow::Result<()> {
        match self.call("/etcdserverpb.KV/Compact", CompactionRequest { revision, physical: true }).await {
            Err(error) if error.to_string().contains("has been compacted") => Ok(()),
            outcome => outcome,
        }
    }

    /// What a compaction has freed shows in the status only after two commits, which a full etcd never makes by itself.
    /// Asking for the hash of its content forces one.
    pub async fn release_freed_pages(&mut self) -> anyhow::Result<()> {
        let () = self.call("/etcdserverpb.Maintenance/Hash", ()).await?;
        self.call("/etcdserverpb.Maintenance/Hash", ()).await
    }

    /// Shrinks this member's file. It answers nobody meanwhile.
    pub async fn defragment(&mut self) -> anyhow::Result<()> {
        self.call("/etcdserverpb.Maintenance/Defragment", ()).await
    }

    pub async fn lift_space_alarms(&mut self) -> anyhow::Result<()> {
        let raised: AlarmResponse = self.call("/etcdserverpb.Maintenance/Alarm", AlarmRequest::default()).await?;
        for Alarm { member, alarm } in raised.alarms.into_iter().filter(|it| it.alarm == NO_SPACE) {
            let request = AlarmRequest { action: DEACTIVATE, member, alarm };
            let () = self.call("/etcdserverpb.Maintenance/Alarm", request).await?;
        }
        Ok(())
    }

    pub async fn members(&mut self) -> anyhow::Result<Vec<Member>> {
        Ok(self.call::<_, MemberListResponse>("/etcdserverpb.Cluster/MemberList", ()).await?.members)
    }

    pub async fn remove_member(&mut self, id: u64) -> anyhow::Result<()> {
        self.call("/etcdserverpb.Cluster/MemberRemove", Member { id, ..Member::default() }).await
    }

    pub async fn add_member(&mut self, peer_url: &str) -> anyhow::Result<()> {
        self.call("/etcdserverpb.Cluster/MemberAdd", MemberAddRequest { peer_urls: vec![peer_url.into()] }).await
    }

    async fn call<Q, A>(&mut self, method: &'static str, request: Q) -> anyhow::Result<A>
    where
        Q: Message + 'static,
        A: Message + Default + 'static,
    {
        self.grpc.ready().await?;
        let answer =
            self.grpc.unary(tonic::Request::new(request), PathAndQuery::from_static(method), ProstCodec::default());
        Ok(answer.await.map_err(|status| anyhow!("the tenant's etcd fails: {}", status.message()))?.into_inner())
    }
}

fn all_keys() -> RangeRequest {
    RangeRequest { key: ALL_KEYS.0.into(), range_end: ALL_KEYS.1.into(), ..RangeRequest::default() }
}

fn tls_config(secret: &Secret) -> anyhow::Result<ClientConfig> {
    let certificate = |name| anyhow::Ok(CertificateDer::from_pem_slice(file(secret, name)?)?);
    let mut roots = RootCertStore::empty();
    roots.add(certificate("ca.crt")?)?;
    let key = PrivateKeyDer::from_pem_slice(file(secret, "tls.key")?)?;
    #[expect(deprecated, reason = "ring is the project's one provider")]
    let builder = ClientConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()));
    let builder = builder.with_safe_default_protocol_versions()?.with_root_certificates(roots);
    let mut config = builder.with_client_auth_cert(vec![certificate("tls.crt")?], key)?;
    config.alpn_protocols = vec![b"h2".into()];
    Ok(config)
}
