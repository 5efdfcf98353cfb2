//! What the agent makes of a stand-in for the node's kata-routes.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixListener;

use vc_harness::assert_contains;
use vn_agent_integration::World;

use crate::setup;

const UPGRADE: &str = "Connection: Upgrade\r\nUpgrade: SPDY/3.1\r\nX-Stream-Protocol-Version: portforward.k8s.io\r\n";

#[test]
fn the_kubelet_is_asked_unless_the_daemon_knows_the_pod_for_a_guest() {
    let socket = World::shared().folder().join("forward.sock");
    let flag = format!("--kata-routes-socket={}", socket.display());
    let (guest, agent, caller) = setup("forwarder", &[&flag]);
    let uid = World::shared().cluster.within(&guest.super_namespace).field("pod/web", ".metadata.uid");
    let to_kubelet = || agent.kubelet.requests().iter().filter(|request| request.contains("/portForward/")).count();
    let forward = || {
        let (mut answer, mut wire) = caller.send("POST", "/portForward/shop/web", UPGRADE).unwrap();
        if answer.status != 101 {
            wire.tls.read_to_string(&mut answer.body).unwrap();
        }
        answer
    };

    forward();
    assert_eq!(to_kubelet(), 1, "no daemon");

    let daemon = UnixListener::bind(&socket).unwrap();
    let forward_with = |answer: &str| {
        std::thread::scope(|scope| {
            let caller = scope.spawn(forward);
            let (mut stream, mut request) = (daemon.accept().unwrap().0, String::new());
            BufReader::new(&stream).read_line(&mut request).unwrap();
            assert_eq!(request, format!("FORWARD {uid}\n"));
            stream.write_all(answer.as_bytes()).unwrap();
            caller.join().unwrap()
        })
    };
    forward_with("NO-GUEST\n");
    assert_eq!(to_kubelet(), 2, "no guest");
    forward_with("");
    assert_eq!(to_kubelet(), 3, "a daemon that hangs");

    assert_eq!(forward_with("DIALLING\nCONNECTED\n").status, 101);
    let busy = forward_with("DIALLING\nBUSY too many\n");
    assert_eq!((busy.status, busy.body.as_str()), (429, "too many"));
    assert_contains(&forward_with("DIALLING\nUNSUPPORTED\n").body, "update the guest image");
    let failed = forward_with("DIALLING\nFAILED /run/kata/secret\n");
    assert!(failed.status == 502 && !failed.body.contains("secret"), "{failed:?}");
    assert_eq!(to_kubelet(), 3);
}
