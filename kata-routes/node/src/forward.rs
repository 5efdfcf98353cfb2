//! The socket through which vn-agent forwards ports into guests. After the opening lines, bytes are only copied.

use std::collections::HashMap;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context, ensure};
use clap::Args;
use kata_routes_forward::{Answer, MAX_LINE_BYTES, Request};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader, Interest};
use tokio::net::unix::ReadHalf;
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, sleep, timeout};
use vc_proto::Capability;

use crate::guests::{Driver, Fleet, Guest, tunnel};
use crate::routing::Scope;

/// A stalled session holds five buffers of 64 KiB at most, two of them rustls's.
const MAX_SESSIONS: usize = 512;
const MAX_TENANT_SESSIONS: usize = 128;
/// Sessions, and requests that have no answer yet.
const MAX_CONNECTIONS: usize = 2 * MAX_SESSIONS;
const CHUNK_BYTES: usize = 64 * 1024;
const REQUEST_DEADLINE: Duration = Duration::from_secs(10);
/// After a restart of either daemon, a guest takes a moment to be connected again.
const CATCH_UP: Duration = Duration::from_secs(10);
const DIAL_DEADLINE: Duration = Duration::from_secs(20);
const PAUSE: Duration = Duration::from_millis(100);
/// How long a guest gets to finish after vn-agent has.
const GRACE: Duration = Duration::from_secs(3);

#[derive(Args)]
#[group(id = "forward")]
pub struct Options {
    /// Where vn-agent reaches this daemon to forward ports into guests [default: nowhere]
    #[arg(long, value_name = "PATH")]
    forward_socket: Option<PathBuf>,
    /// The user who may use --forward-socket, besides root
    #[arg(long, value_name = "UID", default_value_t = 65532)]
    forward_user: u32,
}

struct Forwarder {
    fleet: Arc<Fleet>,
    user: u32,
    places: Places,
}

/// Sessions run on a thread of their own, so that no download is ever queued before a guest's routes.
pub fn serve(options: Options, fleet: Arc<Fleet>) -> anyhow::Result<()> {
    let Some(path) = options.forward_socket else { return Ok(()) };
    // A session takes two descriptors, and the usual soft limit is 1024.
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).context("can't raise the limit on open files")?;
    let listener = listen(&path).with_context(|| format!("can't listen on {}", path.display()))?;
    let forwarder = Arc::new(Forwarder { fleet, user: options.forward_user, places: Places::new(MAX_SESSIONS) });
    std::thread::Builder::new().name("forward".to_owned()).spawn(move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        if let Err(error) = runtime.and_then(|runtime| runtime.block_on(forwarder.accept(listener))) {
            tracing::error!(%error, "can't forward ports");
        }
    })?;
    Ok(())
}

/// Giving the socket to vn-agent's user would take CAP_CHOWN, so anyone may connect, and is then asked who they are.
fn listen(path: &Path) -> io::Result<std::os::unix::net::UnixListener> {
    path.parent().map(fs::create_dir_all).transpose()?;
    // An earlier run leaves its socket. If that can't be removed, binding says so.
    let _ = fs::remove_file(path);
    let listener = std::os::unix::net::UnixListener::bind(path)?;
    fs::set_permissions(path, Permissions::from_mode(0o666))?;
    listener.set_nonblocking(true)?;
    Ok(listener)
}

impl Forwarder {
    async fn accept(self: Arc<Self>, listener: std::os::unix::net::UnixListener) -> io::Result<()> {
        let (listener, slots) = (UnixListener::from_std(listener)?, Arc::new(Semaphore::new(MAX_CONNECTIONS)));
        while let Ok(slot) = slots.clone().acquire_owned().await {
            match listener.accept().await {
                Ok((agent, _)) if agent.peer_cred().is_ok_and(|peer| [0, self.user].contains(&peer.uid())) => {
                    let forwarder = self.clone();
                    tokio::spawn(async move {
                        if let Err(error) = forwarder.converse(agent).await {
                            tracing::warn!("a request to forward ports failed: {error:#}");
                        }
                        drop(slot);
                    });
                }
                Ok(_) => tracing::debug!("a user other than --forward-user asked to forward ports"),
                Err(error) => {
                    tracing::warn!(%error, "can't accept a request to forward ports");
                    sleep(PAUSE).await;
                }
            }
        }
        Ok(())
    }

    async fn converse(&self, mut agent: UnixStream) -> anyhow::Result<()> {
        let Request { pod_uid } = timeout(REQUEST_DEADLINE, read_request(&mut agent)).await??;
        let Some(pod) = self.fleet.pod(&pod_uid) else { return tell(&mut agent, Answer::NoGuest).await };
        tell(&mut agent, Answer::Dialling).await?;
        if pod.driver == Driver::Iptables {
            return tell(&mut agent, Answer::Unsupported).await;
        }
        let scope = self.fleet.node().catalog.lock().scope_of(&pod.key.namespace);
        let _place = match self.places.take(scope) {
            Ok(place) => place,
            Err(limit) => return tell(&mut agent, Answer::Busy(limit)).await,
        };
        match self.dial(&pod_uid).await {
            Ok(guest) => {
                tell(&mut agent, Answer::Connected).await?;
                splice(agent, guest).await;
                Ok(())
            }
            Err(refusal) => tell(&mut agent, refusal).await,
        }
    }

    async fn dial(&self, uid: &str) -> Result<impl AsyncRead + AsyncWrite + use<>, Answer> {
        let guest = self.connected(uid).await?;
        match timeout(DIAL_DEADLINE, tunnel::open(self.fleet.node(), &guest)).await {
            Ok(opened) => opened.map_err(|error| Answer::Failed(format!("{error:#}"))),
            Err(_) => Err(Answer::Failed(format!("the guest did not answer within {DIAL_DEADLINE:?}"))),
        }
    }

