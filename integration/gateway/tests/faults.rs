//! Tests that disturb the daemons, one at a time.

#![cfg(test)]

use std::process::{Command, Stdio};
use std::sync::Mutex;
use std::thread;
use std::time::Duration;

use gateway_integration::{behind_the_gateway, pods_of, stage};
use manager_integration::{Trial, secret_file, throughout};
use rustix::process::Signal;
use serde_json::json;
use syncer_integration::manifest::{template, workload};
use vc_harness::{Cluster, Process, Run, SYSTEM_NAMESPACE, eventually, eventually_eq, lab};

static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());

/// Kills the daemons, and replaces their pods so that no back-off adds up.
fn crash_all() {
    let daemons = ["vc-manager", "vc-syncer", "vc-gateway"];
    for process in Process::all().into_iter().filter(|it| it.is_in_a_pod() && daemons.contains(&it.program().as_str()))
    {
        process.signal(Signal::KILL).unwrap();
    }
    let selector = format!("--selector=app.kubernetes.io/name in ({})", daemons.join(","));
    Cluster::super_cluster().within(SYSTEM_NAMESPACE).kubectl(&["delete", "pods", &selector, "--wait=false"]);
}

#[track_caller]
fn await_stage(trial: &Trial, stage: &str) {
    let condition = format!("--for=jsonpath={{.status.sleep.stage}}={stage}");
    trial.home.kubectl(&["wait", &trial.object(), &condition, "--timeout=180s"]);
}

#[test]
#[ignore = "slow: replaces the gateway's pods"]
fn an_update_refuses_no_connection() {
    let _turn = ONE_AT_A_TIME.lock();
    let (trial, system) = (behind_the_gateway("steady", json!({})), Cluster::super_cluster().within(SYSTEM_NAMESPACE));
    let authority = trial.folder.path().join("ca.crt");
    std::fs::write(&authority, secret_file(&trial.root(), "root-ca", "tls.crt")).unwrap();
    let name = format!("steady.{}.vc.lab", trial.home.name());
    let address = format!("{name}:443:{}", system.field("service/vc-gateway", ".spec.clusterIP"));
    let pods =
        || system.field("pods", r".items[?(@.metadata.labels.app\.kubernetes\.io/name=='vc-gateway')].metadata.name");
    let old = pods();
    let update = || {
        system.kubectl(&["rollout", "restart", "deployment/vc-gateway"]);
        eventually_eq("the old pods to go", false, || old.split(' ').any(|pod| pods().contains(pod)));
    };
    // Unlike kubectl, curl never tries again.
    let call = || {
        Command::new("curl")
            .args(["-sSf", "--resolve", &address, &format!("https://{name}/version"), "--cacert"])
            .arg(&authority)
            .attempt()
    };
    let outcomes = throughout(update, call);
    let failures: Vec<_> = outcomes.iter().filter_map(|outcome| outcome.as_ref().err()).collect();
    assert!(outcomes.len() > 20 && failures.is_empty(), "of {}: {failures:#?}", outcomes.len());
}

#[test]
#[ignore = "slow: lets one tenant wake at a time, and kills the daemons"]
fn called_tenants_wake_in_order_even_across_a_crash() {
    let _turn = ONE_AT_A_TIME.lock();
    let _one_place = lab::reconfigure(&["--set=manager.maxWaking=1"]);
    let line = ["first", "second", "third"].map(|name| behind_the_gateway(name, json!({})));
    thread::scope(|scope| line.iter().for_each(|trial| drop(scope.spawn(|| trial.vc("sleep", &[]).succeeds()))));

    for (trial, stage) in line.iter().zip(["Waking", "Called", "Called"]) {
        let _caller = trial.tenant().command(&["get", "pods"]).stderr(Stdio::null()).background();
        await_stage(trial, stage);
        // A call's time is stored in whole seconds.
        thread::sleep(Duration::from_secs(1));
    }
    let [_, second, third] = &line;
    crash_all();
    await_stage(second, "Waking");
    let reason = third.home.field(&third.object(), r#".status.conditions[?(@.type=="Ready")].reason"#);
    assert_eq!([stage(third), reason], ["Called", "WaitingToWake"]);
    for trial in &line {
        await_stage(trial, "Awake");
        trial.tenant().kubectl(&["get", "pods"]);
    }
}

#[test]
#[ignore = "slow: kills the daemons at each stage"]
fn a_crash_at_any_stage_loses_nothing() {
    let _turn = ONE_AT_A_TIME.lock();
    let trial = behind_the_gateway("crashed", json!({}));
    let tenant = trial.tenant();
    let slow_to_end =
        template("web", "trap '' TERM; sleep 3600", json!({"spec": {"terminationGracePeriodSeconds": 10}}));
    tenant.apply(workload("Deployment", "web", slow_to_end, json!({"replicas": 2})));
    let await_pods = || {
        let running = || trial.copies("default").field("pods", ".items[*].status.phase");
        eventually_eq("two pods", "Running Running", running);
        tenant.kubectl(&["rollout", "status", "deployment/web", "--timeout=180s"]);
    };
    await_pods();

    let mut command = trial.vc("sleep", &["--timeout=10m"]).stdout(Stdio::null()).background();
    for stage in ["Draining", "Asleep"] {
        await_stage(&trial, stage);
        crash_all();
    }
    assert!(command.wait().unwrap().success());
    assert_eq!(pods_of(&trial), "");
    lab::command(&["wait"]).succeeds();

    // The caller gives up, and its call is not forgotten.
    let caller = tenant.command(&["get", "pods"]).stderr(Stdio::null()).background();
    await_stage(&trial, "Waking");
    drop(caller);
    crash_all();
    await_stage(&trial, "Awake");
    lab::command(&["wait"]).succeeds();
    await_pods();

    // A call while its pods end brings them back.
    trial.create(&["crashed"]).succeeds();
    thread::scope(|scope| {
        let command = scope.spawn(|| trial.vc("sleep", &[]).fails());
        eventually("a pod to be ending", || {
            let ending = trial.copies("default").field("pods", ".items[*].metadata.deletionTimestamp");
            Some(()).filter(|()| !ending.is_empty()).ok_or("none is")
        });
        assert_eq!(tenant.field("deployment/web", ".spec.replicas"), "2");
        assert!(command.join().unwrap().contains("a client is using it"));
    });
    await_pods();
    assert_eq!(stage(&trial), "Awake");
}
