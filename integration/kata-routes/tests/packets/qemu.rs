//! A real guest kernel, real systemd, a real tap and real vsock.

use std::fs;
use std::net::{Ipv6Addr, SocketAddr, TcpListener, UdpSocket};
use std::process::Command;
use std::time::Duration;

use kata_routes_integration::{Node, PATIENCE, Pod, Site, Tenant, Wiring, backend, endpoint, endpoints};
use serde_json::json;
use stand_in_shim::Sandbox;
use tokio_util::task::AbortOnDropHandle;
use vc_harness::{Run, assert_contains, eventually, eventually_eq, lab};

use crate::machine::Machine;

const KEY: &str = "/run/kata-routes-guest/identity.pem";
const PORT: u16 = 8080;

/// A pod beside the machine, which takes TCP connections and datagrams.
struct Peer {
    pod: Pod,
    datagrams: UdpSocket,
    _connections: TcpListener,
}

impl Peer {
    fn start(node: &Node, tenant: &Tenant) -> Self {
        let (pod, any) = (Pod::start(node, Wiring::Macvlan, tenant, json!({})), (Ipv6Addr::UNSPECIFIED, PORT));
        let (datagrams, _connections) =
            pod.network.enter(|| (UdpSocket::bind(any).unwrap(), TcpListener::bind(any).unwrap()));
        Self { pod, datagrams, _connections }
    }

    fn targets(&self) -> [SocketAddr; 2] {
        self.pod.addresses().map(|address| SocketAddr::new(address, PORT))
    }

    fn receive(&self, limit: Duration) -> Option<String> {
        let mut buffer = [0; 64];
        self.datagrams.set_read_timeout(Some(limit)).unwrap();
        let length = self.datagrams.recv(&mut buffer).ok()?;
        Some(String::from_utf8_lossy(&buffer[..length]).trim_end().to_owned())
    }
}

fn connect(machine: &Machine, to: SocketAddr, limit: Duration) -> Result<String, String> {
    machine.try_shell(&format!("socat -u /dev/null TCP:{to},connect-timeout={}", limit.as_secs()))
}

fn boot(node: &Node, pod: &Pod) -> Machine {
    let rootfs = Machine::prepare(&node.folder, &["ca.crt"]);
    fs::write(rootfs.join("rig/mac"), pod.mac()).unwrap();
    let mut machine = Machine::boot("systemd", rootfs, &pod.network);
    machine.await_agent();
    // What Kata's agent does, and then a workload.
    machine.shell(&format!(
        "echo 0 >/proc/sys/net/ipv6/conf/eth0/accept_dad; ip link set eth0 up
         ip address add {0}/16 dev eth0; ip address add {1}/64 dev eth0; echo {0}:{PORT} >/tmp/greeting
         setsid socat -U TCP6-LISTEN:{PORT},fork OPEN:/tmp/greeting >/dev/null 2>&1 &",
        pod.address, pod.address6
    ));
    machine
}

