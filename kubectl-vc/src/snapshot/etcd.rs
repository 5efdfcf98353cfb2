//! The calls of etcd's gRPC API that snapshots need, through a port-forward.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use http::uri::PathAndQuery;
use hyper_util::rt::TokioIo;
use k8s_openapi::api::core::v1::{Pod, Secret};
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use prost::Message;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};
use tokio_rustls::TlsConnector;
use tonic::client::Grpc;
use tonic::transport::{Channel, Endpoint};
use tonic_prost::ProstCodec;
use vc_tenancy::control_plane::{ETCD_CLIENT, ETCD_PORT};

use super::archive::Entry;
use crate::api::{Explain, is_ready, secret_file};
use crate::super_cluster::SuperCluster;
use crate::tunnel;

/// The apiserver's client certificate, in our templates and in the Go original's.
const CLIENT_SECRETS: [&str; 2] = [ETCD_CLIENT, "apiserver-ca"];
/// Every key that starts with a slash, as all of the apiserver's objects do.
const ALL_KEYS: (&[u8], &[u8]) = (b"/", b"0");
const PAGE_KEYS: i64 = 200;
/// A page of values of the largest size.
const MAX_RESPONSE: usize = 512 << 20;
/// etcd takes 128 operations and 1.5 MiB in a transaction.
const BATCH_ENTRIES: usize = 128;
const BATCH_BYTES: usize = 1 << 20;
const DEACTIVATE: i32 = 2;
const NO_SPACE: i32 = 1;
const CALL_DEADLINE: Duration = Duration::from_secs(120);

/// Without `limit` and `revision` it is a `DeleteRangeRequest` too.
#[derive(Clone, PartialEq, Message)]
struct RangeRequest {
    #[prost(bytes = "vec", tag = "1")]
    key: Vec<u8>,
    #[prost(bytes = "vec", tag = "2")]
    range_end: Vec<u8>,
    #[prost(int64, tag = "3")]
    limit: i64,
    #[prost(int64, tag = "4")]
    revision: i64,
}

#[derive(Clone, PartialEq, Message)]
struct RangeResponse {
    #[prost(message, required, tag = "1")]
    header: ResponseHeader,
    #[prost(message, repeated, tag = "2")]
    kvs: Vec<KeyValue>,
    #[prost(bool, tag = "3")]
    more: bool,
}

#[derive(Clone, PartialEq, Message)]
struct ResponseHeader {
    #[prost(int64, tag = "3")]
    revision: i64,
}

#[derive(Clone, PartialEq, Message)]
struct KeyValue {
    #[prost(bytes = "vec", tag = "1")]
    key: Vec<u8>,
    #[prost(bytes = "vec", tag = "5")]
    value: Vec<u8>,
    #[prost(int64, tag = "6")]
    lease: i64,
}

#[derive(Clone, PartialEq, Message)]
struct TxnRequest {
    #[prost(message, repeated, tag = "2")]
    success: Vec<RequestOp>,
}

#[derive(Clone, PartialEq, Message)]
struct RequestOp {
    #[prost(message, required, tag = "2")]
    put: Entry,
}

#[derive(Clone, PartialEq, Message)]
struct DeleteRangeResponse {
    #[prost(message, required, tag = "1")]
    header: ResponseHeader,
    #[prost(int64, tag = "2")]
    deleted: i64,
}

#[derive(Clone, PartialEq, Message)]
struct CompactionRequest {
    #[prost(int64, tag = "1")]
    revision: i64,
    #[prost(bool, tag = "2")]
    physical: bool,
}

/// The default one lists the alarms.
#[derive(Clone, PartialEq, Message)]
struct AlarmRequest {
    #[prost(int32, tag = "1")]
    action: i32,
    #[prost(uint64, tag = "2")]
    member: u64,
    #[prost(int32, tag = "3")]
    alarm: i32,
}

#[derive(Clone, PartialEq, Message)]
struct AlarmResponse {
    #[prost(message, repeated, tag = "2")]
    alarms: Vec<Alarm>,
}

#[derive(Clone, PartialEq, Message)]
struct Alarm {
    #[prost(uint64, tag = "1")]
    member: u64,
    #[prost(int32, tag = "2")]
    alarm: i32,
}

pub struct Etcd(Grpc<Channel>);