    /// Only a guest that has been claimed has a pinned key and known capabilities.
    async fn connected(&self, uid: &str) -> Result<Arc<Guest>, Answer> {
        let deadline = Instant::now() + CATCH_UP;
        loop {
            let guest = self.fleet.guest(uid);
            let state = guest.as_ref().map(|guest| guest.state().clone()).unwrap_or_default();
            match guest.zip(state.link) {
                Some((guest, link)) if link.can(Capability::PortForward) => return Ok(guest),
                Some(_) => return Err(Answer::Unsupported),
                None if Instant::now() < deadline => sleep(PAUSE).await,
                None => return Err(Answer::Failed(state.last_error.unwrap_or_else(|| "it has no sandbox".to_owned()))),
            }
        }
    }
}

/// Keeps one tenant from taking all of the node's sessions.
struct Places {
    node: Arc<Semaphore>,
    tenants: Mutex<HashMap<Option<Scope>, Arc<Semaphore>>>,
}

impl Places {
    fn new(on_node: usize) -> Self {
        Self { node: Arc::new(Semaphore::new(on_node)), tenants: Mutex::default() }
    }

    /// Or else names the limit.
    fn take(&self, scope: Option<Scope>) -> Result<[OwnedSemaphorePermit; 2], String> {
        let mut tenants = self.tenants.lock().unwrap_or_else(PoisonError::into_inner);
        tenants.retain(|_, share| share.available_permits() < MAX_TENANT_SESSIONS);
        let share = tenants.entry(scope).or_insert_with(|| Arc::new(Semaphore::new(MAX_TENANT_SESSIONS)));
        let take = |from: &Arc<Semaphore>, who, limit| {
            let reached = |_| format!("{who} has reached its limit of {limit} port-forward sessions into Kata pods");
            from.clone().try_acquire_owned().map_err(reached)
        };
        Ok([
            take(share, "on this node, this cluster", MAX_TENANT_SESSIONS)?,
            take(&self.node, "this node", MAX_SESSIONS)?,
        ])
    }
}

async fn read_request(agent: &mut UnixStream) -> anyhow::Result<Request> {
    let (mut reader, mut line) = (BufReader::new(agent.take(MAX_LINE_BYTES as u64)), Vec::new());
    reader.read_until(b'\n', &mut line).await?;
    ensure!(reader.buffer().is_empty(), "the request goes on after its line");
    Ok(Request::parse(&line)?)
}

async fn tell(agent: &mut UnixStream, answer: Answer) -> anyhow::Result<()> {
    Ok(agent.write_all(answer.encode().as_bytes()).await?)
}

/// Neither direction waits for the other. vn-agent records how the session ended, so errors are not told here.
async fn splice(mut agent: UnixStream, guest: impl AsyncRead + AsyncWrite) {
    let ((from_agent, to_agent), (from_guest, to_guest)) = (agent.split(), tokio::io::split(guest));
    let inwards = async {
        let _ = copy_to_guest(from_agent, to_guest).await;
        sleep(GRACE).await;
    };
    tokio::select! {
        () = inwards => {}
        _ = copy_to_agent(from_guest, to_agent) => {}
    }
}

async fn copy_to_agent(mut guest: impl AsyncRead + Unpin, mut agent: impl AsyncWrite + Unpin) -> io::Result<()> {
    let mut buffer = Vec::with_capacity(CHUNK_BYTES);
    while guest.read_buf(&mut buffer).await? > 0 {
        agent.write_all(&buffer).await?;
        buffer.clear();
    }
    Ok(())
}

async fn copy_to_guest(mut agent: ReadHalf<'_>, mut guest: impl AsyncWrite + Unpin) -> io::Result<()> {
    let mut buffer = Vec::with_capacity(CHUNK_BYTES);
    loop {
        let ended = agent.read_buf(&mut buffer).await? == 0;
        let pass_on = async {
            guest.write_all(&buffer).await?;
            if ended { guest.shutdown().await } else { guest.flush().await }
        };
        tokio::select! {
            biased;
            passed = pass_on => passed?,
            gone = hung_up(&agent) => return gone,
        }
        if ended {
            return Ok(());
        }
        buffer.clear();
    }
}

/// A guest that reads nothing must not keep a session that vn-agent has closed.
async fn hung_up(agent: &ReadHalf<'_>) -> io::Result<()> {
    loop {
        sleep(GRACE).await;
        if agent.ready(Interest::READABLE | Interest::WRITABLE).await?.is_write_closed() {
            return Ok(());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tenant_at_its_limit_leaves_room_for_others_up_to_the_nodes() {
        let places = Places::new(MAX_TENANT_SESSIONS + 1);
        let tenant = |uid: &str| Some(Scope::Tenant(uid.into()));
        let mut held: Vec<_> = (0..MAX_TENANT_SESSIONS).map(|_| places.take(tenant("a")).unwrap()).collect();
        assert!(places.take(tenant("a")).unwrap_err().contains("this cluster"));
        let _other = places.take(tenant("b")).unwrap();
        assert!(places.take(tenant("b")).unwrap_err().starts_with("this node"));
        held.pop();
        places.take(tenant("a")).map(drop).unwrap();
    }

    #[tokio::test]
    async fn a_guest_that_reads_nothing_keeps_no_session_that_the_agent_has_closed() {
        let ((mut agent, ours), (guest, _silent)) = (UnixStream::pair().unwrap(), tokio::io::duplex(1));
        agent.write_all(b"more than the guest takes").await.unwrap();
        drop(agent);
        timeout(Duration::from_secs(120), splice(ours, guest)).await.unwrap();
    }
}
