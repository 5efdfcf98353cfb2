//! Calls to a guest daemon, with a bound on everything that it can make us hold.

use std::sync::{Arc, OnceLock};
use std::task::{Context as TaskContext, Poll};

use anyhow::{Context, anyhow, ensure};
use futures::future::BoxFuture;
use http::{Request, Response, Uri};
use hyper::body::Incoming;
use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use kata_routes_table::{Destination, Frontend, Installed, Route};
use prost::Message;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::sync::{CancellationToken, DropGuard};
use tonic::body::Body;
use vc_proto::guest_client::GuestClient;
use vc_proto::{
    Ack, Capability, Change, ClaimRequest, InspectRequest, MAX_MESSAGE_BYTES, ProbeReply, ProbeRequest, ScanRequest,
    change, holding,
};

use super::shim::Shim;
use super::tame;
use super::tls::{Certificate, Credentials};
use super::update_stream::UpdateStream;
use crate::routing::Update;

/// For headers, and for every reply but a route.
const MAX_SMALL_BYTES: u32 = 4096;
/// Flow control: what the peer may send before we have read it.
const WINDOW_BYTES: u32 = 64 * 1024;
/// What a message costs in memory whatever its size, in bytes of wire form that would cost as much.
const MESSAGE_OVERHEAD: usize = 32;
/// How much more than twice its proper table a guest may report.
const INSPECTION_SLACK: usize = 256 * 1024;

/// One HTTP/2 connection, which ends with its last clone. Unlike tonic's, it does not reconnect unnoticed.
#[derive(Clone)]
pub struct Channel {
    sender: http2::SendRequest<Body>,
    closed: CancellationToken,
    _close_on_drop: Arc<DropGuard>,
}

impl Channel {
    pub async fn open(stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) -> anyhow::Result<Self> {
        let (sender, connection) = http2::Builder::new(TokioExecutor::new())
            .max_header_list_size(MAX_SMALL_BYTES)
            .initial_connection_window_size(WINDOW_BYTES)
            .initial_stream_window_size(WINDOW_BYTES)
            .max_send_buf_size(WINDOW_BYTES as usize)
            .handshake(TokioIo::new(stream))
            .await?;
        let closed = CancellationToken::new();
        let token = closed.clone();
        tokio::spawn(async move {
            token.run_until_cancelled(connection).await;
            token.cancel();
        });
        Ok(Self { sender, _close_on_drop: Arc::new(closed.clone().drop_guard()), closed })
    }
}

impl tower::Service<Request<Body>> for Channel {
    type Response = Response<Incoming>;
    type Error = hyper::Error;
    type Future = BoxFuture<'static, hyper::Result<Response<Incoming>>>;

    fn poll_ready(&mut self, context: &mut TaskContext<'_>) -> Poll<hyper::Result<()>> {
        self.sender.poll_ready(context)
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        Box::pin(self.sender.send_request(request))
    }
}

pub fn origin() -> Uri {
    Uri::from_static("http://localhost")
}

pub fn explain(status: tonic::Status) -> anyhow::Error {
    let cause = std::iter::successors(std::error::Error::source(&status), |error| error.source()).last();
    anyhow!("{}", tame(&cause.map_or_else(|| status.message().to_owned(), ToString::to_string)))
}

#[derive(Clone)]
pub struct GuestDaemon {
    channel: Channel,
    /// The bits that both sides have.
    capabilities: u32,
    deltas: Option<Arc<UpdateStream>>,
}

