//! Tries an address as a workload would.

use std::io;
use std::time::Duration;

use kata_routes_table::{Frontend, Protocol};
use socket2::{Domain, Socket, Type};
use tokio::io::Interest;
use tokio::net::{TcpSocket, UdpSocket};
use vc_proto::probe_reply::Outcome;

use crate::NetworkNamespace;

/// Long enough for a lost SYN to be sent again.
const PATIENCE: Duration = Duration::from_millis(1500);

/// From `namespace`, or else from the caller's own.
pub async fn probe(namespace: Option<&NetworkNamespace>, target: Frontend) -> Outcome {
    let kind = if target.protocol == Protocol::Udp { Type::DGRAM } else { Type::STREAM };
    let protocol = socket2::Protocol::from(target.protocol as i32);
    let open = || Socket::new(Domain::for_address(target.socket()), kind.nonblocking(), Some(protocol));
    let Ok(socket) = namespace.map_or_else(open, |namespace| namespace.enter(open)) else {
        return Outcome::Unsupported;
    };
    match tokio::time::timeout(PATIENCE, contact(socket, target)).await {
        Ok(Ok(())) => Outcome::Answered,
        Ok(Err(error)) => match error.kind() {
            // Netfilter tells a local UDP sender that it may not.
            io::ErrorKind::ConnectionRefused | io::ErrorKind::PermissionDenied => Outcome::Refused,
            _ => Outcome::Unreachable,
        },
        Err(_) => Outcome::Silent,
    }
}

async fn contact(socket: Socket, target: Frontend) -> io::Result<()> {
    if target.protocol != Protocol::Udp {
        // An SCTP stream socket connects just as a TCP one does.
        return TcpSocket::from_std_stream(socket.into()).connect(target.socket()).await.map(drop);
    }
    let socket = UdpSocket::from_std(socket.into())?;
    socket.connect(target.socket()).await?;
    socket.send(&[]).await?;
    socket.ready(Interest::READABLE | Interest::ERROR).await?;
    socket.take_error()?.map_or(Ok(()), Err)
}
