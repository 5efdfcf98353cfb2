//! The gateway's process among stand-ins, on loopback.

#![cfg(test)]

use std::io::{Read, Write};
use std::net::{IpAddr, Shutdown, TcpStream};
use std::thread::{self, sleep};
use std::time::Duration;

use gateway_integration::{DOMAIN, HaProxy, Rig, await_echo, connect, greet, hello};
use rustix::process::Signal;
use serde_json::{Value, json};
use stand_in_apiserver::Tenant;
use vc_harness::{eventually, eventually_eq};

fn source(number: u8) -> IpAddr {
    [127, 0, 2, number].into()
}

fn hello_to(tenant: &str) -> Vec<u8> {
    hello(&format!("{tenant}.{DOMAIN}"))
}

/// The connection, if it reaches a stand-in.
fn call(rig: &Rig, from: u8, tenant: &str) -> Option<TcpStream> {
    let mut stream = connect(source(from), rig.address).unwrap();
    greet(&mut stream, &hello_to(tenant)).ok().map(|_| stream)
}

#[track_caller]
fn await_refusals(rig: &Rig, reason: &str, count: usize) {
    rig.await_metric(&format!("refusals_total{{reason=\"{reason}\"}} {count}"));
}

#[track_caller]
fn assert_closed(stream: &mut TcpStream) {
    let outcome = stream.read(&mut [0]).map_err(|error| error.kind());
    assert!(matches!(outcome, Ok(0) | Err(std::io::ErrorKind::ConnectionReset)), "{outcome:?}");
}

fn is_alive(mut stream: &TcpStream) -> bool {
    stream.write_all(b"?").and_then(|()| stream.read_exact(&mut [0])).is_ok()
}

fn noted_use(rig: &Rig, tenant: &Tenant) -> Option<Value> {
    rig.world.host.get("leases", &tenant.root_namespace, "vc-gateway").map(|lease| lease["spec"]["renewTime"].clone())
}

fn in_stage(stage: &str) -> Value {
    json!({"status": {"sleep": {"stage": stage, "since": "2026-01-01T00:00:00Z"}}})
}

#[test]
fn a_name_leads_to_its_tenant_alone_and_the_spec_can_name_no_other() {
    let rig = Rig::start(&[]);
    rig.tenant("red", 1);
    rig.edit("red", json!({"spec": {"exposure": {"extraNames": [format!("blue.{DOMAIN}"), "wished.example"]}}}));
    rig.tenant("blue", 2);
    let reached = |name: &str| greet(&mut connect(source(1), rig.address).unwrap(), &hello(name)).ok();
    let names = [&format!("red.{DOMAIN}"), &format!("BLUE.{DOMAIN}"), "wished.example", "127.0.0.1"];
    assert_eq!(names.map(reached), [Some(1), Some(2), None, None]);
    await_refusals(&rig, "unknown_name", 2);
    rig.await_metric("passed_connections_total{tenant=\"default/red\"} 1");

    let mut open = call(&rig, 1, "blue").unwrap();
    rig.world.host.remove("virtualclusters", "default", "blue");
    assert_closed(&mut open);
    assert!(call(&rig, 1, "blue").is_none() && !rig.admin("/metrics").contains("default/blue"));
}

#[test]
fn a_hello_may_be_split_over_packets_and_records() {
    let rig = Rig::start(&["--hello-timeout=3m"]);
    rig.tenant("red", 1);
    let whole = hello_to("red");
    let record = |part: &[u8]| [&whole[..3], &(part.len() as u16).to_be_bytes()[..], part].concat();
    let split: Vec<u8> = whole[5..].chunks(7).flat_map(record).collect();
    let mut stream = connect(source(1), rig.address).unwrap();
    for piece in split.chunks(3) {
        stream.write_all(piece).unwrap();
        sleep(Duration::from_millis(1));
    }
    assert_eq!(await_echo(&mut stream, &split).unwrap(), 1);
}

