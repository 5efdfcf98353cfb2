//! What a port needs that anyone may call: the gateway's, vn-agent's and the syncer's.

mod hello;
mod strangers;

use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::time::Duration;

use anyhow::Context;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpListener, TcpSocket, TcpStream};

pub use self::hello::{MAX_HELLO, read_hello};
pub use self::strangers::{MAX_STRANGERS, Stranger, Strangers};

/// Accepting fails when descriptors run out, and trying again at once would spin.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
const KEEPALIVE_PROBES: u32 = 3;

/// A relayed connection takes two descriptors, and the usual soft limit is 1024.
pub fn raise_descriptor_limit() -> anyhow::Result<()> {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).context("can't raise the limit on open files")
}

/// A socket that has been through [`tune`].
pub fn socket(address: SocketAddr, keepalive_timeout: Duration) -> std::io::Result<TcpSocket> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    tune(&socket, keepalive_timeout)?;
    Ok(socket)
}

/// Makes a TCP socket send at once, and notice within `keepalive_timeout` that its peer has gone.
pub fn tune(socket: &impl AsFd, keepalive_timeout: Duration) -> std::io::Result<()> {
    // There is no TCP_USER_TIMEOUT, which would end a reader that merely pauses.
    let step = (keepalive_timeout / (KEEPALIVE_PROBES + 1)).clamp(Duration::from_secs(1), Duration::from_hours(2));
    let keepalive = TcpKeepalive::new().with_time(step).with_interval(step).with_retries(KEEPALIVE_PROBES);
    let socket = SockRef::from(socket);
    socket.set_tcp_keepalive(&keepalive)?;
    socket.set_tcp_nodelay(true)
}

/// Accepted sockets are like those of [`socket`]. The port can be shared with a successor.
pub fn listen(address: SocketAddr, keepalive_timeout: Duration) -> anyhow::Result<TcpListener> {
    let listen = || {
        let socket = socket(address, keepalive_timeout)?;
        socket.set_reuseaddr(true)?;
        socket.set_reuseport(true)?;
        socket.bind(address)?;
        socket.listen(MAX_STRANGERS as u32)
    };
    listen().with_context(|| format!("can't listen on {address}"))
}

pub async fn accept(listener: &TcpListener) -> (TcpStream, SocketAddr) {
    loop {
        match listener.accept().await {
            Ok(accepted) => return accepted,
            Err(error) => tracing::warn!(%error, "can't accept a connection"),
        }
        tokio::time::sleep(ACCEPT_PAUSE).await;
    }
}
