//! Serves port-forward sessions: connects to listeners on the guest's loopback, and carries their bytes.
//!
//! A session has a connection to the node of its own, so it never holds up routes or another session.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, Ipv6Addr};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use kata_routes_forward::{Decoder, Frame, HEAD_BYTES, data_head};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::net::tcp::ReadHalf;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::timeout;

/// Together they leave the daemon room among the usual 1,024 descriptors.
const MAX_SESSIONS: usize = 128;
const MAX_CONNECTIONS: usize = 768;
/// Of one read. A frame of that size fills four TLS records.
const CHUNK_BYTES: usize = 64 * 1024;
/// A session's frames that wait for the node.
const MAX_UNSENT_FRAMES: usize = 2;
/// A session's input that waits for the pod. Past it, the session is not read.
const MAX_UNREAD_BYTES: usize = 512 * 1024;
/// What a waiting piece costs whatever its size.
const PIECE_OVERHEAD: usize = 128;
const HEARTBEAT: Duration = Duration::from_secs(5);
/// A listener whose queue is full does not answer.
const CONNECT_DEADLINE: Duration = Duration::from_secs(30);
/// How long input is still delivered after the pod or the session has ended, as under containerd.
const GRACE: Duration = Duration::from_secs(1);
/// A client that has finished may have gone, and a pod that stays silent would never find out.
const HALF_CLOSED_SILENCE: Duration = Duration::from_secs(60);

type Outbox = mpsc::Sender<Vec<u8>>;
/// Input, with its share of [`MAX_UNREAD_BYTES`].
type Piece = (Vec<u8>, OwnedSemaphorePermit);

pub struct Forwarder {
    sessions: Semaphore,
    connections: Arc<Semaphore>,
}

impl Default for Forwarder {
    fn default() -> Self {
        Self { sessions: Semaphore::new(MAX_SESSIONS), connections: Arc::new(Semaphore::new(MAX_CONNECTIONS)) }
    }
}

impl Forwarder {
    pub async fn serve(&self, node: impl AsyncRead + AsyncWrite) -> anyhow::Result<()> {
        let _slot = self.sessions.try_acquire().context("too many port-forward sessions")?;
        let (from_node, to_node) = tokio::io::split(node);
        let (outbox, unsent) = mpsc::channel(MAX_UNSENT_FRAMES);
        outbox.send(Frame::Alive.to_vec()).await?;
        let session = Session {
            outbox,
            slots: self.connections.clone(),
            room: Arc::new(Semaphore::new(MAX_UNREAD_BYTES)),
            open: HashMap::new(),
            tasks: JoinSet::new(),
        };
        tokio::try_join!(session.follow(from_node), send(unsent, to_node)).map(drop)
    }
}

async fn send(mut frames: mpsc::Receiver<Vec<u8>>, mut node: impl AsyncWrite + Unpin) -> anyhow::Result<()> {
    while let Some(frame) = frames.recv().await {
        node.write_all(&frame).await?;
        node.flush().await?;
    }
    Ok(node.shutdown().await?)
}

struct Session {
    outbox: Outbox,
    slots: Arc<Semaphore>,
    room: Arc<Semaphore>,
    open: HashMap<u32, Connection>,
    /// Each returns its connection's number.
    tasks: JoinSet<u32>,
}

struct Connection {
    /// Dropping it half-closes the connection.
    input: Option<mpsc::UnboundedSender<Piece>>,
    task: AbortHandle,
}

impl Session {
    async fn follow(mut self, mut node: impl AsyncRead + Unpin) -> anyhow::Result<()> {
        let (mut decoder, mut buffer) = (Decoder::default(), Vec::with_capacity(CHUNK_BYTES));
        while node.read_buf(&mut buffer).await? > 0 {
            let mut bytes = &buffer[..];
            while let Some(frame) = decoder.next(&mut bytes)? {
                self.obey(frame).await?;
            }
            buffer.clear();
        }
        self.open.clear();
        let _ = timeout(GRACE, async { while self.tasks.join_next().await.is_some() {} }).await;
        Ok(())
    }

    async fn obey(&mut self, frame: Frame<'_>) -> anyhow::Result<()> {
        match frame {
            Frame::Open { connection, port } => self.start(connection, port).await?,
            Frame::Data { connection, payload } => {
                if let Some(input) = self.open.get(&connection).and_then(|open| open.input.as_ref()) {
                    let share = self.make_room(payload.len() + PIECE_OVERHEAD).await?;
                    // A connection that has failed takes no more, and says so itself.
                    let _ = input.send((payload.to_vec(), share));
                }
            }
            Frame::Fin { connection } => drop(self.open.get_mut(&connection).and_then(|open| open.input.take())),
            Frame::Close { connection, .. } => {
                if let Some(open) = self.open.remove(&connection) {
                    open.task.abort();
                }
            }
            Frame::Alive => {}
        }
        Ok(())
    }