#[test]
fn a_hello_that_is_rubbish_too_large_slow_or_absent_is_refused() {
    let rig = Rig::start(&[]);
    rig.tenant("red", 1);
    let endless = [&[22, 3, 1, 0x40, 0, 1, 0, 0xff, 0][..], &[0; 0x4000]].concat();
    for bytes in [&b"GET / HTTP/1.1\r\nHost: red\r\n\r\n"[..], b"PROXY TCP4 10.0.0.1 10.0.0.2 1 2\r\n", &endless] {
        let mut stream = connect(source(1), rig.address).unwrap();
        stream.write_all(bytes).unwrap();
        assert_closed(&mut stream);
    }
    await_refusals(&rig, "bad_hello", 3);
    let [mut silent, mut slow] = [(); 2].map(|()| connect(source(1), rig.address).unwrap());
    let is_sent_whole = hello_to("red").iter().all(|byte| {
        sleep(Duration::from_millis(100));
        slow.write_all(&[*byte]).is_ok()
    });
    assert!(!is_sent_whole);
    assert_closed(&mut silent);
    await_refusals(&rig, "no_hello", 2);
}

#[test]
fn bytes_arrive_whole_and_apart_while_stalled_readers_hold_every_pipe() {
    let rig = Rig::start(&[]);
    rig.tenant("red", 1);
    let exchange = |seed: u8| {
        let mut stream = call(&rig, 1, "red").unwrap();
        let sent: Vec<u8> = (0..8_000_000_u32).map(|index| (index % 251) as u8 ^ seed).collect();
        let (mut writer, mut received) = (stream.try_clone().unwrap(), Vec::new());
        thread::scope(|scope| {
            scope.spawn(|| writer.write_all(&sent).and_then(|()| writer.shutdown(Shutdown::Write)).unwrap());
            stream.read_to_end(&mut received).unwrap();
        });
        assert!(received == sent);
    };
    exchange(1);
    let stall = |_| {
        let mut stream = call(&rig, 2, "red").unwrap();
        stream.set_write_timeout(Some(Duration::from_millis(200))).unwrap();
        while stream.write_all(&[0xee; 1 << 20]).is_ok() {}
        stream
    };
    let stalled: Vec<_> = (0..17).map(stall).collect();
    exchange(2);
    // Their pipes are full when they go.
    drop(stalled);
    rig.await_metric("open_connections{tenant=\"default/red\"} 0");
    exchange(3);
}

#[test]
fn source_ranges_hold_for_new_and_open_connections_and_a_load_balancer_is_believed() {
    let rig = Rig::start(&["--proxy-protocol-from=127.0.2.9/32"]);
    rig.tenant("red", 1);
    let (kept, mut cut) = (call(&rig, 1, "red").unwrap(), call(&rig, 2, "red").unwrap());
    rig.edit("red", json!({"spec": {"exposure": {"allowedSourceRanges": ["127.0.2.1/32", "127.0.2.9"]}}}));
    assert_closed(&mut cut);
    assert!(is_alive(&kept) && call(&rig, 2, "red").is_none());

    for version in ["send-proxy", "send-proxy-v2"] {
        let backend =
            format!("default_backend gateway\nbackend gateway\n server one {} source 127.0.2.9 {version}", rig.address);
        let balancer = HaProxy::start(&backend);
        let reached = |from| greet(&mut connect(source(from), balancer.address).unwrap(), &hello_to("red")).is_ok();
        assert_eq!([1, 2].map(reached), [true, false], "{version}");
    }
    await_refusals(&rig, "source_not_allowed", 3);
    assert!(call(&rig, 9, "red").is_none());
}

#[test]
fn a_source_or_a_tenant_at_its_limit_keeps_no_other_out() {
    let rig = Rig::start(&["--source-connections=2", "--tenant-connections=3", "--max-connections=4"]);
    ["red", "blue"].into_iter().for_each(|name| drop(rig.tenant(name, 1)));
    let calls = [(1, "red"), (1, "red"), (1, "blue"), (2, "red"), (3, "red"), (3, "blue"), (4, "blue")];
    let mut open = calls.map(|(from, tenant)| call(&rig, from, tenant));
    assert_eq!(open.each_ref().map(Option::is_some), [true, true, false, true, false, true, false]);
    ["source_limit", "tenant_limit", "full"].into_iter().for_each(|reason| await_refusals(&rig, reason, 1));
    open[0] = None;
    eventually("the freed place", || call(&rig, 1, "red").ok_or("refused"));
}

