//! Moves bytes both ways between two sockets. An idle connection has no buffer.

use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::pin::pin;
use std::time::Duration;

use futures::future::{Either, select};
use prometheus_client::metrics::counter::Counter;
use rustix::net::{Shutdown, shutdown};
use rustix::pipe::{SpliceFlags, splice};
use tokio::io::Interest;
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::pipes::{PIPE_SIZE, Pipe, Pipes};
use crate::tenant::Tenant;

const FLAGS: SpliceFlags = SpliceFlags::NONBLOCK.union(SpliceFlags::MOVE);
/// For when there is no pipe.
const BUFFER_SIZE: usize = 16 << 10;
/// Closing a socket with unread input resets it, which can destroy the end of an answer on its way.
const LINGER: Duration = Duration::from_secs(30);

pub async fn relay(client: &TcpStream, upstream: &TcpStream, pipes: &Pipes, tenant: &Tenant) {
    let requests = pin!(one_way(client, upstream, pipes, &tenant.bytes_in));
    let answers = pin!(one_way(upstream, client, pipes, &tenant.bytes_out));
    let rest = match select(requests, answers).await {
        Either::Left((Ok(()), answers)) => return drop(answers.await),
        Either::Left((Err(_), rest)) | Either::Right((_, rest)) => rest,
    };
    let _ = Box::pin(timeout(LINGER, rest)).await;
}

/// Until `from` ends or either fails. Then `to` is told that no more will come.
async fn one_way(from: &TcpStream, to: &TcpStream, pipes: &Pipes, bytes: &Counter) -> io::Result<()> {
    loop {
        poll_fn(|context| from.poll_read_ready(context)).await?;
        // Boxed, so that an idle connection does not carry room for it.
        match Box::pin(move_some(from, to, pipes)).await {
            Ok(count @ 1..) => drop(bytes.inc_by(count as u64)),
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            outcome => {
                shutdown(to, Shutdown::Write)?;
                return outcome.map(drop);
            }
        }
    }
}

/// What `from` has at present, without waiting for more.
async fn move_some(from: &TcpStream, to: &TcpStream, pipes: &Pipes) -> io::Result<usize> {
    let Some((pipe, loan)) = pipes.borrow() else { return copy_some(from, to).await };
    let filled = from.try_io(Interest::READABLE, || Ok(splice(from, None, &pipe.writer, None, PIPE_SIZE, FLAGS)?));
    if let Ok(count) = filled {
        empty(&pipe, to, count).await?;
    }
    loan.give_back(pipe);
    filled
}

async fn empty(pipe: &Pipe, to: &TcpStream, mut left: usize) -> io::Result<()> {
    while left > 0 {
        left -= to.async_io(Interest::WRITABLE, || Ok(splice(&pipe.reader, None, to, None, left, FLAGS)?)).await?;
    }
    Ok(())
}

async fn copy_some(from: &TcpStream, to: &TcpStream) -> io::Result<usize> {
    let mut buffer = Vec::with_capacity(BUFFER_SIZE);
    from.try_read_buf(&mut buffer)?;
    let mut left = buffer.as_slice();
    while !left.is_empty() {
        left = &left[to.async_io(Interest::WRITABLE, || Ok(rustix::io::write(to, left)?)).await?..];
    }
    Ok(buffer.len())
}
