//! A host that answers probes, and keeps a record of those that reached it.

use std::collections::HashSet;
use std::fs::File;
use std::net::{IpAddr, Ipv6Addr, SocketAddr, TcpListener, UdpSocket};
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicU16, Ordering};
use std::sync::{Arc, Mutex};

use kata_routes_integration::{Host, Site};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use socket2::{Domain, Socket, Type};
use tokio::task::JoinSet;

use crate::packets::{SCTP_INIT, SCTP_INIT_ACK, sctp};

/// Where stations listen. The first is the target of the rig's Services.
pub const PORTS: [u16; 3] = [8080, 8081, 9090];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Protocol {
    Tcp,
    Udp,
    /// Over raw sockets, since not every kernel has SCTP ones: an INIT, and an INIT ACK in reply.
    Sctp,
    Ping,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Record {
    /// A first packet, by its source. A ping's identifier counts as its port.
    Heard(Protocol, SocketAddr),
    /// A reply to one of our own ports that no socket owns.
    Answered(Protocol, u16),
}

pub type Records = Arc<Mutex<HashSet<Record>>>;

pub struct Station {
    pub name: String,
    pub addresses: [IpAddr; 2],
    pub records: Records,
    namespace: File,
    sent: AtomicU16,
    _listeners: JoinSet<()>,
}

impl Station {
    pub fn on(host: &Host, name: String) -> Self {
        let (records, mut listeners) = (Records::default(), JoinSet::new());
        host.network.enter(|| {
            let _context = Site::get().runtime.enter();
            for port in PORTS {
                listeners.spawn(accept(TcpListener::bind((Ipv6Addr::UNSPECIFIED, port)).unwrap()));
                listeners.spawn(echo(UdpSocket::bind((Ipv6Addr::UNSPECIFIED, port)).unwrap(), records.clone()));
            }
            for protocol in [Protocol::Tcp, Protocol::Sctp, Protocol::Ping] {
                for address in host.addresses() {
                    listeners.spawn(overhear(raw_socket(protocol, address), protocol, records.clone()));
                }
            }
        });
        let namespace = File::open(host.network.path()).unwrap();
        Self { name, addresses: host.addresses(), records, namespace, sent: AtomicU16::new(0), _listeners: listeners }
    }

    /// Sockets that `work` makes stay in its namespace.
    pub fn inside<T>(&self, work: impl FnOnce() -> T) -> T {
        let enter = |file: &File| move_into_link_name_space(file.as_fd(), Some(LinkNameSpaceType::Network)).unwrap();
        let home = File::open("/proc/thread-self/ns/net").unwrap();
        enter(&self.namespace);
        let result = work();
        enter(&home);
        result
    }

    /// Its own address of that family.
    pub fn address_like(&self, other: IpAddr) -> IpAddr {
        self.addresses[usize::from(other.is_ipv6())]
    }

    /// Below the ephemeral range, and not used for a long while.
    pub fn fresh_port(&self) -> u16 {
        12_000 + self.sent.fetch_add(1, Ordering::Relaxed) % 16_384
    }

    pub fn has(&self, record: Record) -> bool {
        self.records.lock().unwrap().contains(&record)
    }

    pub fn forget(&self) {
        self.records.lock().unwrap().clear();
    }

    pub fn has_heard_from(&self, other: &Self) -> bool {
        let is_theirs = |record: &Record| matches!(record, Record::Heard(_, it) if other.addresses.contains(&it.ip()));
        self.records.lock().unwrap().iter().any(is_theirs)
    }
}

/// In the calling thread's namespace. The type only lends its `send_to` and `recv_from`.
pub fn raw_socket(protocol: Protocol, family: IpAddr) -> UdpSocket {
    let number = match protocol {
        Protocol::Tcp => socket2::Protocol::TCP,
        Protocol::Udp => socket2::Protocol::UDP,
        Protocol::Sctp => socket2::Protocol::SCTP,
        Protocol::Ping if family.is_ipv4() => socket2::Protocol::ICMPV4,
        Protocol::Ping => socket2::Protocol::ICMPV6,
    };
    Socket::new(Domain::for_address((family, 0).into()), Type::RAW, Some(number)).unwrap().into()
}

/// What a raw socket read, without the header that it includes for IPv4.
pub fn transport(packet: &[u8], from: SocketAddr) -> &[u8] {
    &packet[if from.is_ipv4() { usize::from(packet[0] & 15) * 4 } else { 0 }..]
}

fn asynchronous(socket: UdpSocket) -> tokio::net::UdpSocket {
    socket.set_nonblocking(true).unwrap();
    socket.try_into().unwrap()
}

async fn accept(listener: TcpListener) {
    listener.set_nonblocking(true).unwrap();
    let (listener, mut connections) = (tokio::net::TcpListener::try_from(listener).unwrap(), JoinSet::new());
    while let Ok((mut stream, _)) = listener.accept().await {
        connections.spawn(async move { tokio::io::copy(&mut stream, &mut tokio::io::sink()).await });
        while connections.try_join_next().is_some() {}
    }
}

async fn echo(socket: UdpSocket, records: Records) {
    let (socket, mut datagram) = (asynchronous(socket), vec![0; 8192]);
    while let Ok((length, from)) = socket.recv_from(&mut datagram).await {
        let source = SocketAddr::new(from.ip().to_canonical(), from.port());
        records.lock().unwrap().insert(Record::Heard(Protocol::Udp, source));
        let _ = socket.send_to(&datagram[..length], from).await;
    }
}

/// A SYN counts even if its answer is lost.
async fn overhear(socket: UdpSocket, protocol: Protocol, records: Records) {
    let (socket, mut packet) = (asynchronous(socket), [0; 128]);
    while let Ok((length, from)) = socket.recv_from(&mut packet).await {
        let header = transport(&packet[..length], from);
        let word = |at: usize| u16::from_be_bytes([header[at], header[at + 1]]);
        let heard = |port| Record::Heard(protocol, (from.ip(), port).into());
        let record = match (protocol, header.first(), header.get(12), header.get(13)) {
            (Protocol::Tcp, _, _, Some(flags)) if flags & 0x12 == 0x02 => heard(word(0)),
            (Protocol::Sctp, _, Some(&SCTP_INIT), _) => {
                let _ = socket.send_to(&sctp(word(2), word(0), SCTP_INIT_ACK), from).await;
                heard(word(0))
            }
            (Protocol::Sctp, _, Some(&SCTP_INIT_ACK), _) => Record::Answered(protocol, word(2)),
            (Protocol::Ping, Some(8 | 128), ..) => heard(word(4)),
            (Protocol::Ping, Some(0 | 129), ..) => Record::Answered(protocol, word(4)),
            _ => continue,
        };
        records.lock().unwrap().insert(record);
    }
}
