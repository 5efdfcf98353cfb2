//! Two replicas share the tenants.

use std::time::Duration;

use serde_json::json;
use stand_in_apiserver::{Mode, SYSTEM_NAMESPACE, Tenant, pod};
use syncer_kinds::catalog::POD;
use syncer_translate::json::Json;

use super::rig::{Rig, Syncer, is_running, pass, until};

fn is_held_by(rig: &Rig, tenant: &Tenant, replica: &str) -> bool {
    rig.lease(tenant)["spec"]["holderIdentity"].text().starts_with(replica)
}

/// Two replicas, and a tenant of each with a pod.
async fn pair(rig: &Rig) -> ([Syncer; 2], [Tenant; 2]) {
    let syncers = [rig.syncer("one").await, rig.syncer("two").await];
    pass(3).await;
    let mut tenants = Vec::new();
    for holder in ["one", "two"] {
        for index in 0.. {
            let tenant = rig.tenant(&format!("{holder}-{index}")).await;
            if is_held_by(rig, &tenant, holder) {
                rig.run_pod(&tenant, "steady").await;
                tenants.push(tenant);
                break;
            }
        }
    }
    (syncers, tenants.try_into().ok().unwrap())
}

fn caches_pods_of(syncer: &Syncer, tenant: &Tenant) -> bool {
    !syncer.engine.platform.super_cluster.in_namespace(POD, &tenant.super_namespace("default")).is_empty()
}

#[tokio::test(start_paused = true)]
async fn a_replica_takes_over_from_one_that_is_cut_off_and_gives_the_tenant_back() {
    let rig = Rig::new();
    let ([one, two], [first, second]) = pair(&rig).await;
    let cached = || [&one, &two].map(|syncer| [&first, &second].map(|tenant| caches_pods_of(syncer, tenant)));
    assert_eq!(cached(), [[true, false], [false, true]]);
    let steady = rig.copy(&first, "pods", "steady");

    one.set_cut_off(true);
    first.create("pods", pod("once", 600));
    pass(7).await;
    assert!(is_held_by(&rig, &first, "one"), "its Lease has not expired yet");
    until("the other to run the pod", || is_running(&first, "once")).await;
    // The one that is cut off has this pod queued as a new one.
    rig.host.edit("pods", &first.super_namespace("default"), "once", |pod| pod["status"]["phase"] = json!("Succeeded"));
    pass(1).await;
    first.remove("pods", "default", "once");
    until("its copy to go", || rig.copy(&first, "pods", "once").is_none()).await;
    let pod_writes = rig.host.writes()["pods"];

    one.set_cut_off(false);
    until("the tenant to go back", || is_held_by(&rig, &first, "one")).await;
    pass(60).await;
    assert_eq!((rig.host.writes()["pods"], rig.copy(&first, "pods", "steady")), (pod_writes, steady));
    assert_eq!(cached(), [[true, false], [false, true]]);
    rig.run_pod(&first, "later").await;
}

/// A replica that has joined, and gets no further until it is no longer cut off.
async fn slow_starter(rig: &Rig, name: &str) -> Syncer {
    let syncer = rig.syncer(name).await;
    until("its Lease", || rig.host.get("leases", SYSTEM_NAMESPACE, name).is_some()).await;
    syncer.set_cut_off(true);
    syncer
}

#[tokio::test(start_paused = true)]
async fn replicas_that_start_together_take_only_their_own_shares() {
    let rig = Rig::new();
    let tenants: Vec<_> = (0..16).map(|index| rig.add_tenant(&format!("tenant-{index}"))).collect();
    let (slow, _quick) = (slow_starter(&rig, "slow").await, rig.syncer("quick").await);
    pass(1).await;
    slow.set_cut_off(false);
    pass(30).await;
    for replica in ["slow", "quick"] {
        assert!(tenants.iter().any(|tenant| is_held_by(&rig, tenant, replica)), "{replica} has no tenant");
    }
    for tenant in &tenants {
        assert_eq!(tenant.requests(&["list-all"])["pods"], 1, "{} has changed hands", tenant.name);
    }
}

