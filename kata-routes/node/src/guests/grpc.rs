//! Calls to a guest daemon, with a bound on everything that it can make us hold.

use std::sync::{Arc, OnceLock};

use anyhow::{Context, ensure};
use kata_routes_table::{Destination, Frontend, Installed, Route};
use prost::Message;
use vc_proto::guest_client::GuestClient;
use vc_proto::{
    Ack, Capability, ClaimRequest, InspectRequest, MAX_MESSAGE_BYTES, ProbeReply, ProbeRequest, ScanRequest, holding,
};

use super::channel::{Channel, MAX_SMALL_BYTES, explain, origin};
use super::shim::Shim;
use super::tame;
use super::tls::{Certificate, Credentials};
use super::update_stream::{Changes, UpdateStream};
use crate::routing::Update;

/// What a message costs in memory whatever its size, in bytes of wire form that would cost as much.
const MESSAGE_OVERHEAD: usize = 32;
/// How much more than twice its proper table a guest may report.
const INSPECTION_SLACK: usize = 256 * 1024;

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
