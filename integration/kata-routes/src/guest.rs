//! A guest: a network namespace on the site's bridge, with a pod, a stand-in shim and the real guest daemon.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpStream, UdpSocket};
use std::ops::Deref;
use std::time::Duration;

use serde_json::{Value, json};
use stand_in_shim::{POD_UID, Sandbox};
use tokio_util::task::AbortOnDropHandle;
use vc_harness::{Background, eventually, eventually_eq};

use crate::{NetworkNamespace, Node, Site, Tenant, backend, endpoints, start};

/// For an answer that must come. Silence is given a second.
const PATIENCE: Duration = Duration::from_secs(20);

/// It has routes to the backends and to load balancers, and none to the Service ranges.
pub struct Host {
    pub network: NetworkNamespace,
    pub address: Ipv4Addr,
}

impl Host {
    pub fn create() -> Self {
        let (site, network) = (Site::get(), NetworkNamespace::new(""));
        let number = site.number();
        let (address, path) = (Ipv4Addr::from_bits(0x0ac9_0000 + u32::from(number)), network.path());
        site.network.shell(&format!(
            "ip link add host{number} master vpc up type veth peer name eth0 netns {}",
            path.iter().nth(2).expect("a PID").display()
        ));
        network.shell(&format!(
            "printf '%s\n' 'link set lo up' 'link set eth0 up' \
               'address add {address}/16 dev eth0' 'address add fd00:201::{number:x}/64 dev eth0' \
               'route add 10.200.0.0/16 via 10.201.0.1' 'route add 10.202.0.0/16 via 10.201.0.1' \
               'route add fd00:200::/64 via fd00:201::1' | ip -batch -"
        ));
        Self { network, address }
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

pub struct Guest {
    pub pod: String,
    pub sandbox: Sandbox,
    pub daemon: Option<Background>,
    host: Host,
    _shim: AbortOnDropHandle<()>,
}

impl Guest {
    /// A sandbox with no pod and no daemon.
    pub fn sandbox(node: &Node) -> Self {
        let (site, host) = (Site::get(), Host::create());
        let pod = format!("pod-{}", site.number());
        let folder = node.folder.join("go").join(&pod);
        fs::create_dir(&folder).expect("a folder");
        let sandbox = Sandbox { folder, network_namespace: host.network.path(), agent_url: None };
        let serve = sandbox.clone().serve();
        let shim = AbortOnDropHandle::new(site.runtime.spawn(async { serve.await.expect("the shim serves") }));
        Self { pod, sandbox, daemon: None, host, _shim: shim }
    }

    /// Makes the pod, after which the node's daemon finds the sandbox.
    pub fn schedule(&self, node: &Node, tenant: &Tenant, class: &str) {
        // The UID is known only afterwards, which is also when a real runtime hears of the pod.
        fs::write(self.sandbox.folder.join(POD_UID), tenant.pod(&self.pod, node, class)).expect("room for it");
    }

    /// A pod of the RuntimeClass `kata`, or of `stock`, which has no daemon.
    pub fn boot(node: &Node, tenant: &Tenant, class: &str) -> Self {
        let mut guest = Self::sandbox(node);
        if class == "kata" {
            guest.start_daemon("ca.crt");
        }
        guest.schedule(node, tenant, class);
        guest
    }

    /// Kills the one that runs. `ca` is a file of the site.
    pub fn start_daemon(&mut self, ca: &str) {
        self.daemon = None;
        let words = self.sandbox.guest_daemon(&Site::get().folder.join(ca));
        self.daemon = Some(start(&words, &self.sandbox.folder.join("log")));
    }

    pub fn status(&self, node: &Node) -> Value {
        node.status().into_iter().find(|guest| guest["pod"] == self.pod).unwrap_or_default()
    }

    /// Waits until the guest has every earlier change. Watches keep their order, so a newer Service proves it.
    pub fn settle(&self, node: &Node, tenant: &Tenant) {
        let marker = tenant.service(&format!("marker-{}", Site::get().number()), json!({}), endpoints([1]));
        eventually("the guest to catch up", || {
            let connection = self.connect_within(Duration::from_millis(100), marker.port(80));
            connection.map(|it| assert_eq!(it.backend, backend(1))).map_err(|_| self.status(node))
        });
        eventually_eq("the acknowledgement", "synced", || self.status(node)["state"].take());
    }
}

impl Deref for Guest {
    type Target = Host;

    fn deref(&self) -> &Host {
        &self.host
    }
}

impl Drop for Guest {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}:\n{}", self.pod, fs::read_to_string(self.sandbox.folder.join("log")).unwrap_or_default());
        }
    }
}
