//! One client's connection, from its hello until it is relayed.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_util::task::TaskTracker;
use vc_daemon::door::{self, Stranger};

use crate::dial::dial;
use crate::gateway::Gateway;
use crate::limits::Place;
use crate::proxy_header;
use crate::refusal::Refusal;
use crate::relay::relay;
use crate::route::{Caller, Verdict, is_within};
use crate::tenant::{Tenant, Use};

/// A Service refuses connections until a node has learnt of its pod, and drops them until it has learnt of the Service.
const DIAL_PAUSE: Duration = Duration::from_millis(50);
const DIAL_TIMEOUT: Duration = Duration::from_secs(2);

struct Greeting {
    caller: Caller,
    server_name: String,
    /// All that the client has sent so far, less a PROXY header.
    bytes: Vec<u8>,
    source_place: Place,
}

/// A connection that has reached its apiserver, with all that it holds.
struct Link {
    client: TcpStream,
    upstream: TcpStream,
    tenant: Arc<Tenant>,
    caller: Caller,
    _holds: (Place, Place, OwnedSemaphorePermit, Option<Use>),
}

pub async fn serve(gateway: Arc<Gateway>, client: TcpStream, stranger: Stranger, connections: TaskTracker) {
    let peer = stranger.address;
    match open(&gateway, client, stranger).await {
        // In a task of its own, since this one's state is several times as large, and a watch lasts for hours.
        Ok(link) => drop(connections.spawn(async move { link.carry(&gateway).await })),
        Err(refusal) => {
            gateway.refusals.get_or_create(&[("reason", refusal.label())]).inc();
            tracing::debug!(%peer, reason = refusal.label(), "refused a connection");
        }
    }
}

async fn open(gateway: &Gateway, mut client: TcpStream, stranger: Stranger) -> Result<Link, Refusal> {
    let start = Instant::now();
    let greeting = timeout_at(start + gateway.options.hello_timeout, greet(gateway, &mut client, &stranger));
    let greeting =
        stranger.evicted.run_until_cancelled(greeting).await.and_then(Result::ok).ok_or(Refusal::NoHello)??;
    drop(stranger);

    let tenant = gateway.directory.find(&greeting.server_name).ok_or(Refusal::UnknownName)?;
    let link = connect(gateway, client, tenant.clone(), greeting, start + gateway.options.hold).await;
    if link.is_ok() { &tenant.passed } else { &tenant.refused }.inc();
    link
}

async fn greet(gateway: &Gateway, client: &mut TcpStream, stranger: &Stranger) -> Result<Greeting, Refusal> {
    let (options, mut address, mut bytes) = (&gateway.options, stranger.address, Vec::new());
    if is_within(address, &options.proxy_protocol_from) {
        address = proxy_header::read(client, &mut bytes).await?.unwrap_or(address);
    }
    let source_place = gateway.sources.take(address).ok_or(Refusal::SourceLimit)?;
    let hello = door::read_hello(client, &mut bytes).await.map_err(|_| Refusal::BadHello)?;
    let server_name = hello.client_hello().server_name().unwrap_or_default().trim_end_matches('.').to_ascii_lowercase();
    let caller = Caller { address, is_user: !is_within(address, &options.idle_exempt) };
    Ok(Greeting { caller, server_name, bytes, source_place })
}

async fn connect(
    gateway: &Gateway,
    client: TcpStream,
    tenant: Arc<Tenant>,
    Greeting { caller, bytes, source_place, .. }: Greeting,
    deadline: Instant,
) -> Result<Link, Refusal> {
    let mut route = tenant.route.subscribe();
    // Whoever is not let in uses up nothing of the tenant's, and wakes nothing.
    route.borrow().as_ref().ok_or(Refusal::UnknownName)?.judge(caller)?;
    let room = gateway.room.clone().try_acquire_owned().map_err(|_| Refusal::Full)?;
    let tenant_place = tenant.allowance.take().ok_or(Refusal::TenantLimit)?;
    let usage = caller.is_user.then(|| tenant.begin_use());
    let upstream = loop {
        let (verdict, address) = match &*route.borrow_and_update() {
            Some(route) => (route.judge(caller)?, SocketAddr::new(route.api_server, gateway.options.upstream_port)),
            None => return Err(Refusal::UnknownName),
        };
        if verdict == Verdict::Hold {
            gateway.calls.notify_one();
            let _ = timeout_at(deadline, route.changed()).await.map_err(|_| Refusal::StillWaking)?;
        } else if let Some(upstream) =
            timeout_at(deadline, try_dial(gateway, address, &bytes)).await.map_err(|_| Refusal::Unreachable)?
        {
            break upstream;
        }
    };
    tenant.bytes_in.inc_by(bytes.len() as u64);
    Ok(Link { client, upstream, tenant, caller, _holds: (source_place, tenant_place, room, usage) })
}

/// Pauses before it says that it has failed.
async fn try_dial(gateway: &Gateway, address: SocketAddr, hello: &[u8]) -> Option<TcpStream> {
    let attempt = dial(address, hello, gateway.options.keepalive_timeout);
    let upstream = timeout(DIAL_TIMEOUT, attempt).await.ok().and_then(Result::ok);
    if upstream.is_none() {
        sleep(DIAL_PAUSE).await;
    }
    upstream
}

impl Link {
    /// Until either side ends, or the caller would no longer be let in.
    async fn carry(&self, gateway: &Gateway) {
        let mut route = self.tenant.route.subscribe();
        let revoked = async {
            while route.borrow_and_update().as_ref().is_some_and(|route| route.allows(self.caller.address)) {
                // The tenant, which this link holds, has the sender.
                let _ = route.changed().await;
            }
        };
        tokio::select! {
            biased;
            () = relay(&self.client, &self.upstream, &gateway.pipes, &self.tenant) => {}
            () = revoked => {}
        }
    }
}