impl Etcd {
    pub async fn connect(cluster: &SuperCluster, root: &str) -> anyhow::Result<Self> {
        let pods = Api::<Pod>::namespaced(cluster.client.clone(), root).list(&ListParams::default()).await;
        let mut pods = pods.explain("can't list the tenant's control plane")?.into_iter();
        let pod = pods.find(|pod| pod.name_any().starts_with("etcd-") && is_ready(pod));
        let pod = pod.context("no member of the tenant's etcd is ready")?.name_any();

        let stream = tunnel::forward(&cluster.streaming_client, root, &pod, ETCD_PORT).await?;
        let tls = TlsConnector::from(Arc::new(tls_config(&client_secret(cluster, root).await?)?));
        let handshake = tokio::time::timeout(CALL_DEADLINE, tls.connect("127.0.0.1".try_into()?, stream)).await;
        let mut stream = Some(handshake?.context("can't connect to the tenant's etcd")?);
        let once = tower::service_fn(move |_| {
            std::future::ready(stream.take().map(TokioIo::new).context("the connection to etcd was lost"))
        });
        let channel = Endpoint::from_static("http://etcd").timeout(CALL_DEADLINE).connect_with_connector(once).await?;
        Ok(Self(Grpc::new(channel).max_decoding_message_size(MAX_RESPONSE)))
    }

    /// Every entry as of one moment, but for those that expire: events, and the addresses of running apiservers.
    pub async fn read_all(&mut self, mut take: impl FnMut(Entry) -> anyhow::Result<()>) -> anyhow::Result<()> {
        let mut request = RangeRequest { limit: PAGE_KEYS, ..all_keys() };
        loop {
            let page: RangeResponse = self.call("/etcdserverpb.KV/Range", request.clone()).await?;
            if request.revision == 0 {
                request.revision = page.header.revision;
            }
            let next = page.kvs.last().filter(|_| page.more).map(|last| [&last.key[..], &[0]].concat());
            for KeyValue { key, value, .. } in page.kvs.into_iter().filter(|it| it.lease == 0) {
                take(Entry { key, value })?;
            }
            let Some(next) = next else { return Ok(()) };
            request.key = next;
        }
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
            let history = CompactionRequest { revision: gone.header.revision, physical: true };
            let () = self.call("/etcdserverpb.KV/Compact", history).await?;
        }
        let () = self.call("/etcdserverpb.Maintenance/Defragment", ()).await?;
        let raised: AlarmResponse = self.call("/etcdserverpb.Maintenance/Alarm", AlarmRequest::default()).await?;
        for Alarm { member, alarm } in raised.alarms.into_iter().filter(|it| it.alarm == NO_SPACE) {
            let () = self
                .call("/etcdserverpb.Maintenance/Alarm", AlarmRequest { action: DEACTIVATE, member, alarm })
                .await?;
        }
        Ok(())
    }

    async fn commit(&mut self, batch: TxnRequest) -> anyhow::Result<()> {
        self.call("/etcdserverpb.KV/Txn", batch).await
    }

    async fn call<Q, A>(&mut self, method: &'static str, request: Q) -> anyhow::Result<A>
    where
        Q: Message + 'static,
        A: Message + Default + 'static,
    {
        self.0.ready().await?;
        let answer =
            self.0.unary(tonic::Request::new(request), PathAndQuery::from_static(method), ProstCodec::default());
        Ok(answer.await.map_err(|status| anyhow!("the tenant's etcd fails: {}", status.message()))?.into_inner())
    }
}

fn all_keys() -> RangeRequest {
    RangeRequest { key: ALL_KEYS.0.into(), range_end: ALL_KEYS.1.into(), ..RangeRequest::default() }
}

async fn client_secret(cluster: &SuperCluster, root: &str) -> anyhow::Result<Secret> {
    let secrets = Api::<Secret>::namespaced(cluster.client.clone(), root);
    for name in CLIENT_SECRETS {
        if let Some(secret) = secrets.get_opt(name).await.explain("can't read the client certificate for etcd")? {
            return Ok(secret);
        }
    }
    Err(anyhow!("the tenant's ClusterVersion mounts none of the Secrets {CLIENT_SECRETS:?}"))
}

fn tls_config(secret: &Secret) -> anyhow::Result<ClientConfig> {
    let certificate = |file| anyhow::Ok(CertificateDer::from_pem_slice(secret_file(secret, file)?)?);
    let mut roots = RootCertStore::empty();
    roots.add(certificate("ca.crt")?)?;
    let key = PrivateKeyDer::from_pem_slice(secret_file(secret, "tls.key")?)?;
    #[expect(deprecated, reason = "ring is the project's one provider")]
    let builder = ClientConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()));
    let builder = builder.with_safe_default_protocol_versions()?.with_root_certificates(roots);
    let mut config = builder.with_client_auth_cert(vec![certificate("tls.crt")?], key)?;
    config.alpn_protocols = vec![b"h2".into()];
    Ok(config)
}
