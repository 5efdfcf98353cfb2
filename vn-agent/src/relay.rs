//! Carries a session's bytes between its two connections, through its [`Conversation`].
//!
//! A side is read only while the other has no backlog, so a stalled reader costs one batch of memory.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio::time::{Instant, Sleep, sleep, sleep_until, timeout};
use tokio_util::task::task_tracker::TaskTrackerToken;
use vn_agent_protocol::Violation;
use vn_agent_protocol::conversation::{Conclusion, Conversation, Output, Transcript};

use crate::audit::Record;
use crate::end::End;
use crate::pod_side::PodSide;
use crate::recording::Recording;
use crate::tls::{ClientSide, TlsStream};

/// More than one read leaves waiting. Up to this, a client that reads nothing is still read, for its pings and its stdin.
const USUAL_BACKLOG: usize = 256 * 1024;
/// The system calls of a turn cost about as much as carrying this many bytes.
const TURN_COST: usize = 1024;
/// And so does inflating the headers of a new stream.
const STREAM_COST: usize = 8 * 1024;
/// How often a session that is in the bulk lane or blocked is looked at.
const REVIEW: Duration = Duration::from_secs(1);
/// A session that costs less than this between two reviews leaves the bulk lane.
const CALM: usize = 256 * 1024;
/// Go clients ping every 5 s for as long as they are reading.
const LINGER: Duration = Duration::from_secs(30);
/// The first wait for an answer to the goodbye. Each further one is twice as long.
const FIRST_REMINDER: Duration = Duration::from_millis(100);
/// How long a peer gets to take the last bytes of a session that has to end now.
const GRACE: Duration = Duration::from_secs(3);
/// One huge WebSocket message must not enlarge the thread's buffers for good.
const KEPT_CAPACITY: usize = 512 * 1024;

thread_local! {
    static OUTPUT: RefCell<Output> = RefCell::default();
}

/// The sort of thread that a session runs on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    /// Where sessions begin, and stay while their tenant sends little.
    Interactive,
    /// Runs only when the agent's other threads have nothing to do.
    Bulk,
    /// May block on the disk, which is all the backpressure that a recording needs.
    Recorded,
}

pub struct Session {
    pub client: TlsStream<ClientSide>,
    pub upstream: PodSide,
    pub relay: Box<Relay>,
}

/// Everything of a session but its connections.
pub struct Relay {
    pub lane: Lane,
    conversation: Box<dyn Conversation>,
    transcript: Transcript,
    record: Record,
    recording: Option<Recording>,
    opened: bool,
    /// Set while the tenant's bandwidth is overdrawn.
    paused_until: Option<Instant>,
    cost_since_review: usize,
    _running: TaskTrackerToken,
}

/// Why the relay stops.
enum Stop {
    ChangeLane(Lane),
    ClientClosed,
    /// With what the client is told, unless it has had the outcome.
    Interrupted(End, String),
}

impl From<Violation> for Stop {
    fn from(violation: Violation) -> Self {
        Self::Interrupted(End::Violation, violation.to_string())
    }
}

impl Relay {
    pub fn new(
        conversation: Box<dyn Conversation>,
        transcript: Transcript,
        record: Record,
        recording: Option<Recording>,
        running: TaskTrackerToken,
    ) -> Self {
        let lane = if recording.is_some() { Lane::Recorded } else { Lane::Interactive };
        let (opened, paused_until, cost_since_review) = Default::default();
        Self {
            lane,
            conversation,
            transcript,
            record,
            recording,
            opened,
            paused_until,
            cost_since_review,
            _running: running,
        }
    }

    fn account(&mut self, from_client: usize, from_pod: usize, upstream_backlog: usize) -> Result<(), Stop> {
        self.paused_until = self.record.spend(from_client, from_pod);
        self.record.hold(self.conversation.held() + upstream_backlog.saturating_sub(USUAL_BACKLOG))?;
        let streams = std::mem::take(&mut self.transcript.streams_opened);
        let cost = TURN_COST + streams * STREAM_COST + from_client + from_pod;
        self.cost_since_review += cost;
        self.pace(cost)
    }

    /// Keeps the tenant within its share of the threads that carry other tenants' keystrokes.
    fn pace(&mut self, cost: usize) -> Result<(), Stop> {
        let share = &self.record.tenant.interactive_bytes;
        match self.lane {
            Lane::Interactive if share.borrow(cost).is_some() => return Err(Stop::ChangeLane(Lane::Bulk)),
            Lane::Recorded => self.paused_until = self.paused_until.max(share.borrow(cost)),
            Lane::Interactive | Lane::Bulk => {}
        }
        Ok(())
    }

    fn write_recording(&mut self) -> Result<(), Stop> {
        let (Some(recording), Some(events)) = (&mut self.recording, &mut self.transcript.terminal) else {
            return Ok(());
        };
        recording.write(std::mem::take(events), &self.record.tenant.recorded_bytes).map_err(|error| {
            Stop::Interrupted(End::RecordingFailed, format!("this terminal session can't be recorded: {error}"))
        })
    }
}