    async fn start(&mut self, connection: u32, port: u16) -> anyhow::Result<()> {
        while let Some(ended) = self.tasks.try_join_next() {
            ended.ok().and_then(|number| self.open.remove(&number));
        }
        ensure!(!self.open.contains_key(&connection), "a connection's number is used twice");
        let Ok(slot) = self.slots.clone().try_acquire_owned() else {
            let error = Some(format!("the guest has reached its limit of {MAX_CONNECTIONS} forwarded connections"));
            return Ok(self.outbox.send(Frame::Close { connection, error }.to_vec()).await?);
        };
        // `room` bounds it.
        let (input, pieces) = mpsc::unbounded_channel();
        let outbox = self.outbox.clone();
        let task = self.tasks.spawn(async move {
            let error = carry(connection, port, pieces, &outbox).await.err().map(|error| format!("{error:#}"));
            // If the session has ended, nobody is left to tell.
            let _ = outbox.send(Frame::Close { connection, error }.to_vec()).await;
            drop(slot);
            connection
        });
        self.open.insert(connection, Connection { input: Some(input), task });
        Ok(())
    }

    /// The node is not read meanwhile, so only writing can show that it has gone.
    async fn make_room(&self, bytes: usize) -> anyhow::Result<OwnedSemaphorePermit> {
        loop {
            match timeout(HEARTBEAT, self.room.clone().acquire_many_owned(bytes.try_into()?)).await {
                Ok(share) => return Ok(share?),
                Err(_) => self.outbox.send(Frame::Alive.to_vec()).await?,
            }
        }
    }
}

async fn carry(
    connection: u32,
    port: u16,
    mut pieces: mpsc::UnboundedReceiver<Piece>,
    outbox: &Outbox,
) -> anyhow::Result<()> {
    let mut socket = timeout(CONNECT_DEADLINE, connect(port))
        .await
        .map_err(|_| anyhow!("localhost:{port} in the guest did not answer within {CONNECT_DEADLINE:?}"))??;
    socket.set_nodelay(true)?;
    let (from_pod, mut to_pod) = socket.split();
    let mut deliver = pin!(async move {
        while let Some((bytes, _share)) = pieces.recv().await {
            to_pod.write_all(&bytes).await.map_err(|error| anyhow!("can't write to the pod: {}", describe(&error)))?;
        }
        // It fails only if the pod has hung up, which reading shows.
        let _ = to_pod.shutdown().await;
        anyhow::Ok(())
    });
    let delivered = loop {
        tokio::select! {
            delivered = &mut deliver => break delivered,
            more = pass_on(connection, &from_pod, outbox) => if !more? {
                outbox.send(Frame::Fin { connection }.to_vec()).await?;
                return timeout(GRACE, deliver).await.unwrap_or(Ok(()));
            },
        }
    };
    // Even a pod that took no more input may have answered.
    while timeout(HALF_CLOSED_SILENCE, from_pod.readable()).await.is_ok()
        && pass_on(connection, &from_pod, outbox).await?
    {}
    delivered
}

/// IPv4 first, as containerd tries them.
async fn connect(port: u16) -> anyhow::Result<TcpStream> {
    let ipv4 = match TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await {
        Ok(socket) => return Ok(socket),
        Err(error) => describe(&error),
    };
    TcpStream::connect((Ipv6Addr::LOCALHOST, port)).await.map_err(|ipv6| {
        anyhow!("can't connect to localhost:{port} in the guest: IPv4: {ipv4}, IPv6: {}", describe(&ipv6))
    })
}

/// Reads the pod once, when there is room for it. `false` at its end. Cancelling it loses nothing.
async fn pass_on(connection: u32, pod: &ReadHalf<'_>, outbox: &Outbox) -> anyhow::Result<bool> {
    pod.readable().await?;
    let place = outbox.reserve().await?;
    let mut frame = Vec::with_capacity(CHUNK_BYTES);
    frame.extend([0; HEAD_BYTES]);
    match pod.try_read_buf(&mut frame) {
        Ok(0) => return Ok(false),
        Ok(length) => {
            frame[..HEAD_BYTES].copy_from_slice(&data_head(connection, length));
            place.send(frame);
        }
        Err(error) if error.kind() == ErrorKind::WouldBlock => {}
        Err(error) => bail!("can't read from the pod: {}", describe(&error)),
    }
    Ok(true)
}

/// In Go's words, such as "connection refused", which scripts look for.
fn describe(error: &io::Error) -> String {
    error.to_string().split(" (os error").next().unwrap_or_default().to_lowercase()
}
