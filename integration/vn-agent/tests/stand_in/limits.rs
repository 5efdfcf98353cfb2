use std::io::{ErrorKind, Read};
use std::net::TcpStream;
use std::process::Command;
use std::time::{Duration, Instant};

use vc_harness::{DEADLINE, Run, eventually, eventually_eq};
use vn_agent_integration::{Agent, World};

use crate::{failure, setup};

#[test]
fn a_tenant_at_its_session_limit_gets_429_and_another_does_not() {
    let other = World::shared().guest("sessions-2");
    let (_, agent, caller) = setup("sessions-1", &["--max-sessions=2"]);
    let (first, _second) = (caller.exec(&["cat"]), caller.exec(&["cat"]));
    let refusal = caller.try_exec(&["cat"], "", "").err().unwrap();
    assert_eq!(refusal.status, 429);
    assert!(
        refusal.body.contains("limit of 2 open sessions") && refusal.head.contains("retry-after: 1"),
        "{refusal:?}"
    );
    agent.caller(&other).exec(&["cat"]).echo(b"unaffected");
    first.finish();
    eventually("a place", || caller.try_exec(&["cat"], "", "").map_err(|refusal| refusal.body));
}

#[test]
fn new_sessions_have_a_rate() {
    let other = World::shared().guest("rate-2");
    let (_, agent, caller) = setup("rate-1", &["--max-sessions-per-second=1"]);
    let refusal = (0..100).find_map(|_| caller.try_exec(&["cat"], "", "").err()).unwrap();
    assert!(refusal.status == 429 && refusal.body.contains("1 new sessions a second"), "{refusal:?}");
    agent.caller(&other).exec(&["cat"]).echo(b"unaffected");
}

#[test]
fn a_tenants_sessions_share_its_bandwidth() {
    let (_, _agent, caller) = setup("bandwidth", &["--max-mib-per-second=1"]);
    let started = Instant::now();
    for session in [(); 2].map(|()| caller.exec(&["zeros", "2097152"])) {
        assert_eq!(session.wait().0, 2 << 20);
    }
    // Only a lower bound, which no load can break. The burst and the last reads are on credit.
    assert!(started.elapsed() > Duration::from_secs(3));
}

#[test]
fn slow_and_oversized_requests_are_cut_off() {
    let (_, agent, caller) = setup("oversized", &["--handshake-timeout=3s"]);
    let mut silent = TcpStream::connect(agent.address).unwrap();
    silent.set_read_timeout(Some(DEADLINE)).unwrap();
    let mut unfinished = caller.connect().unwrap();
    unfinished.write("GET /healthz HTTP/1.1\r\n").unwrap();
    assert_eq!(silent.read(&mut [0]).unwrap(), 0);
    assert_eq!(unfinished.read_head().unwrap_err().kind(), ErrorKind::UnexpectedEof);

    // The answer may be lost to the reset that the unread rest draws.
    let huge = caller.send("GET", "/healthz", &format!("X-Padding: {}\r\n", "x".repeat(300_000)));
    assert!(huge.ok().is_none_or(|(answer, _)| answer.status == 431));

    let mut session = caller.exec(&["cat"]);
    session.wire.write([0x80, 3, 0, 1, 0, 0xff, 0xff, 0xff]).unwrap();
    assert!(failure(session.wait()).contains("over the limit of 8192"));
}

#[test]
fn incomplete_messages_have_a_limit_per_tenant() {
    let (_, agent, caller) = setup("hoarder", &[]);
    let upgrade = "Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n\
                   Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\nSec-WebSocket-Protocol: v5.channel.k8s.io\r\n";
    let all_but_one_byte = [&[0x82, 0xff][..], &(4u64 << 20).to_be_bytes(), &vec![0; (4 << 20) + 3]].concat();
    let hoard = |_| {
        let (_, mut wire) = caller.send("GET", "/exec/shop/web/app?command=cat&input=1&output=1", upgrade).unwrap();
        wire.write(&all_but_one_byte).unwrap();
        wire
    };
    let sessions: Vec<_> = (0..17).map(hoard).collect();
    eventually_eq("one to be ended", true, || agent.kubelet.open_connections() < 17);
    drop(sessions);
    assert!(agent.audit(17).iter().any(|it| it["detail"].to_string().contains("memory for incomplete messages")));
}

fn bytes_from(agent: &Agent, tenant: &str, side: &str) -> usize {
    let series = format!("vn_agent_bytes_total{{tenant=\"default/{tenant}\",from=\"{side}\"}} ");
    agent.metrics().lines().find_map(|line| line.strip_prefix(&series)?.parse().ok()).expect("the series")
}

#[test]
fn a_stalled_reader_costs_little_and_can_go_on() {
    let (_, agent, caller) = setup("stalled", &["--keepalive-timeout=4s"]);
    let before = agent.process.resident_kib();
    let mut session = caller.exec(&["zeros", "1000000000"]);
    // Longer than the keepalive's timeout, which a reader that only pauses must outlive.
    std::thread::sleep(Duration::from_secs(6));
    let taken = bytes_from(&agent, "stalled", "pod");
    assert!(taken < 50_000_000, "the kernel's buffers hold less than {taken}");
    assert!(agent.process.resident_kib() - before < 12.0 * 1024.0);
    session.read(taken + 1_000_000);
}

#[test]
fn a_client_that_is_reset_behind_unread_input_is_reaped() {
    let (_, agent, caller) = setup("unread", &[]);
    let mut session = caller.exec(&["deaf"]);
    let (socket, patience) = (session.wire.socket(), Some(Duration::from_secs(1)));
    socket.set_write_timeout(patience).and(socket.set_read_timeout(patience)).unwrap();
    assert!((0..10_000).any(|_| session.write(&[0; 32_768]).is_err()), "the agent should stop reading");
    rustix::net::sockopt::set_socket_linger(session.wire.socket(), Some(Duration::ZERO)).unwrap();
    drop(session);
    assert_eq!(agent.audit(1)[0]["end"], "client-closed");
}

#[test]
fn a_vanished_client_is_reaped() {
    let (_, agent, caller) = setup("vanished", &["--keepalive-timeout=4s"]);
    let session = caller.exec(&["cat"]);
    let (from, to) = (session.wire.socket().local_addr().unwrap().port(), agent.address.port());
    // Past the delayed acknowledgement of the last frame, which keepalives would wait for.
    std::thread::sleep(Duration::from_secs(1));
    let rule = format!("type filter hook input priority 0; tcp sport {from} tcp dport {to} drop;");
    Command::new("nft").arg(format!("table inet vanished {{ chain input {{ {rule} }}; }}")).succeeds();
    let audit = agent.audit(1);
    Command::new("nft").arg("delete table inet vanished").succeeds();
    assert_eq!(audit[0]["end"], "client-closed");
    eventually_eq("the kubelet's connection to close", 0, || agent.kubelet.open_connections());
}

#[test]
fn aborted_sessions_leave_no_descriptor() {
    let (_, agent, caller) = setup("aborted", &["--max-sessions-per-second=10000"]);
    let before = agent.process.descriptors();
    for _ in 0..100 {
        caller.exec(&["zeros", "1000000"]).read(1);
        caller.connect().unwrap().write("GET /containerLogs/shop/web/app?follow=true HTTP/1.1\r\n\r\n").unwrap();
    }
    eventually_eq("descriptors to be closed", true, || agent.process.descriptors() <= before);
    assert!(agent.metrics().contains("vn_agent_open_sessions{tenant=\"default/aborted\"} 0\n"));
}
