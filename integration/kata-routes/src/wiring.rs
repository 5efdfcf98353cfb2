//! The ways in which network plugins and Kata attach a pod, and the router that joins the nodes.

use std::net::{Ipv4Addr, Ipv6Addr};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU8, Ordering};

use crate::host::{BRIDGE, addresses};
use crate::{Host, NetworkNamespace, Site};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wiring {
    /// runc, with a veth whose peer is in the node's namespace.
    Routed,
    /// runc, with a macvlan on the site's bridge.
    Macvlan,
    /// Kata's `tcfilter` on the site's bridge, past the node. A veth stands in for the tap, a namespace for the guest.
    Tcfilter,
    /// The same with a real tap, for a machine that the caller starts. `network` is the sandbox's namespace.
    Tap,
    /// A guest whose device never shows in its sandbox, as with VFIO.
    Passthrough,
}

impl Wiring {
    pub fn is_kata(self) -> bool {
        matches!(self, Self::Tcfilter | Self::Tap | Self::Passthrough)
    }
}

const MIRROR: &str = "ip link set tap0_kata up
    printf '%s\n' 'qdisc add dev eth0 ingress' 'qdisc add dev tap0_kata ingress' \
      'filter add dev eth0 parent ffff: protocol all u32 match u8 0 0 action mirred egress redirect dev tap0_kata' \
      'filter add dev tap0_kata parent ffff: protocol all u32 match u8 0 0 action mirred egress redirect dev eth0' |
      tc -batch -";

/// It checks no source address, so that only the firewall does.
const FORWARD: &str = "sysctl -q net.ipv4.ip_forward=1 net.ipv6.conf.all.forwarding=1 net.ipv4.conf.all.rp_filter=0 \
    net.ipv4.conf.default.rp_filter=0 net.ipv4.conf.eth0.rp_filter=0";

/// It sends no redirects, and drops in silence what it has no route for.
static ROUTER: LazyLock<Host> = LazyLock::new(|| {
    let router = Host::create();
    router.network.shell(&format!(
        "{FORWARD} net.ipv4.conf.all.send_redirects=0 net.ipv4.conf.eth0.send_redirects=0
         ip route add blackhole default; ip -6 route add blackhole default
         nft 'add table ip6 quiet; add chain ip6 quiet out {{ type filter hook output priority 0; }}
              add rule ip6 quiet out icmpv6 type nd-redirect drop'"
    ));
    router
});

/// The router on the site's bridge that leads to every node's routed pods.
pub fn gateway() -> (Ipv4Addr, Ipv6Addr) {
    (ROUTER.address, ROUTER.address6)
}

fn default_routes((router, router6): (Ipv4Addr, Ipv6Addr)) -> String {
    format!("ip route add default via {router}; ip route add default via {router6}")
}

/// A host that is no pod, and has a route to all of them.
pub fn outside_host() -> Host {
    let host = Host::create();
    host.network.shell(&default_routes(gateway()));
    host
}

/// The sandbox keeps its interface and addresses, and the guest gets the same.
pub(crate) fn behind_tcfilter(sandbox: Host) -> Host {
    let guest = NetworkNamespace::new("");
    let (mac, id) = (sandbox.mac(), guest.id());
    sandbox
        .network
        .shell(&format!("ip link add tap0_kata type veth peer name eth0 address {mac} netns {id}\n{MIRROR}"));
    guest.shell(&sandbox.bridge_settings());
    sandbox.behind(guest)
}

/// A node's own namespace. It has a second port on the bridge, `trunk`, for macvlans.
pub(crate) struct NodeNetwork {
    pub host: Host,
    /// That of its routed pods.
    subnet: u8,
}

impl NodeNetwork {
    pub fn create() -> Self {
        static SUBNETS: AtomicU8 = AtomicU8::new(1);
        let (subnet, host) = (SUBNETS.fetch_add(1, Ordering::Relaxed), outside_host());
        assert!(subnet < 96, "the next subnet is that of the Services");
        let (Host { address, address6, number, .. }, id) = (&host, host.network.id());
        Site::get().network.shell(&format!("ip link add trunk{number} master vpc up type veth peer trunk netns {id}"));
        host.network.shell(&format!(
            "{FORWARD} net.ipv6.conf.trunk.disable_ipv6=1 net.ipv4.conf.trunk.arp_ignore=8; ip link set trunk up
             ip route add blackhole 10.{subnet}.0.0/16; ip route add blackhole fd00:{subnet}::/64"
        ));
        ROUTER.network.shell(&format!(
            "ip route add 10.{subnet}.0.0/16 via {address}; ip route add fd00:{subnet}::/64 via {address6}"
        ));
        Self { host, subnet }
    }

    pub fn attach(&self, wiring: Wiring, number: u16) -> Host {
        let host = match wiring {
            Wiring::Routed => return self.routed(number),
            Wiring::Macvlan => self.macvlan(number),
            Wiring::Tcfilter => behind_tcfilter(Host::on_bridge(number)),
            Wiring::Tap => {
                let sandbox = Host::on_bridge(number);
                sandbox.network.shell(&format!("ip tuntap add tap0_kata mode tap\n{MIRROR}"));
                sandbox
            }
            Wiring::Passthrough => {
                let (mut host, empty) = (Host::on_bridge(number), NetworkNamespace::new(""));
                let guest = std::mem::replace(&mut host.network, empty);
                host.behind(guest)
            }
        };
        host.network.shell(&default_routes(gateway()));
        host
    }

    /// As the `ptp` plugin does it.
    fn routed(&self, number: u16) -> Host {
        let (pod, (near, near6)) = (Host::unplugged(self.subnet, number), addresses(self.subnet, 1));
        let (Host { address, address6, .. }, mac, id) = (&pod, pod.mac(), pod.network.id());
        self.host.network.shell(&format!(
            "printf '%s\n' 'link add pod{number} up type veth peer name eth0 address {mac} netns {id}' \
               'address add {near}/32 dev pod{number}' 'address add {near6}/128 dev pod{number}' \
               'route add {address} dev pod{number}' 'route add {address6} dev pod{number}' | ip -batch -"
        ));
        pod.network.shell(&format!(
            "printf '%s\n' 'link set lo up' 'link set eth0 up' \
               'address add {address}/32 dev eth0' 'address add {address6}/128 dev eth0' \
               'route add {near} dev eth0' 'route add {near6} dev eth0' \
               'route add default via {near}' 'route add default via {near6}' | ip -batch -"
        ));
        pod
    }

    fn macvlan(&self, number: u16) -> Host {
        let pod = Host::unplugged(BRIDGE, number);
        let (mac, id) = (pod.mac(), pod.network.id());
        self.host
            .network
            .shell(&format!("ip link add link trunk address {mac} netns {id} name eth0 type macvlan mode bridge"));
        pod.network.shell(&pod.bridge_settings());
        pod
    }
}