impl Session {
    /// Returns the session if it is to go on in another lane.
    pub async fn run(self) -> io::Result<Option<Self>> {
        let mut session = Self { client: self.client.rehome()?, upstream: self.upstream.rehome()?, ..self };
        match session.carry().await {
            Stop::ChangeLane(lane) => {
                session.relay.lane = lane;
                return Ok(Some(session));
            }
            Stop::ClientClosed => Box::pin(session.end_by_client()).await,
            Stop::Interrupted(end, reason) => Box::pin(session.end_for_client(end, reason)).await,
        }
        Ok(None)
    }

    async fn carry(&mut self) -> Stop {
        let tenant = self.relay.record.tenant.clone();
        let mut cut_off = pin!(tenant.cut_off.cancelled());
        let (mut pause, mut review) = (None, None);
        poll_fn(|cx| {
            if cut_off.as_mut().poll(cx).is_ready() {
                let end = tenant.cut_off_cause();
                let reason = match end {
                    End::Drained => "the agent on this node is restarting, and the session outlasted its deadline",
                    _ => "this cluster is no longer served",
                };
                return Poll::Ready(Stop::Interrupted(end, reason.into()));
            }
            match self.turn(cx, &mut pause).and_then(|()| self.review(cx, &mut review)) {
                Ok(()) => Poll::Pending,
                Err(stop) => Poll::Ready(stop),
            }
        })
        .await
    }

    /// Reads each side once, and arranges to be called again when there is more to do.
    fn turn(&mut self, cx: &mut Context, pause: &mut Option<Pin<Box<Sleep>>>) -> Result<(), Stop> {
        if !std::mem::replace(&mut self.relay.opened, true) {
            self.step(cx, |session, _, out| {
                session.relay.conversation.open(out);
                Ok(())
            })?;
        }
        self.send_backlogs(cx)?;
        // Before the read as well, or every new session of a tenant in debt would get one turn for free.
        if self.relay.paused_until.is_none() {
            self.relay.pace(0)?;
        }
        if let Some(until) = self.relay.paused_until {
            if pause.get_or_insert_with(|| Box::pin(sleep_until(until))).as_mut().poll(cx).is_pending() {
                return Ok(());
            }
            (*pause, self.relay.paused_until) = (None, None);
        }
        let (mut from_client, mut from_pod) = (None, None);
        let carried = self.step(cx, |session, cx, out| {
            let Self { client, upstream, relay } = session;
            let Relay { conversation, transcript, .. } = &mut **relay;
            if client.backlog() == 0 {
                let loss = upstream.loss();
                let lost = || Stop::Interrupted(End::UpstreamLost, loss.into());
                receive(
                    |sink| upstream.poll_receive(cx, sink),
                    &mut from_pod,
                    lost,
                    |bytes| conversation.upstream_sent(bytes, out, transcript),
                )?;
            } else {
                conversation.output_stalled();
            }
            if upstream.backlog() == 0 && client.backlog() < USUAL_BACKLOG && conversation.is_listening() {
                let closed = || Stop::ClientClosed;
                receive(
                    |sink| client.poll_receive(cx, sink),
                    &mut from_client,
                    closed,
                    |bytes| conversation.client_sent(bytes, out, transcript),
                )?;
            }
            if conversation.client_closed() { Err(Stop::ClientClosed) } else { Ok(()) }
        });
        if from_client.is_none() && from_pod.is_none() {
            return carried;
        }
        // Other sessions get their turn before this one reads again.
        cx.waker().wake_by_ref();
        carried.and(self.relay.account(from_client.unwrap_or(0), from_pod.unwrap_or(0), self.upstream.backlog()))
    }

    /// Sends on what `work` puts out, even if it then fails.
    fn step(
        &mut self,
        cx: &mut Context,
        work: impl FnOnce(&mut Self, &mut Context, &mut Output) -> Result<(), Stop>,
    ) -> Result<(), Stop> {
        OUTPUT.with_borrow_mut(|out| {
            out.to_client.clear();
            out.to_upstream.clear();
            let worked = work(self, cx, out);
            let recorded = self.relay.write_recording();
            // An upstream that takes no more may still have output and a status to give, so reading finds its end.
            let _ = self.upstream.send(cx, &out.to_upstream);
            let sent = self.client.send(cx, &out.to_client).map_err(|_| Stop::ClientClosed);
            for buffer in [&mut out.to_client, &mut out.to_upstream] {
                if buffer.capacity() > KEPT_CAPACITY {
                    *buffer = Vec::new();
                }
            }
            sent.and(recorded).and(worked)
        })
    }

    fn send_backlogs(&mut self, cx: &mut Context) -> Result<(), Stop> {
        let _ = self.upstream.poll_drain(cx);
        match self.client.poll_drain(cx) {
            Poll::Ready(Err(_)) => Err(Stop::ClientClosed),
            _ => Ok(()),
        }
    }