#[tokio::test(start_paused = true)]
async fn a_replica_that_does_not_come_up_delays_only_a_first_start_and_not_for_long() {
    let rig = Rig::new();
    let tenants: Vec<_> = (0..16).map(|index| rig.add_tenant(&format!("tenant-{index}"))).collect();
    let serves = |replica| tenants.iter().any(|tenant| is_held_by(&rig, tenant, replica));
    let (_stuck, _first) = (slow_starter(&rig, "stuck").await, rig.syncer("first").await);
    assert!(until("the first to serve", || serves("first")).await < Duration::from_secs(7));

    let (_stuck_too, _later) = (slow_starter(&rig, "stuck-too").await, rig.syncer("later").await);
    assert!(until("the later one to serve", || serves("later")).await < Duration::from_secs(4));
}

#[tokio::test(start_paused = true)]
async fn a_sleepers_copies_are_not_cached_and_not_touched() {
    let rig = Rig::new();
    let (syncer, tenant) = (rig.syncer("one").await, rig.tenant("red").await);
    rig.run_pod(&tenant, "steady").await;
    let steady = rig.copy(&tenant, "pods", "steady");
    let enter = |phase| rig.host.edit("virtualclusters", "default", "red", |vc| vc["status"]["phase"] = json!(phase));
    enter("Sleeping");
    until("its copies to be set aside", || !caches_pods_of(&syncer, &tenant)).await;
    pass(600).await;
    enter("Running");
    rig.run_pod(&tenant, "later").await;
    assert_eq!(rig.copy(&tenant, "pods", "steady"), steady);
}

#[tokio::test(start_paused = true)]
async fn an_outage_of_the_super_cluster_moves_no_tenant() {
    let rig = Rig::new();
    let (_syncers, tenants) = pair(&rig).await;
    let lists = || tenants.each_ref().map(|tenant| tenant.requests(&["list-all"]));
    let before = lists();
    rig.host.set_mode(Mode::Down);
    pass(80).await;
    rig.host.restart(None);
    for tenant in &tenants {
        rig.run_pod(tenant, "later").await;
    }
    assert_eq!(lists(), before);
}

#[tokio::test(start_paused = true)]
async fn a_restart_writes_nothing_but_leases() {
    let rig = Rig::new();
    let (syncer, tenant) = (rig.syncer("one").await, rig.tenant("red").await);
    rig.run_pod(&tenant, "steady").await;
    pass(5).await;
    let writes = || {
        [&*rig.host, &*tenant]
            .map(|server| Vec::from_iter(server.writes().into_iter().filter(|(it, _)| it != "leases")))
    };
    let before = writes();
    syncer.stop().await;
    let syncer = rig.syncer("one").await;
    pass(60).await;
    assert_eq!((syncer.jobs("Pod"), writes()), (1, before));
}

#[tokio::test(start_paused = true)]
async fn an_endpoint_is_withdrawn_when_another_replicas_pod_gets_its_address() {
    let rig = Rig::new();
    let (_syncers, [first, second]) = pair(&rig).await;
    let metadata = json!({"namespace": "default", "name": "outside"});
    first.create("endpointslices", json!({"metadata": metadata, "endpoints": [{"addresses": ["192.0.2.9"]}]}));
    let endpoints = || rig.copy(&first, "endpointslices", "outside").unwrap_or_default()["endpoints"].items().len();
    until("the endpoint", || endpoints() == 1).await;
    rig.host.edit("pods", &second.super_namespace("default"), "steady", |pod| {
        pod["status"]["podIPs"] = json!([{"ip": "192.0.2.9"}])
    });
    pass(1).await;
    assert_eq!(endpoints(), 0);
}
