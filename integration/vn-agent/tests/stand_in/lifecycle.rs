use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use vc_harness::{Run, eventually, eventually_eq};
use vn_agent_integration::{Agent, Authority, Caller, World};

use crate::{failure, setup};

#[test]
fn a_successor_takes_over_without_refusing_a_connection() {
    let (_, mut old, caller) = setup("handover", &[]);
    let (mut session, done) = (caller.exec(&["cat"]), AtomicBool::new(false));
    let _new = thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| {
                // Bounded, so that a failure below can't keep it going.
                for _ in (0..100_000).take_while(|_| !done.load(Ordering::Relaxed)) {
                    assert_eq!(caller.get("/healthz").unwrap().status, 200);
                }
            });
        }
        let new = Agent::start(World::shared(), &[&format!("--port={}", old.address.port())]);
        old.process.terminate();
        eventually_eq("the drain", true, || old.log().iter().any(|record| record["message"] == "draining"));
        caller.exec(&["cat"]).echo(b"through the new one");
        done.store(true, Ordering::Relaxed);
        new
    });
    session.echo(b"through the old one");
    assert_eq!(old.process.exit_code(), None);
    assert_eq!(session.finish().1["status"], "Success");
    eventually_eq("the old agent to exit", Some(0), || old.process.exit_code());
}

#[test]
fn the_drain_deadline_fails_a_command_and_ends_the_agent() {
    let (_, mut agent, caller) = setup("deadline", &["--drain-timeout=1s"]);
    let (session, _stalled) = (caller.exec(&["cat"]), caller.exec(&["zeros", "1000000000"]));
    let _followed = caller.send("GET", "/containerLogs/shop/web/app?follow=true", "").unwrap();
    agent.process.terminate();
    assert!(failure(session.wait()).contains("restarting"));
    eventually_eq("the agent to exit", Some(0), || agent.process.exit_code());
    assert!(agent.audit(3).iter().all(|record| record["end"] == "drain-deadline"));
}

#[test]
fn a_new_certificate_file_needs_no_restart() {
    let (guest, agent, caller) = setup("renewed", &[]);
    let (mut session, authority) = (caller.exec(&["cat"]), Authority::generate());
    let trusting_the_new = Caller::new(agent.address, &authority.pem(), Some(&guest.identity));

    std::fs::write(&agent.certificate, "half written").unwrap();
    eventually_eq("a warning", true, || agent.log().iter().any(|record| record["level"] == "WARN"));
    assert!(caller.get("/healthz").is_ok() && trusting_the_new.get("/healthz").is_err());
    authority.issue("vn-agent").save(agent.certificate.parent().unwrap(), "agent.pem");
    eventually("the new certificate", || trusting_the_new.get("/healthz"));
    session.echo(b"still here");
}

#[test]
fn known_tenants_are_served_while_the_apiserver_is_down() {
    let mut world = World::start(World::shared().folder());
    let (guest, agent) = (world.guest("outage"), Agent::start(&world, &[]));
    world.apiserver = None;
    let failures = || agent.log().iter().filter(|record| record["level"] == "WARN").count();
    eventually_eq("every watch to fail and retry", true, || failures() > 6);
    agent.caller(&guest).exec(&["cat"]).echo(b"served");
}

#[test]
fn bad_flags_are_named() {
    let kubeconfig = format!("--kubeconfig={}", World::shared().cluster.kubeconfig().display());
    for (flags, cause) in [
        (&[][..], "--node-name"),
        (&["--node-name=n", "--max-sessions=0"], "--max-sessions"),
        (&["--node-name=n", "--tls-cert-file=/none"], "--tls-private-key-file"),
        (&["--node-name=n", "--tls-cert-file=/none", "--tls-private-key-file=/none"], "can't read /none"),
        (&["--node-name=n", "--kubelet-certificate-authority=/dev/null"], "holds no certificate"),
        (&["--node-name=n", "--recording-dir=/none"], "is not a folder"),
    ] {
        let error = Command::new("vn-agent").arg(&kubeconfig).args(flags).fails();
        assert!(error.contains(cause), "{flags:?}: {error}");
    }
}
