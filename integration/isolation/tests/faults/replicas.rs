//! Two replicas share the tenants. The benchmark times the takeover.

use std::net::IpAddr;
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use isolation_integration::{Replica, Scaled, Site, config_map, list, object, pending_pod};
use rustix::process::Signal;
use serde_json::json;
use vc_harness::{Cluster, Run, SYSTEM_NAMESPACE, Tenant, eventually, eventually_eq};
use vc_tenancy::syncer_lease;

use crate::front::Front;
use crate::witness::{SHAKY, Witness, alone, assert_synced, job};

/// The most rounds of changes that one test makes.
const ROUNDS: usize = 300;

fn holder(tenant: &Tenant) -> String {
    let lease = syncer_lease(tenant.virtual_cluster()["metadata"]["uid"].as_str().unwrap());
    Cluster::super_cluster().within(SYSTEM_NAMESPACE).field(&format!("lease/{lease}"), ".spec.holderIdentity")
}

/// The replica that holds the tenant, and the other, once they have shared the tenants out.
fn holder_and_other(site: &Site) -> (Replica, Replica) {
    let [one, two] = Replica::all();
    let mut earlier = String::new();
    let holder = eventually("the holder to settle", || {
        std::thread::sleep(Duration::from_secs(3));
        let now = holder(&site.tenant);
        (!now.is_empty() && std::mem::replace(&mut earlier, now.clone()) == now).then_some(now).ok_or("it changed")
    });
    assert_synced(site);
    if holder.starts_with(&one.pod) { (one, two) } else { (two, one) }
}

#[test]
#[ignore = "slow: waits for a Lease to expire"]
fn the_other_replica_takes_over_from_a_dead_one() {
    let _alone = alone();
    let (witness, _two) = (Witness::new(SHAKY, "takeover"), Scaled::to(2));
    let (dead, survivor) = holder_and_other(&witness);
    // The kubelet would restart a killed process under the same name, so its pod goes too.
    let process = dead.process().unwrap();
    let frozen = process.freeze();
    let system = Cluster::super_cluster().within(SYSTEM_NAMESPACE);
    system.kubectl(&["delete", "pod", &dead.pod, "--wait=false"]);
    system.kubectl(&["scale", "deployment/vc-syncer", "--replicas=1"]);
    process.signal(Signal::KILL).unwrap();
    drop(frozen);
    witness.apply(job("meanwhile", 2));

    eventually_eq("the survivor to hold the tenant", true, || holder(&witness.tenant).starts_with(&survivor.pod));
    witness.await_condition("job/meanwhile", "Complete");
    witness.assert_unharmed();
    assert_eq!(witness.runs(), ["meanwhile-0", "meanwhile-1", "once-0"]);
}

#[test]
#[ignore = "slow: waits for a Lease to expire"]
fn a_replica_that_wakes_up_late_is_no_second_writer() {
    let _alone = alone();
    let (witness, _two) = (Witness::new(SHAKY, "frozen"), Scaled::to(2));
    let front = Front::before(&witness.tenant);
    let (sleeper, other) = holder_and_other(&witness);
    // Whichever replica the webhook's call reaches, the holder answers it.
    for index in 0..6 {
        let name = format!("s{index}");
        witness.apply(object("Service", &name, json!({"spec": {"ports": [{"port": 80}]}})));
        let service = format!("service/{name}");
        assert_eq!(witness.copy(&service)["spec"]["clusterIP"], witness.field(&service, ".spec.clusterIP"));
    }
    witness.apply(config_map("round", "0"));
    witness.copy("configmap/round");
    let arguments = ["get", "configmap/round", "--watch", "--output=jsonpath={.data.key} "];
    let mut history = witness.below.command(&arguments).stdout(Stdio::piped()).background();
    front.seen.writers.lock().unwrap().clear();

    let writers = || front.seen.writers.lock().unwrap().clone();
    let [sleeping, waking] = [&sleeper, &other].map(|replica| replica.address.parse::<IpAddr>().unwrap());
    let done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        // Each round makes the holder write to both sides.
        scope.spawn(|| {
            for round in (1..ROUNDS).take_while(|_| !done.load(SeqCst)) {
                let pod = pending_pod(&format!("p{round}"), json!({}), json!({}));
                witness.apply(list([config_map("round", &round.to_string()), pod]));
            }
        });
        eventually_eq("the holder to write", [sleeping], writers);
        let frozen = sleeper.process().unwrap().freeze();
        eventually_eq("the other to take over", [sleeping, waking], writers);
        drop(frozen);
        // It joins again, and is handed its tenant back.
        eventually_eq("the sleeper to write again", true, || writers().len() > 2);
        done.store(true, SeqCst);
    });

    witness.assert_unharmed();
    assert_eq!(writers(), [sleeping, waking, sleeping], "their writes should never mingle");
    history.kill().unwrap();
    let history = std::io::read_to_string(history.stdout.take().unwrap()).unwrap();
    let rounds: Vec<usize> = history.split_whitespace().map(|round| round.parse().unwrap()).collect();
    assert!(rounds.len() > 2 && rounds.is_sorted(), "a stale write went down: {rounds:?}");
}
