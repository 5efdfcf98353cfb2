//! The pipes through which the kernel moves bytes between sockets. A connection has one only while bytes are on their way.

use std::os::fd::OwnedFd;
use std::sync::{Mutex, MutexGuard, PoisonError};

use rustix::pipe::{PipeFlags, fcntl_setpipe_size, pipe_with};

/// Linux lets an unprivileged user have 64 MiB of pipes, for all replicas on a node.
const MAX_PIPES: usize = 16;
pub const PIPE_SIZE: usize = 1 << 20;

pub struct Pipe {
    pub reader: OwnedFd,
    pub writer: OwnedFd,
}

#[derive(Default)]
pub struct Pipes(Mutex<Pool>);

#[derive(Default)]
struct Pool {
    empty: Vec<Pipe>,
    lent: usize,
}

/// Counts a pipe as lent until it is dropped. Only [`Loan::give_back`] lets it serve another connection.
pub struct Loan<'a>(&'a Pipes);

impl Pipes {
    /// `None` while slow readers hold them all.
    pub fn borrow(&self) -> Option<(Pipe, Loan<'_>)> {
        let mut pool = self.pool();
        let is_one_left = pool.lent < MAX_PIPES;
        let pipe = pool.empty.pop().or_else(|| is_one_left.then(new_pipe).flatten())?;
        pool.lent += 1;
        Some((pipe, Loan(self)))
    }

    fn pool(&self) -> MutexGuard<'_, Pool> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn new_pipe() -> Option<Pipe> {
    let (reader, writer) = pipe_with(PipeFlags::NONBLOCK | PipeFlags::CLOEXEC).ok()?;
    // A pipe of the default size only takes more calls.
    let _ = fcntl_setpipe_size(&writer, PIPE_SIZE);
    Some(Pipe { reader, writer })
}

impl Loan<'_> {
    /// The pipe must be empty, or its bytes would reach someone else.
    pub fn give_back(self, pipe: Pipe) {
        self.0.pool().empty.push(pipe);
    }
}

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        self.0.pool().lent -= 1;
    }
}
