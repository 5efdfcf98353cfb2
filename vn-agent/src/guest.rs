//! The way into a Kata guest, through the node's kata-routes. The runtime would look for a pod's listener in the
//! sandbox's network namespace on the node, where a guest has none.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use anyhow::anyhow;
use http::StatusCode;
use kata_routes_forward::{Answer, MAX_LINE_BYTES, Request};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::net::UnixStream;
use tokio::time::timeout;
use vn_agent_protocol::Refusal;
use vn_agent_protocol::names::PodNames;

/// The daemon answers from memory. One that hangs must not cost other pods their port forwarding.
const FIRST_ANSWER: Duration = Duration::from_secs(5);
/// As for a TLS connection.
const BATCH: usize = 128 * 1024;

thread_local! {
    static INCOMING: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

/// `None` if the pod is no guest, or the node has no daemon.
pub async fn connect(daemon: &Path, pod: &PodNames) -> Result<Option<GuestStream>, Refusal> {
    let Some(mut socket) = ask(daemon, pod).await else { return Ok(None) };
    let cause = match read_answer(&mut socket).await {
        Ok(Answer::Connected) => return Ok(Some(GuestStream { socket, unsent: Vec::new() })),
        Ok(Answer::Busy(limit)) => return Err(Refusal::new(StatusCode::TOO_MANY_REQUESTS, limit)),
        Ok(Answer::Unsupported) => {
            // No colon: client-go would read the text as YAML, and print an empty Status.
            let message = "this Kata pod's guest can't forward ports; ask the operator to update the guest image with a \
                           current kata-routes-guest, then recreate the pod";
            return Err(Refusal::new(StatusCode::NOT_IMPLEMENTED, message));
        }
        Ok(Answer::Failed(cause)) => anyhow!(cause),
        Ok(other) => anyhow!("kata-routes answered {other:?} out of turn"),
        Err(error) => error,
    };
    // The cause may hold the node's paths, so the tenant gets none of it.
    tracing::warn!(
        pod = pod.name,
        namespace = pod.super_namespace,
        error = format!("{cause:#}"),
        "can't reach a guest"
    );
    Err(Refusal::new(StatusCode::BAD_GATEWAY, "vn-agent can't reach this Kata pod's guest; its log says why"))
}

/// The connection, if the daemon is dialling the pod's guest.
async fn ask(daemon: &Path, pod: &PodNames) -> Option<UnixStream> {
    let asking = async {
        let mut socket = match UnixStream::connect(daemon).await {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused) => {
                return Ok(None);
            }
            connected => connected?,
        };
        socket.write_all(Request { pod_uid: pod.super_uid.clone() }.encode().as_bytes()).await?;
        anyhow::Ok((read_answer(&mut socket).await? == Answer::Dialling).then_some(socket))
    };
    timeout(FIRST_ANSWER, asking).await.map_err(anyhow::Error::from).flatten().unwrap_or_else(|error| {
        tracing::warn!(error = format!("{error:#}"), "kata-routes does not answer, so the kubelet is asked");
        None
    })
}

/// Byte by byte, since what follows the line is the guest's.
async fn read_answer(socket: &mut UnixStream) -> anyhow::Result<Answer> {
    let mut line = Vec::new();
    while line.last() != Some(&b'\n') && line.len() < MAX_LINE_BYTES {
        line.push(socket.read_u8().await?);
    }
    Ok(Answer::parse(&line)?)
}

/// Has the methods of [`crate::tls::TlsStream`] that a session needs, and likewise owns no buffer while it is quiet.
pub struct GuestStream {
    socket: UnixStream,
    unsent: Vec<u8>,
}

impl GuestStream {
    pub fn rehome(self) -> io::Result<Self> {
        Ok(Self { socket: UnixStream::from_std(self.socket.into_std()?)?, ..self })
    }

    pub fn backlog(&self) -> usize {
        self.unsent.len()
    }

    pub fn poll_receive(&mut self, cx: &mut Context, mut sink: impl FnMut(&[u8])) -> Poll<io::Result<bool>> {
        INCOMING.with_borrow_mut(|buffer| {
            buffer.resize(BATCH, 0);
            let mut fresh = ReadBuf::new(buffer);
            ready!(Pin::new(&mut self.socket).poll_read(cx, &mut fresh))?;
            sink(fresh.filled());
            Poll::Ready(Ok(!fresh.filled().is_empty()))
        })
    }

    pub fn send(&mut self, cx: &mut Context, mut bytes: &[u8]) -> io::Result<()> {
        if !bytes.is_empty()
            && self.unsent.is_empty()
            && let Poll::Ready(written) = Pin::new(&mut self.socket).poll_write(cx, bytes)
        {
            bytes = &bytes[written?..];
        }
        self.unsent.extend_from_slice(bytes);
        Ok(())
    }

    pub fn poll_drain(&mut self, cx: &mut Context) -> Poll<io::Result<()>> {
        let mut outcome = Ok(());
        while outcome.is_ok() && !self.unsent.is_empty() {
            let written = ready!(Pin::new(&mut self.socket).poll_write(cx, &self.unsent));
            outcome = written.map(|written| drop(self.unsent.drain(..written)));
        }
        self.unsent = Vec::new();
        Poll::Ready(outcome)
    }

    /// Sends the backlog, and waits until the guest has finished too.
    pub async fn finish(&mut self) -> io::Result<u64> {
        poll_fn(|cx| self.poll_drain(cx)).await?;
        self.socket.shutdown().await?;
        tokio::io::copy(&mut self.socket, &mut tokio::io::sink()).await
    }
}