#[test]
fn rates_are_limited_after_a_burst() {
    for (flag, other_source, other_tenant) in [("--source-rate=1", 2, "red"), ("--tenant-rate=1", 1, "blue")] {
        let rig = Rig::start(&[flag]);
        ["red", "blue"].into_iter().for_each(|name| drop(rig.tenant(name, 1)));
        let passed = (0..300).take_while(|_| call(&rig, 1, "red").is_some()).count();
        assert!((5..300).contains(&passed), "{flag}: {passed}");
        assert!(call(&rig, other_source, other_tenant).is_some());
        eventually("the rate to allow another", || call(&rig, 1, "red").ok_or("refused"));
    }
}

#[test]
fn only_an_allowed_user_calls_a_sleeper_and_is_held_until_it_wakes() {
    let rig = Rig::start(&["--idle-exempt=127.0.2.7/32", "--hold=3m"]);
    let tenant = rig.tenant("red", 1);
    rig.edit("red", json!({"spec": {"exposure": {"allowedSourceRanges": ["127.0.2.0/29"]}}}));
    rig.edit("red", in_stage("Asleep"));
    eventually_eq("an exempt caller to be refused", true, || call(&rig, 7, "red").is_none());
    assert!(call(&rig, 8, "red").is_none());
    sleep(Duration::from_secs(2));
    assert_eq!(noted_use(&rig, &tenant), None);

    thread::scope(|scope| {
        let held = scope.spawn(|| call(&rig, 1, "red"));
        eventually("the call", || noted_use(&rig, &tenant).ok_or("no Lease"));
        rig.edit("red", in_stage("Waking"));
        sleep(Duration::from_secs(1));
        assert!(!held.is_finished());
        rig.edit("red", in_stage("Awake"));
        assert!(held.join().unwrap().is_some());
    });
}

#[test]
fn a_connection_that_outlasts_the_hold_is_hung_up_on_and_not_reset() {
    let rig = Rig::start(&["--hold=1s"]);
    rig.tenant("red", 1);
    rig.edit("red", in_stage("Waking"));
    eventually_eq("the stage to be known", true, || call(&rig, 1, "red").is_none());
    let mut stream = connect(source(1), rig.address).unwrap();
    stream.write_all(&hello_to("red")).unwrap();
    assert_eq!(stream.read(&mut [0]).unwrap(), 0);
    await_refusals(&rig, "still_waking", 2);
}

#[test]
fn an_open_connection_goes_on_counting_as_a_use_and_an_exempt_one_never_does() {
    let rig = Rig::start(&["--idle-exempt=127.0.2.7/32"]);
    let [red, blue] = ["red", "blue"].map(|name| rig.tenant(name, 1));
    ["red", "blue"].into_iter().for_each(|name| rig.edit(name, json!({"spec": {"sleep": {"after": "1m"}}})));
    let _open = (call(&rig, 1, "red").unwrap(), call(&rig, 7, "blue").unwrap());
    let first = eventually("a use", || noted_use(&rig, &red).ok_or("no Lease"));
    eventually_eq("another", true, || noted_use(&rig, &red).unwrap() != first);
    assert_eq!(noted_use(&rig, &blue), None);
}

#[test]
fn a_replica_that_is_told_to_stop_still_accepts_and_then_drains() {
    let mut rig = Rig::start(&["--shutdown-delay=8s"]);
    rig.tenant("red", 1);
    rig.process().signal(Signal::TERM).unwrap();
    eventually_eq("it to be unready", true, || rig.admin("/readyz").contains("503"));
    let late = call(&rig, 1, "red").unwrap();
    eventually_eq("the port to close", true, || connect(source(1), rig.address).is_err());
    assert!(is_alive(&late));
    drop(late);
    assert!(eventually("it to end", || rig.child.try_wait().unwrap().ok_or("it runs")).success());
}
