//! Which packets get through. Allowed means that the answer came back, and refused that the receiver saw nothing.

use std::fmt::{self, Debug};
use std::io::{Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use kata_routes_integration::PATIENCE;
use socket2::{Domain, Socket, Type};
use vc_harness::eventually;

use crate::packets::{SCTP_INIT, checksummed, sctp};
use crate::station::{PORTS, Protocol, Record, Station, raw_socket};

/// For a refused packet to show up after all, once later ones have been answered.
pub const GRACE: Duration = Duration::from_millis(50);
const PAUSE: Duration = Duration::from_millis(5);

#[derive(Clone, Copy)]
pub struct Probe<'a> {
    pub from: &'a Station,
    pub to: &'a Station,
    pub protocol: Protocol,
    /// That of `to`, or of a Service.
    pub address: SocketAddr,
    /// Of a datagram and its answer.
    pub bytes: usize,
}

impl Debug for Probe<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { from, to, protocol, address, bytes } = self;
        write!(f, "{} -> {}: {protocol:?} to {address}, {bytes} bytes", from.name, to.name)
    }
}

/// TCP, UDP and SCTP to each of these addresses.
pub fn probes_via<'a>(from: &'a Station, to: &'a Station, addresses: &[IpAddr], port: u16) -> Vec<Probe<'a>> {
    let each = |address: &IpAddr| {
        let address = SocketAddr::new(*address, port);
        [Protocol::Tcp, Protocol::Udp, Protocol::Sctp].map(|protocol| Probe { from, to, protocol, address, bytes: 1 })
    };
    addresses.iter().flat_map(each).collect()
}

/// TCP, UDP and SCTP, over both families.
pub fn probes<'a>(from: &'a Station, to: &'a Station) -> Vec<Probe<'a>> {
    probes_via(from, to, &to.addresses, PORTS[0])
}

/// One protocol, over IPv4 and then IPv6.
pub fn probes_of<'a>(protocol: Protocol, from: &'a Station, to: &'a Station) -> [Probe<'a>; 2] {
    to.addresses.map(|address| Probe { from, to, protocol, address: (address, PORTS[0]).into(), bytes: 1 })
}

impl<'a> Probe<'a> {
    /// Starts a new flow. An error is no more than a packet that was dropped early.
    pub fn send(self) -> Attempt<'a> {
        let (port, ip) = (self.from.fresh_port(), self.address.ip());
        let source = SocketAddr::new(self.from.address_like(ip), port);
        self.to.records.lock().unwrap().remove(&Record::Heard(self.protocol, source));
        self.from.records.lock().unwrap().remove(&Record::Answered(self.protocol, port));
        let socket = self.from.inside(|| {
            let packet = match self.protocol {
                Protocol::Tcp => return Some(self.connect(Type::STREAM, port)),
                Protocol::Udp => return Some(self.connect(Type::DGRAM, port)),
                Protocol::Sctp => sctp(port, self.address.port(), SCTP_INIT),
                Protocol::Ping => {
                    let kind = if ip.is_ipv4() { 8 } else { 128 };
                    checksummed([[kind, 0], [0, 0], port.to_be_bytes(), [0, 1]].concat(), 2, &[])
                }
            };
            let _ = raw_socket(self.protocol, ip).send_to(&packet, (ip, 0));
            None
        });
        Attempt { probe: self, source, socket }
    }

    /// The kernel chooses the source address, as it does for a kubelet.
    fn connect(self, kind: Type, port: u16) -> Socket {
        let socket = Socket::new(Domain::for_address(self.address), kind.nonblocking(), None).unwrap();
        let any: IpAddr =
            if self.address.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
        socket.set_linger(Some(Duration::ZERO)).unwrap();
        socket.bind(&SocketAddr::new(any, port).into()).unwrap();
        let _ = socket.connect(&self.address.into());
        if kind == Type::DGRAM {
            let _ = socket.send(&vec![0; self.bytes]);
        }
        socket
    }
}

pub struct Attempt<'a> {
    probe: Probe<'a>,
    source: SocketAddr,
    socket: Option<Socket>,
}

impl Attempt<'_> {
    /// Once it has said yes, don't ask again.
    pub fn is_answered(&self) -> bool {
        let Probe { protocol, bytes, from, .. } = self.probe;
        match self.socket.as_ref() {
            Some(socket) if protocol == Protocol::Tcp => socket.peer_addr().is_ok(),
            Some(mut socket) => socket.read(&mut vec![0; bytes]).is_ok_and(|length| length == bytes),
            None => from.has(Record::Answered(protocol, self.source.port())),
        }
    }

    pub fn has_arrived(&self) -> bool {
        self.probe.to.has(Record::Heard(self.probe.protocol, self.source)) || self.is_answered()
    }
}