impl GuestDaemon {
    /// The shim vouches for the address. The first certificate seen there is pinned, and the guest is tied to the sandbox.
    pub async fn connect(
        shim: &Shim,
        credentials: &Credentials,
        sandbox: &str,
        pin: &OnceLock<Certificate>,
    ) -> anyhow::Result<Self> {
        let (stream, certificate) = credentials.connect(shim.dial().await?, b"h2").await?;
        ensure!(pin.get().is_none_or(|pinned| *pinned == certificate), "the guest's identity has changed");
        let channel = Channel::open(stream).await.context("the guest hung up (does it trust this node's CA?)")?;
        let daemon = Self { channel, capabilities: 0, deltas: None };
        let claim = ClaimRequest { sandbox_id: sandbox.to_owned(), capabilities: Capability::all_bits() };
        let reply = daemon.client().claim(claim).await.map_err(|status| match status.code() {
            tonic::Code::FailedPrecondition => explain(status),
            _ => explain(status).context("the guest did not accept this node (does it trust the node's CA?)"),
        })?;
        pin.get_or_init(|| certificate);
        let capabilities = reply.into_inner().capabilities;
        let deltas =
            Capability::UpdateStream.is_in(capabilities).then(|| Arc::new(UpdateStream::open(daemon.client())));
        Ok(Self { capabilities, deltas, ..daemon })
    }

    pub fn can(&self, capability: Capability) -> bool {
        capability.is_in(self.capabilities)
    }

    pub async fn closed(&self) {
        self.channel.closed.cancelled().await;
    }

    /// Routes are encoded as the guest reads them, so a slow one holds no copy of its table.
    pub async fn apply(&self, update: Update) -> anyhow::Result<Ack> {
        match &self.deltas {
            // A snapshot would leave the stream's buffers large for good.
            Some(deltas) if update.commit.base.is_some() => deltas.apply(update).await,
            _ => {
                Ok(self.client().apply(futures::stream::iter(Changes::of(update))).await.map_err(explain)?.into_inner())
            }
        }
    }

    pub async fn scan(&self) -> anyhow::Result<Ack> {
        Ok(self.client().scan(ScanRequest {}).await.map_err(explain)?.into_inner())
    }

    pub async fn inspect(&self, wanted: &kata_routes_table::Table) -> anyhow::Result<Installed> {
        let size = |route: &Arc<Route>| vc_proto::Route::from(route.as_ref()).encoded_len() + MESSAGE_OVERHEAD;
        let mut budget = 2 * wanted.routes().map(size).sum::<usize>() + INSPECTION_SLACK;
        let mut client = self.client().max_decoding_message_size(MAX_MESSAGE_BYTES);
        let mut holdings = client.inspect(InspectRequest {}).await.map_err(explain)?.into_inner();
        let mut installed = Installed::default();
        while let Some(holding) = holdings.message().await.map_err(explain)? {
            let rest = budget.checked_sub(holding.encoded_len() + MESSAGE_OVERHEAD);
            budget = rest.context("the guest reports far more rules than it was given")?;
            match holding.kind {
                Some(holding::Kind::Route(route)) => installed.table.insert(route.try_into()?),
                Some(holding::Kind::Fault(fault)) => installed.faults.push(tame(&fault)),
                None => {}
            }
        }
        Ok(installed)
    }

    pub async fn probe(&self, target: Frontend) -> anyhow::Result<ProbeReply> {
        let request = ProbeRequest { destination: Some(Destination::Port(target).into()) };
        Ok(self.client().probe(request).await.map_err(explain)?.into_inner())
    }

    fn client(&self) -> GuestClient<Channel> {
        GuestClient::with_origin(self.channel.clone(), origin()).max_decoding_message_size(MAX_SMALL_BYTES as usize)
    }
}

/// An update's messages, and whether its commit has gone out.
pub struct Changes(Update, bool);

impl Changes {
    pub fn of(update: Update) -> Self {
        Self(update, false)
    }
}

impl Iterator for Changes {
    type Item = Change;

    fn next(&mut self) -> Option<Change> {
        let Self(update, committed) = self;
        let kind = (update.put.pop().map(|route| change::Kind::Put(route.as_ref().into())))
            .or_else(|| update.remove.pop().map(|destination| change::Kind::Remove(destination.into())))
            .or_else(|| (!std::mem::replace(committed, true)).then_some(change::Kind::Commit(update.commit)));
        kind.map(|kind| Change { kind: Some(kind) })
    }
}
