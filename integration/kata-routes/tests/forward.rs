//! `kubectl port-forward` into Kata pods of the lab, with real kubectl and the chart's daemons. The shim is a stand-in.

#![expect(clippy::unwrap_used, reason = "the helpers of tests may panic too")]

use std::fs;
use std::io::{ErrorKind, Read, Write};
use std::net::{Ipv4Addr, Ipv6Addr, Shutdown, TcpListener, TcpStream};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::Command;
use std::sync::RwLock;
use std::thread;
use std::time::Duration;

use kata_routes_integration::forwarding::{LabPod, Transport};
use kata_routes_integration::start;
use serde_json::{Value, json};
use stand_in_shim::GUEST_SOCKET;
use vc_harness::lab::{self, NODES};
use vc_harness::{Cluster, Run, SYSTEM_NAMESPACE, assert_contains, eventually, eventually_eq};

const TRANSPORTS: [Transport; 2] = [Transport::Spdy, Transport::WebSocket];
const SOCKET: &str = "/run/kata-routes-forward/forward.sock";

/// One test restarts it, which would end the sessions of the others.
static NODE_DAEMON: RwLock<()> = RwLock::new(());

fn guest(name: &str) -> LabPod {
    LabPod::start(name, Some("kata")).ready()
}

fn port(listener: &TcpListener) -> u16 {
    listener.local_addr().unwrap().port()
}

/// No two words are alike, so nothing can be lost, repeated or reordered unseen.
fn numbers(from: u32, mebibytes: u32) -> Vec<u8> {
    (from..from + (mebibytes << 18)).flat_map(u32::to_be_bytes).collect()
}

fn read_all(mut stream: &TcpStream) -> Vec<u8> {
    let mut bytes = Vec::new();
    stream.read_to_end(&mut bytes).unwrap();
    bytes
}

fn carries(mut from: &TcpStream, mut to: &TcpStream, bytes: &[u8]) -> bool {
    let mut arrived = vec![0; bytes.len()];
    thread::scope(|scope| {
        scope.spawn(move || from.write_all(bytes).unwrap());
        to.read_exact(&mut arrived).unwrap();
    });
    arrived == bytes
}

/// Writes until every buffer on the way is full.
fn stall(mut stream: &TcpStream) {
    stream.set_write_timeout(Some(Duration::from_secs(2))).unwrap();
    let error = (0..1024).find_map(|_| stream.write_all(&[0; 1 << 18]).err());
    assert_eq!(error.expect("less than 256 MiB is buffered").kind(), ErrorKind::WouldBlock);
}

fn kata_routes(pod: &LabPod, arguments: &[&str]) -> Command {
    let mut command = Cluster::super_cluster().program("kata-routes");
    command.args(arguments).args(["-n", &pod.super_namespace]);
    command
}

/// Null until the daemon has seen the pod.
fn status(pod: &LabPod) -> Value {
    let all = eventually("the daemon", || kata_routes(pod, &["status", "-ojson"]).attempt());
    serde_json::from_str::<Value>(&all).unwrap()[0].clone()
}

/// A new Service that leads to the pod itself has to arrive in its kernel.
fn assert_routes_follow(pod: &LabPod) {
    pod.namespace.kubectl(&["exec", &pod.name, "--", "sh", "-c", "echo hello >/tmp/index.html; httpd -p 8080 -h /tmp"]);
    pod.namespace.kubectl(&["expose", "pod", &pod.name, "--name=web", "--port=80", "--target-port=8080"]);
    let fetch = || pod.namespace.exec(&pod.name, "timeout 5 wget -qO- web");
    eventually_eq("the new Service", Ok("hello".to_owned()), fetch);
}

#[test]
fn whole_data_passes_both_ways_to_loopback_of_either_family_and_a_closed_port_is_reported() {
    let _shared = NODE_DAEMON.read();
    let pod = guest("whole");
    assert_eq!(status(&pod)["capabilities"], json!(["routes", "port-forward", "update-stream"]));
    let (up, down) = (numbers(0, 6), numbers(1 << 30, 6));
    for transport in TRANSPORTS {
        for listener in [pod.listen(Ipv4Addr::LOCALHOST), pod.listen(Ipv6Addr::LOCALHOST)] {
            let forward = pod.forward(port(&listener), transport);
            let [(client, server), (mut other_client, mut other_server)] = [(); 2].map(|()| forward.pair(&listener));
            thread::scope(|scope| {
                scope.spawn(|| assert!(carries(&client, &server, &up)));
                scope.spawn(|| assert!(carries(&server, &client, &down)));
                assert!(carries(&other_server, &other_client, &up));
            });

            // The pod's end reaches a client that has not finished.
            drop(server);
            assert_eq!(read_all(&client), b"");

            // The client's end reaches the pod, which can still answer in full.
            other_client.write_all(b"question").and_then(|()| other_client.shutdown(Shutdown::Write)).unwrap();
            assert_eq!(read_all(&other_server), b"question");
            thread::scope(|scope| {
                let down = &down;
                scope.spawn(move || other_server.write_all(down).unwrap());
                assert!(read_all(&other_client) == *down);
            });
        }

        let mut forward = pod.forward(81, transport);
        assert_eq!(read_all(&forward.connect()), b"");
        let errors = forward.failure();
        assert_contains(&errors, "error forwarding port 81 to pod whole");
        assert_contains(&errors, "IPv4: connection refused");
    }
}