    /// A quiet session in the interactive lane has no timer.
    fn review(&mut self, cx: &mut Context, timer: &mut Option<Pin<Box<Sleep>>>) -> Result<(), Stop> {
        let client_is_unread = self.upstream.backlog() > 0 || !self.relay.conversation.is_listening();
        if self.relay.lane != Lane::Bulk && !client_is_unread {
            *timer = None;
            return Ok(());
        }
        while timer.get_or_insert_with(|| Box::pin(sleep(REVIEW))).as_mut().poll(cx).is_ready() {
            *timer = None;
            if !matches!(self.client.socket.take_error(), Ok(None)) {
                return Err(Stop::ClientClosed);
            }
            if std::mem::take(&mut self.relay.cost_since_review) < CALM && self.relay.lane == Lane::Bulk {
                return Err(Stop::ChangeLane(Lane::Interactive));
            }
        }
        Ok(())
    }

    /// Completes the record, and has the conversation say its last words.
    async fn conclude(&mut self, end: End, reason: &str) {
        let Relay { transcript, record, .. } = &mut *self.relay;
        record.ports = transcript.ports.clone();
        (record.end, record.exit_code, record.detail) = match transcript.conclusion {
            Some(Conclusion::Exited(code)) => (Some(End::Completed), Some(code), None),
            Some(Conclusion::Failed | Conclusion::Closed) => (Some(End::Completed), None, None),
            _ => (Some(end), None, (end != End::ClientClosed).then(|| reason.to_owned())),
        };
        let close = |session: &mut Self, _: &mut Context, out: &mut Output| {
            session.relay.conversation.close(reason, out, &mut session.relay.transcript);
            Ok(())
        };
        // A client that has gone needs no last words.
        let _ = poll_fn(|cx| Poll::Ready(self.step(cx, close))).await;
    }

    async fn end_by_client(mut self) {
        self.conclude(End::ClientClosed, "the client closed the session").await;
        let Self { mut client, mut upstream, relay: _relay } = self;
        let _ = timeout(GRACE, async { tokio::join!(client.shutdown(), upstream.finish()) }).await;
    }

    /// The connection stays open, and is read, until the client closes it. An apiserver closes towards its own client as
    /// soon as the agent does, and that client's next ping would then destroy the output that it has not read yet.
    async fn end_for_client(mut self, end: End, reason: String) {
        self.conclude(end, &reason).await;
        let Self { mut client, upstream, mut relay } = self;
        drop(upstream);
        let cut_off = relay.record.tenant.cut_off.clone();
        let deadline = async {
            cut_off.cancelled().await;
            sleep(GRACE).await;
        };
        tokio::select! {
            _ = linger(&mut client, &mut relay, end == End::UpstreamLost) => {}
            () = deadline => return,
        }
        let _ = timeout(GRACE, client.shutdown()).await;
    }
}

/// Reads a side once into `each`, and adds the bytes to `count`.
fn receive(
    read: impl FnOnce(&mut dyn FnMut(&[u8])) -> Poll<io::Result<bool>>,
    count: &mut Option<usize>,
    ended: impl FnOnce() -> Stop,
    mut each: impl FnMut(&[u8]) -> Result<(), Violation>,
) -> Result<(), Stop> {
    let (mut bytes, mut verdict) = (0, Ok(()));
    let received = read(&mut |plaintext| {
        bytes += plaintext.len();
        if verdict.is_ok() {
            verdict = each(plaintext);
        }
    });
    let Poll::Ready(received) = received else { return Ok(()) };
    *count = Some(bytes);
    verdict?;
    if matches!(received, Ok(true)) { Ok(()) } else { Err(ended()) }
}

/// Sends the backlog and discards input, until the client closes or falls silent. `parse` looks for its goodbye.
async fn linger(client: &mut TlsStream<ClientSide>, relay: &mut Relay, mut parse: bool) -> io::Result<()> {
    let mut patience = FIRST_REMINDER;
    while !relay.conversation.client_closed() {
        let (mut bytes, backlog) = (0, client.backlog());
        let heard = poll_fn(|cx| {
            if client.poll_drain(cx)?.is_ready() && backlog > 0 {
                return Poll::Ready(Ok(true));
            }
            client.poll_receive(cx, |input| {
                bytes += input.len();
                parse = parse
                    && relay.conversation.client_sent(input, &mut Output::default(), &mut relay.transcript).is_ok();
            })
        });
        let still_open = if backlog > 0 { Ok(heard.await) } else { timeout(patience, heard).await };
        let Ok(still_open) = still_open else {
            if patience == LINGER {
                break;
            }
            let mut reminder = Vec::new();
            relay.conversation.remind(&mut reminder);
            // Clients that need no reminder get the whole wait at once.
            patience = if reminder.is_empty() { LINGER } else { LINGER.min(patience * 2) };
            poll_fn(|cx| Poll::Ready(client.send(cx, &reminder))).await?;
            continue;
        };
        if !still_open? {
            break;
        }
        relay.record.hold(relay.conversation.held()).map_err(io::Error::other)?;
        // Input that nobody wants is taken at the pace of the interactive lane.
        let paid = relay.record.tenant.interactive_bytes.borrow(TURN_COST + bytes);
        if let Some(until) = paid.max(relay.record.spend(bytes, 0)) {
            sleep_until(until).await;
        }
    }
    Ok(())
}