/// Those that get no answer, though they are repeated.
fn unanswered<'a>(probes: &[Probe<'a>]) -> Vec<Probe<'a>> {
    let (mut left, started, mut limit) = (probes.to_vec(), Instant::now(), Duration::from_millis(250));
    while !left.is_empty() && started.elapsed() < PATIENCE {
        let (mut attempts, sent) = (Vec::from_iter(left.iter().map(|probe| probe.send())), Instant::now());
        while !attempts.is_empty() && sent.elapsed() < limit {
            sleep(PAUSE);
            attempts.retain(|attempt| !attempt.is_answered());
        }
        (left, limit) = (attempts.iter().map(|attempt| attempt.probe).collect(), (limit * 2).min(PATIENCE / 4));
    }
    left
}

/// The allowed probes are the control: they leave after the refused ones, and are awaited.
fn compare(allowed: &[Probe], refused: &[Probe]) -> Result<(), String> {
    assert!(!allowed.is_empty(), "silence alone proves nothing");
    let (mut attempts, mut lost) = (Vec::new(), Vec::new());
    for _ in 0..2 {
        if lost.is_empty() {
            attempts.extend(refused.iter().map(|probe| probe.send()));
            lost = unanswered(allowed);
        }
    }
    sleep(GRACE);
    let leaks = attempts.iter().filter(|it| it.has_arrived()).map(|it| format!("\n  got through: {:?}", it.probe));
    let faults: String = lost.iter().map(|probe| format!("\n  no answer: {probe:?}")).chain(leaks).collect();
    if faults.is_empty() { Ok(()) } else { Err(faults) }
}

#[track_caller]
pub fn check(when: &str, allowed: &[Probe], refused: &[Probe]) {
    if let Err(faults) = compare(allowed, refused) {
        panic!("{when}:{faults}");
    }
}

/// For a change that no marker can follow.
#[track_caller]
pub fn check_eventually(what: &str, allowed: &[Probe], refused: &[Probe]) {
    eventually(what, || compare(allowed, refused));
}

/// Sends the probes again and again while `work` runs. None may arrive.
#[track_caller]
pub fn refused_throughout(what: &str, probes: &[Probe], work: impl FnOnce() + Send) {
    probes.iter().for_each(|probe| probe.to.forget());
    thread::scope(|scope| {
        let worker = scope.spawn(work);
        for probe in probes.iter().cycle().take_while(|_| !worker.is_finished()) {
            probe.send();
            sleep(Duration::from_millis(1));
        }
    });
    sleep(GRACE);
    for Probe { from, to, .. } in probes {
        assert!(!to.has_heard_from(from), "{what}: {} reached {}", from.name, to.name);
    }
}

/// Both ends of a TCP connection.
pub struct Line {
    name: String,
    client: TcpStream,
    server: TcpStream,
}

impl Line {
    /// One for each family.
    pub fn open(from: &Station, to: &Station) -> [Self; 2] {
        to.addresses.map(|address| {
            let listener = to.inside(|| TcpListener::bind((address, 0))).unwrap();
            let name = format!("the connection from {} to {} at {address}", from.name, to.name);
            let client = from.inside(|| TcpStream::connect_timeout(&listener.local_addr().unwrap(), PATIENCE));
            Self { client: client.expect(&name), server: listener.accept().unwrap().0, name }
        })
    }

    /// The server speaks first, so that nothing from the client can have reopened the way.
    #[track_caller]
    pub fn assert_carries(&self, when: &str) {
        for (speaker, mut from, mut to) in
            [("server", &self.server, &self.client), ("client", &self.client, &self.server)]
        {
            to.set_read_timeout(Some(PATIENCE)).unwrap();
            let carried = from.write_all(b"?").and_then(|()| to.read_exact(&mut [0]));
            assert!(carried.is_ok(), "{when}: {} carries nothing from its {speaker}: {carried:?}", self.name);
        }
    }

    /// A table that is younger than the connection learns of it from its client.
    #[track_caller]
    pub fn assert_resumes(&self, when: &str) {
        self.server.set_read_timeout(Some(PATIENCE)).unwrap();
        let carried = (&self.client).write_all(b"?").and_then(|()| (&self.server).read_exact(&mut [0]));
        assert!(carried.is_ok(), "{when}: {} carries nothing from its client: {carried:?}", self.name);
        self.assert_carries(when);
    }

    pub fn speak(&self) {
        [&self.client, &self.server].into_iter().for_each(|mut end| end.write_all(b"?").unwrap());
    }

    #[track_caller]
    pub fn assert_silent(&self) {
        for mut end in [&self.client, &self.server] {
            end.set_nonblocking(true).unwrap();
            assert!(end.read_exact(&mut [0]).is_err(), "{} still carries data", self.name);
        }
    }
}
