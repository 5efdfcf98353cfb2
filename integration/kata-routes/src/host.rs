//! A network namespace with addresses, and connections from it.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream, UdpSocket};
use std::time::Duration;

use crate::{NetworkNamespace, Site};

/// For an answer that must come. Silence is given a second.
pub const PATIENCE: Duration = Duration::from_secs(20);

pub struct Host {
    /// Where its programs run.
    pub network: NetworkNamespace,
    pub address: Ipv4Addr,
    pub address6: Ipv6Addr,
    /// Its addresses end in this.
    pub number: u16,
    /// What a guest is behind.
    outer: Option<NetworkNamespace>,
}

impl Host {
    /// On the site's bridge. It has routes to the backends and to load balancers, and none to the Service ranges.
    pub fn create() -> Self {
        Self::on_bridge(Site::get().number())
    }

    pub(crate) fn on_bridge(number: u16) -> Self {
        let host = Self::unplugged(BRIDGE, number);
        Site::get().network.shell(&format!(
            "ip link add host{number} master vpc up type veth peer name eth0 address {} netns {}",
            host.mac(),
            host.network.id()
        ));
        host.network.shell(&host.bridge_settings());
        host
    }

    /// Its addresses will be in 10.SUBNET.0.0/16 and fd00:SUBNET::/64.
    pub(crate) fn unplugged(subnet: u8, number: u16) -> Self {
        let (address, address6) = addresses(subnet, number);
        Self { network: NetworkNamespace::new(""), address, address6, number, outer: None }
    }

    pub(crate) fn bridge_settings(&self) -> String {
        let Self { address, address6, .. } = self;
        format!(
            "printf '%s\n' 'link set lo up' 'link set eth0 up' \
               'address add {address}/16 dev eth0' 'address add {address6}/64 dev eth0' \
               'route add 10.200.0.0/16 via 10.201.0.1' 'route add 10.202.0.0/16 via 10.201.0.1' \
               'route add fd00:200::/64 via fd00:201::1' | ip -batch -"
        )
    }

    /// Its programs move to a new namespace, and the present one becomes their sandbox's.
    pub(crate) fn behind(self, inner: NetworkNamespace) -> Self {
        Self { outer: Some(self.network), network: inner, ..self }
    }

    /// The namespace that the container runtime knows.
    pub fn sandbox_network(&self) -> &NetworkNamespace {
        self.outer.as_ref().unwrap_or(&self.network)
    }

    pub fn addresses(&self) -> [IpAddr; 2] {
        [self.address.into(), self.address6.into()]
    }

    pub fn mac(&self) -> String {
        let [high, low] = self.number.to_be_bytes();
        format!("02:00:00:01:{high:02x}:{low:02x}")
    }

    pub fn connect_within(&self, limit: Duration, to: SocketAddr) -> io::Result<Connection> {
        self.network.enter(|| Connection::open(to, limit))
    }

    /// The backend that a new TCP connection reaches.
    pub fn tcp(&self, to: SocketAddr) -> Result<SocketAddr, ErrorKind> {
        self.connect_within(PATIENCE, to).map(|connection| connection.backend).map_err(|error| error.kind())
    }

    pub fn is_dropped(&self, to: SocketAddr) -> bool {
        self.connect_within(Duration::from_secs(1), to).is_err_and(|error| error.kind() == ErrorKind::TimedOut)
    }

    /// How many of `count` new connections each backend gets.
    pub fn spread(&self, to: SocketAddr, count: usize) -> BTreeMap<SocketAddr, usize> {
        let mut shares = BTreeMap::new();
        self.network.enter(|| {
            for _ in 0..count {
                *shares.entry(Connection::open(to, PATIENCE).expect("a connection").backend).or_default() += 1;
            }
        });
        shares
    }

    /// The backends in use. Missing one of five has a chance of 10^-19.
    pub fn reached(&self, to: SocketAddr) -> Vec<SocketAddr> {
        self.spread(to, 200).into_keys().collect()
    }

    pub fn udp(&self, to: SocketAddr) -> Flow {
        let socket = self.network.enter(|| UdpSocket::bind(if to.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" }));
        let socket = socket.expect("a socket");
        socket.connect(to).expect("a route");
        Flow(socket)
    }
}

pub struct Connection {
    pub backend: SocketAddr,
    stream: BufReader<TcpStream>,
}

impl Connection {
    /// From the calling thread's namespace.
    pub fn open(to: SocketAddr, limit: Duration) -> io::Result<Self> {
        let (mut stream, mut line) = (BufReader::new(TcpStream::connect_timeout(&to, limit)?), String::new());
        stream.get_ref().set_read_timeout(Some(PATIENCE))?;
        stream.read_line(&mut line)?;
        Ok(Self { backend: line.trim().parse().map_err(io::Error::other)?, stream })
    }

    pub fn echoes(&mut self) -> bool {
        let mut line = String::new();
        self.stream.get_mut().write_all(b"echo\n").and_then(|()| self.stream.read_line(&mut line)).is_ok()
            && line == "echo\n"
    }
}

/// One UDP socket, and so one conntrack entry.
pub struct Flow(UdpSocket);

impl Flow {
    pub fn ask(&self) -> Result<SocketAddr, ErrorKind> {
        self.ask_within(PATIENCE)
    }

    pub fn ask_within(&self, limit: Duration) -> Result<SocketAddr, ErrorKind> {
        let mut reply = [0; 64];
        let length = self.0.take_error().and(self.0.set_read_timeout(Some(limit))).and_then(|()| {
            self.0.send(b"?")?;
            self.0.recv(&mut reply)
        });
        String::from_utf8_lossy(&reply[..length.map_err(|error| error.kind())?])
            .parse()
            .map_err(|_| ErrorKind::InvalidData)
    }
}

/// The subnet of the site's bridge.
pub(crate) const BRIDGE: u8 = 201;

pub fn addresses(subnet: u8, number: u16) -> (Ipv4Addr, Ipv6Addr) {
    let [high, low] = number.to_be_bytes();
    (Ipv4Addr::new(10, subnet, high, low), format!("fd00:{subnet}::{number:x}").parse().expect("an address"))
}
