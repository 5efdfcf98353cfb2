//! What the gateway's tests and benchmarks share.

mod haproxy;
mod rig;
mod sleeper;

use std::io::{self, Read, Write};
use std::net::{IpAddr, SocketAddr, TcpStream};
use std::sync::Arc;

use rustls::{ClientConfig, ClientConnection, RootCertStore};
use socket2::{Domain, Socket, Type};
use vc_harness::DEADLINE;

pub use crate::haproxy::{HaProxy, most_connections};
pub use crate::rig::{DOMAIN, Rig};
pub use crate::sleeper::{behind_the_gateway, pods_of, stage};

/// A real client's first message, for this server name.
#[expect(deprecated, reason = "ring is the provider of the whole workspace")]
pub fn hello(server_name: &str) -> Vec<u8> {
    let config = ClientConfig::builder_with_provider(rustls::crypto::ring::default_provider().into())
        .with_safe_default_protocol_versions()
        .expect("ring has them")
        .with_root_certificates(RootCertStore::empty())
        .with_no_client_auth();
    let name = server_name.to_owned().try_into().expect("a server name");
    let mut bytes = Vec::new();
    ClientConnection::new(Arc::new(config), name).expect("a client").write_tls(&mut bytes).expect("room");
    bytes
}

/// From one of loopback's addresses.
pub fn connect(from: IpAddr, to: SocketAddr) -> io::Result<TcpStream> {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None)?;
    socket.bind(&SocketAddr::new(from, 0).into())?;
    socket.connect(&to.into())?;
    socket.set_tcp_nodelay(true)?;
    socket.set_read_timeout(Some(DEADLINE))?;
    Ok(socket.into())
}

/// Sends a hello, and returns the last byte of the address of the stand-in that has answered and echoed it.
pub fn greet(stream: &mut TcpStream, hello: &[u8]) -> io::Result<u8> {
    stream.write_all(hello)?;
    await_echo(stream, hello)
}

pub fn await_echo(stream: &mut TcpStream, sent: &[u8]) -> io::Result<u8> {
    let mut answer = vec![0; sent.len() + 1];
    stream.read_exact(&mut answer)?;
    assert!(answer[1..] == *sent, "the bytes were changed on their way");
    Ok(answer[0])
}
