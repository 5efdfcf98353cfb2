//! The threads that sessions run on. A keystroke never queues behind a handshake, a copy or a disk.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use tokio::runtime::{Builder, Handle};

use crate::kernel;
use crate::relay::{Lane, Session};

/// One thread carries more than a kubelet can send.
const MAX_BULK_THREADS: usize = 4;

#[derive(Clone)]
pub struct Lanes(Arc<Threads>);

struct Threads {
    interactive: Handle,
    bulk: Vec<Handle>,
    next_bulk: AtomicUsize,
    recorded: Option<Handle>,
}

impl Lanes {
    pub fn start(records: bool) -> io::Result<Self> {
        let bulk_threads = (thread::available_parallelism()?.get() / 2).clamp(1, MAX_BULK_THREADS);
        Ok(Self(Arc::new(Threads {
            interactive: start_thread(Lane::Interactive)?,
            bulk: (0..bulk_threads).map(|_| start_thread(Lane::Bulk)).collect::<io::Result<_>>()?,
            next_bulk: AtomicUsize::new(0),
            recorded: records.then(|| start_thread(Lane::Recorded)).transpose()?,
        })))
    }

    /// Runs the session to its end, on whichever lane suits it at the time.
    pub fn take(self, session: Session) {
        let threads = &self.0;
        let thread = match (session.relay.lane, &threads.recorded) {
            (Lane::Recorded, Some(recorded)) => recorded,
            (Lane::Bulk, _) => &threads.bulk[threads.next_bulk.fetch_add(1, Ordering::Relaxed) % threads.bulk.len()],
            _ => &threads.interactive,
        };
        thread.clone().spawn(async move {
            match session.run().await {
                Ok(Some(session)) => self.take(session),
                Ok(None) => {}
                Err(error) => tracing::warn!(%error, "can't move a session to another thread"),
            }
        });
    }
}

fn start_thread(lane: Lane) -> io::Result<Handle> {
    // Sockets are polled every few turns, so that a busy session keeps no other waiting for long.
    let runtime = Builder::new_current_thread().enable_all().event_interval(4).build()?;
    let handle = runtime.handle().clone();
    thread::Builder::new().name(format!("{lane:?}").to_lowercase()).spawn(move || {
        if lane == Lane::Bulk
            && let Err(error) = kernel::run_only_when_idle()
        {
            tracing::warn!(%error, "bulk transfers will compete with keystrokes");
        }
        runtime.block_on(std::future::pending::<()>());
    })?;
    Ok(handle)
}