#[test]
#[ignore = "slow: boots a kernel under software emulation"]
fn a_virtual_machine_on_a_tap_gets_its_services_over_vsock_and_its_root_cannot_lift_the_firewall() {
    let (mut node, tenant, neighbour) = (Node::with_network(), Tenant::create(), Tenant::create());
    let (mut pod, own) = (Pod::wire(&node, Wiring::Tap), json!([{"podSelector": {}}]));
    let machine = boot(&node, &pod);

    // Nobody has connected yet, so this is how a VM template would be frozen.
    eventually("the unit to start the daemon", || machine.try_shell("test -d /run/kata-routes-guest"));
    machine.shell(&format!("sleep 3; test ! -e {KEY}; date -s 2020-01-01"));

    let policy = json!({"podSelector": {}, "ingress": [{"from": own}], "egress": [{"to": own}]});
    tenant.policy("vc-boundary", policy);
    // The neighbour has no policy, so whatever stops a packet is on the machine's tap.
    neighbour.waive_boundary();
    node.start_firewall("enforce");
    let [friend, twin] = [(); 2].map(|()| Peer::start(&node, &tenant));
    let [stranger, strangers_twin] = [(); 2].map(|()| Peer::start(&node, &neighbour));
    let service = |name| tenant.service(name, json!({}), json!([endpoint(friend.targets()[0], json!({}))])).port(80);
    let web = service("web");

    let agent_url = Some(machine.agent_url());
    let shim = Sandbox { folder: pod.folder.clone(), network_namespace: pod.network.path(), agent_url };
    let _shim = AbortOnDropHandle::new(Site::get().runtime.spawn(shim.serve()));
    pod.schedule(&tenant, json!({}));
    machine.shell("kata-routes gate --wait-for=routes,firewall");
    pod.report_running();
    connect(&machine, web, PATIENCE).unwrap();

    let guest = pod.addresses().map(|address| SocketAddr::new(address, PORT));
    let is_isolated = || {
        for (family, inside) in guest.into_iter().enumerate() {
            connect(&machine, friend.targets()[family], PATIENCE).unwrap();
            assert_eq!(friend.pod.tcp(inside), Ok(guest[0]));
            let refusal = connect(&machine, stranger.targets()[family], Duration::from_secs(2)).unwrap_err();
            assert_contains(&refusal, "timed out");
            assert!(stranger.pod.is_dropped(inside));
        }
    };
    is_isolated();

    // With the daemon away, its port is still not free. It comes back with the key that the node has pinned.
    let taken = machine.try_shell(&format!(
        "mv /usr/bin/kata-routes-guest /tmp; systemctl kill --signal KILL kata-routes-guest.service; sleep 1
         timeout 20 socat -u VSOCK-LISTEN:{} /dev/null",
        vc_proto::VSOCK_PORT
    ));
    assert_contains(&taken.unwrap_err(), "already in use");
    machine.shell(&format!("test -s {KEY}; mv /tmp/kata-routes-guest /usr/bin"));
    let later = service("later");
    eventually("the new daemon to route", || connect(&machine, later, Duration::from_secs(2)));
    machine.shell("nft flush ruleset");
    eventually("the daemon to repair its rules", || connect(&machine, web, Duration::from_secs(2)));
    eventually("its log on the console", || {
        Some(machine.console()).filter(|console| console.contains("\"target\":\"kata_routes_guest")).ok_or("none yet")
    });

    machine.shell("systemctl stop kata-routes-guest.socket kata-routes-guest.service; nft flush ruleset");
    connect(&machine, web, Duration::from_secs(2)).unwrap_err();
    is_isolated();
    let forge = |from: &Peer, to: &Peer| {
        machine.shell(&format!(
            "ip address add {0}/32 dev lo; echo forged | socat -u - UDP:{1},bind={0}; ip address del {0}/32 dev lo",
            from.pod.address,
            to.targets()[0]
        ))
    };
    // The forger must know the MAC addresses, or it is only its ARP that is refused.
    for peer in [&friend, &stranger] {
        machine.shell(&format!("arp -i eth0 -s {} {}", peer.pod.address, peer.pod.mac()));
    }
    forge(&strangers_twin, &stranger);
    forge(&twin, &friend);
    machine.shell(&format!("echo honest | socat -u - UDP:{}", friend.targets()[0]));
    assert_eq!(friend.receive(PATIENCE).as_deref(), Some("honest"));
    assert_eq!(stranger.receive(Duration::from_secs(1)), None);

    // It was the firewall that stopped them.
    node.start_firewall("off");
    eventually("the machine to reach the neighbour", || connect(&machine, stranger.targets()[0], PATIENCE));
    assert_eq!(stranger.pod.tcp(guest[0]), Ok(guest[0]));
    for (from, to) in [(&strangers_twin, &stranger), (&twin, &friend)] {
        eventually_eq("the forgery", Some("forged".to_owned()), || {
            forge(from, to);
            to.receive(Duration::from_secs(1))
        });
    }
}

#[test]
#[ignore = "slow: boots a kernel under software emulation"]
fn both_daemons_speak_af_vsock_in_a_virtual_machine_which_routes_sctp_too() {
    let (site, node, tenant) = (Site::get(), Node::create(), Tenant::create());
    let web = tenant.service("web", json!({}), endpoints([2])).port(80);
    let itself = json!([endpoint("10.0.2.15:0".parse().unwrap(), json!({}))]);
    let signals = tenant.service("signals", json!({"ports": [{"port": 80, "protocol": "SCTP"}]}), itself).port(80);

    let rootfs = Machine::prepare(&node.folder, &["kubeconfig", "apiserver.crt", "ca.crt", "tls.crt", "tls.key"]);
    let sandbox = rootfs.join("run/kata/fixed");
    fs::create_dir_all(&sandbox).unwrap();
    fs::write(rootfs.join("rig/names"), format!("{} {} {web} {signals}\n", node.name, tenant.namespace)).unwrap();
    fs::write(sandbox.join(stand_in_shim::POD_UID), tenant.pod("vm", &node, "kata")).unwrap();

    let mut machine = Machine::boot("loopback", rootfs, &site.network);
    machine.await_halt();
    let console = machine.console();
    for finding in [
        "TLS with the guest failed",
        "Network is unreachable",
        &format!("tcp={}", backend(2)),
        "sctp=associated",
        "diff=The guest holds exactly",
        "trace=The Service shop/signals answers",
    ] {
        assert!(console.contains(finding), "no {finding:?} on the console");
    }
}

#[test]
fn install_refuses_an_image_in_which_nothing_would_start_the_daemon() {
    let rootfs = tempfile::tempdir().unwrap();
    let mut install = Command::new(lab::integration().join("../deploy/kata-guest/install"));
    install.arg(rootfs.path()).arg(lab::folder().join("pki/ca.crt")).arg("/bin/true");
    assert_contains(&install.fails(), "has no kata-containers.target");
    assert_eq!(fs::read_dir(&rootfs).unwrap().count(), 0);

    let units = rootfs.path().join("usr/lib/systemd/system");
    fs::create_dir_all(&units).unwrap();
    fs::write(units.join("kata-containers.target"), "").unwrap();
    install.succeeds();
    assert!(rootfs.path().join("usr/bin/kata-routes-guest").exists());
}