#[test]
fn a_stalled_session_holds_up_neither_routes_nor_other_sessions_and_ends_with_its_client() {
    let _shared = NODE_DAEMON.read();
    let pod = guest("stalled");
    let listener = pod.listen(Ipv4Addr::LOCALHOST);
    let stalled = pod.forward(port(&listener), Transport::Spdy);
    let (client, server) = stalled.pair(&listener);
    stall(&client);
    stall(&server);

    assert_routes_follow(&pod);
    let other = pod.forward(port(&listener), Transport::WebSocket);
    let (other_client, other_server) = other.pair(&listener);
    assert!(carries(&other_client, &other_server, &numbers(0, 2)));

    drop(stalled);
    eventually("the guest to hang up", || server.take_error().unwrap().ok_or("the connection is open"));
}

#[test]
fn a_runc_pod_is_left_to_the_runtime() {
    let _shared = NODE_DAEMON.read();
    let pod = LabPod::start("plain", None).ready();
    let mut forward = pod.forward(81, Transport::WebSocket);
    assert_eq!(read_all(&forward.connect()), b"");
    assert_contains(&forward.failure(), "inside namespace");
}

#[test]
fn only_vn_agents_user_and_root_get_an_answer_from_the_node() {
    let _shared = NODE_DAEMON.read();
    // Linux keeps a user for each thread.
    let ask = |user: u32| {
        let asking = thread::spawn(move || {
            rustix::thread::set_thread_uid(rustix::thread::Uid::from_raw(user)).unwrap();
            let (mut socket, mut answer) = (UnixStream::connect(SOCKET).unwrap(), Vec::new());
            // A refusal is a closed or a reset connection.
            let _ = socket.write_all(b"FORWARD no-such-pod\n").and_then(|()| socket.read_to_end(&mut answer));
            answer
        });
        asking.join().unwrap()
    };
    assert_eq!(ask(65532), b"NO-GUEST\n");
    assert_eq!(ask(1000), b"");
}

#[test]
#[ignore = "slow: restarts the node daemon"]
fn a_restart_of_the_node_daemon_fails_open_sessions_and_new_ones_work() {
    let _alone = NODE_DAEMON.write();
    let pod = guest("restarted");
    let listener = pod.listen(Ipv4Addr::LOCALHOST);
    let mut before = pod.forward(port(&listener), Transport::WebSocket);
    let (_client, server) = before.pair(&listener);

    let system = Cluster::super_cluster().within(SYSTEM_NAMESPACE);
    let on_node = format!("--field-selector=spec.nodeName={}", NODES[0].name);
    system.kubectl(&["delete", "pods", "--selector=app.kubernetes.io/name=kata-routes", &on_node]);
    // kubectl may end before it has printed the cause that it was sent.
    assert_contains(&before.failure(), "lost connection to pod");
    assert_eq!(read_all(&server), b"");

    eventually_eq("the new daemon", "synced", || status(&pod)["state"].take());
    for transport in TRANSPORTS {
        let after = pod.forward(port(&listener), transport);
        let (client, server) = after.pair(&listener);
        assert!(carries(&client, &server, b"there") && carries(&server, &client, b"and back"));
    }
}

#[test]
#[ignore = "slow: builds the guest daemon of an earlier commit"]
fn an_old_guest_gets_its_routes_and_port_forwarding_asks_for_a_new_image() {
    let _shared = NODE_DAEMON.read();
    let program = Command::new(lab::integration().join("kata-routes/old-guest")).succeeds();
    let hold = "/run/kata/hold-old";
    fs::write(hold, "").unwrap();
    let pod = LabPod::start("old", Some("kata"));
    let sandbox = eventually("the sandbox", || status(&pod)["sandbox"].as_str().map(str::to_owned).ok_or("none"));
    let folder = Path::new("/run/kata").join(sandbox);
    let template = r#"--output=go-template={{index .data "ca.crt" | base64decode}}"#;
    let ca = Cluster::super_cluster().within(SYSTEM_NAMESPACE).kubectl(&["get", "secret/kata-routes-tls", template]);
    eventually("the shim's folder", || fs::write(folder.join("ca.crt"), &ca));
    let (network, at) = (pod.network.display(), folder.display());
    let flags = [format!("--node-ca={at}/ca.crt"), format!("--state-dir={at}/state")];
    let words =
        ["nsenter".to_owned(), format!("--net={network}"), program, format!("--unix-socket={at}/{GUEST_SOCKET}")];
    let _daemon = start(&[&words[..], &flags].concat(), &folder.join("log"));

    let pod = pod.ready();
    assert_routes_follow(&pod);
    eventually("the kernel to hold what it should", || kata_routes(&pod, &["diff", &pod.name]).attempt());
    assert_eq!(status(&pod)["capabilities"], json!(["routes"]));
    for transport in TRANSPORTS {
        assert_contains(&pod.kubectl(8080, transport).fails(), "update the guest image");
    }
    fs::remove_file(hold).unwrap();
}
