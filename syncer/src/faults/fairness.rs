//! What one tenant does, the others don't feel. Time here counts requests, so it is the same on any machine.

use std::cell::Cell;
use std::time::Duration;

use serde_json::json;
use stand_in_apiserver::{Mode, Tenant, pod};
use syncer_translate::json::Json;
use syncer_translate::tokens::secret_name;

use super::rig::{LATENCY, Rig, config_map, is_running, pass, until};

/// The chart's `workers` and `requestsInFlight`.
const WORKERS: i64 = 32;
const IN_FLIGHT: usize = 8;
/// Of 1 MiB each, which the default budget lets through in three minutes.
const LARGE_OBJECTS: usize = 50;

#[tokio::test(start_paused = true)]
async fn hanging_tenants_delay_no_other_and_raise_no_bound() {
    let rig = Rig::new();
    let (syncer, neighbour) = (rig.syncer("one").await, rig.tenant("neighbour").await);
    let hanging: Vec<_> = (0..40).map(|index| rig.add_tenant(&format!("hanging-{index}"))).collect();
    pass(10).await;
    let mut round = 0;
    let mut ten_pods = async || {
        round += 1;
        let names: Vec<_> = (0..10).map(|index| format!("web-{round}-{index}")).collect();
        names.iter().for_each(|name| drop(neighbour.create("pods", pod(name, 600))));
        until("the pods", || names.iter().all(|name| is_running(&neighbour, name))).await
    };
    let alone = ten_pods().await;
    let hang = |tenants: &[Tenant]| {
        for tenant in tenants {
            tenant.set_mode(Mode::Hanging);
            // Each needs an answer from its tenant.
            (0..20).for_each(|index| drop(tenant.create("configmaps", config_map(&format!("c{index}"), "a"))));
        }
    };
    hang(&hanging[..3]);
    assert!(ten_pods().await <= 2 * alone);
    // Only until it shows that they hang can so many together take every place.
    hang(&hanging[3..]);
    assert!(ten_pods().await <= Duration::from_secs(3));
    for wait in [5, 20, 10, 30] {
        pass(wait).await;
        let (running, beside) = (syncer.engine.platform.metrics.running.get(), ten_pods().await);
        assert!(running <= WORKERS, "{running} jobs run");
        assert!(beside <= 2 * alone, "{beside:?} against {alone:?}");
    }
    assert!(rig.copy(&hanging[0], "configmaps", "c0").is_none(), "the fault should still hold its own tenant up");
}

#[tokio::test(start_paused = true)]
async fn a_burst_waits_in_its_own_tenant_and_a_deletion_does_not() {
    let mut rig = Rig::without_scheduler();
    let (_syncer, loud, quiet) = (rig.syncer("one").await, rig.tenant("loud").await, rig.tenant("quiet").await);
    loud.create("configmaps", config_map("doomed", "a"));
    (0..100).for_each(|index| drop(loud.create("pods", pod(&format!("p{index}"), 600))));
    pass(2).await;
    quiet.create("pods", pod("web", 600));
    assert!(until("the quiet pod", || rig.copy(&quiet, "pods", "web").is_some()).await <= 3 * LATENCY);
    assert_eq!(rig.host.count("pods", &loud.super_namespace("default")), IN_FLIGHT);

    (0..500).for_each(|index| drop(loud.create("configmaps", config_map(&format!("c{index}"), "a"))));
    loud.remove("configmaps", "default", "doomed");
    assert!(until("the deletion", || rig.copy(&loud, "configmaps", "doomed").is_none()).await <= 8 * LATENCY);

    // Pods that the scheduler says nothing about give way in the end.
    pass(5).await;
    assert_eq!(rig.host.count("pods", &loud.super_namespace("default")), 2 * IN_FLIGHT);
    rig.start_scheduler();
    assert!(until("the burst", || (0..100).all(|index| is_running(&loud, &format!("p{index}")))).await.as_secs() < 2);
}

#[tokio::test(start_paused = true)]
async fn a_binding_and_a_token_renewal_pass_their_tenants_backlog() {
    let mut rig = Rig::without_scheduler();
    let (_syncer, tenant) = (rig.syncer("one").await, rig.tenant("red").await);
    tenant.create("pods", pod("web", 600));
    until("the copy", || rig.copy(&tenant, "pods", "web").is_some()).await;
    let secret = secret_name(tenant.get("pods", "default", "web").unwrap()["metadata"]["uid"].text());
    let token = |rig: &Rig| rig.copy(&tenant, "secrets", &secret).unwrap()["data"].clone();
    // Shortly before the renewal, a backlog that the write budget holds back until well after it.
    pass(360).await;
    let first_token = token(&rig);
    let large = "x".repeat(1 << 20);
    (0..LARGE_OBJECTS).for_each(|index| drop(tenant.create("configmaps", config_map(&format!("c{index}"), &large))));
    pass(5).await;
    assert_eq!(token(&rig), first_token);

    rig.start_scheduler();
    let is_bound = || tenant.get("pods", "default", "web").is_some_and(|pod| pod["spec"]["nodeName"].is_string());
    assert!(until("the binding", is_bound).await <= Duration::from_secs(1));
    until("the renewal", || token(&rig) != first_token).await;
    let copies = rig.host.count("configmaps", &tenant.super_namespace("default"));
    assert!(copies < LARGE_OBJECTS, "the backlog should still be there");
}

#[tokio::test(start_paused = true)]
async fn an_event_waits_even_for_the_work_that_came_after_it() {
    let rig = Rig::new();
    let (_syncer, tenant) = (rig.syncer("one").await, rig.tenant("red").await);
    let (uid, namespace) = (rig.run_pod(&tenant, "web").await, tenant.super_namespace("default"));
    let create = |index| drop(tenant.create("configmaps", config_map(&format!("c{index}"), "a")));
    (0..200).for_each(create);
    until("the first copy", || rig.copy(&tenant, "configmaps", "c0").is_some()).await;
    let subject = json!({"apiVersion": "v1", "kind": "Pod", "namespace": namespace, "name": "web", "uid": uid});
    let metadata = json!({"namespace": namespace, "name": "web.1"});
    rig.host.create("events", json!({"metadata": metadata, "involvedObject": subject, "message": "Started"}));
    tokio::time::sleep(2 * LATENCY).await;
    (200..400).for_each(create);

    until("the event", || tenant.get("events", "default", "web.1").is_some()).await;
    let copies = rig.host.count("configmaps", &namespace);
    assert!(copies >= 400 - IN_FLIGHT, "{copies}");
}

#[tokio::test(start_paused = true)]
async fn large_pods_go_down_one_at_a_time_and_small_ones_together() {
    let rig = Rig::without_scheduler();
    let syncer = rig.syncer("one").await;
    for (name, variables, at_once) in [("small", 1, IN_FLIGHT), ("large", 7000, 1)] {
        let tenant = rig.tenant(name).await;
        let variable = |index| json!({"name": format!("VARIABLE_{index}"), "value": "v".repeat(20)});
        for index in 0..IN_FLIGHT {
            let mut pod = pod(&format!("p{index}"), 600);
            pod["spec"]["containers"][0]["env"] = (0..variables).map(variable).collect();
            tenant.create("pods", pod);
        }
        let most = Cell::new(0);
        let are_copied = || {
            most.set(most.get().max(syncer.engine.platform.metrics.running.get()));
            rig.host.count("pods", &tenant.super_namespace("default")) == IN_FLIGHT
        };
        until("the copies", are_copied).await;
        assert_eq!(most.get(), at_once as i64, "{name}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_first_pods_of_a_burst_show_as_running_long_before_the_last_go_down() {
    let rig = Rig::new();
    // So many that each gets a worker only now and then.
    let (_syncer, tenants) =
        (rig.syncer("one").await, Vec::from_iter((0..20).map(|it| rig.add_tenant(&format!("t{it}")))));
    pass(10).await;
    for tenant in &tenants {
        (0..100).for_each(|index| drop(tenant.create("pods", pod(&format!("p{index}"), 600))));
    }
    until("the first pod", || is_running(&tenants[0], "p0")).await;
    let copies = rig.host.count("pods", &tenants[0].super_namespace("default"));
    assert!(copies <= 4 * IN_FLIGHT, "{copies}");
}

#[tokio::test(start_paused = true)]
async fn edits_of_a_large_object_stay_within_the_budget_and_the_last_arrives() {
    let rig = Rig::new();
    let (_syncer, tenant) = (rig.syncer("one").await, rig.tenant("red").await);
    let (before, value) = (rig.host.writes()["configmaps"], |round: usize| format!("{round}{}", "x".repeat(1 << 20)));
    for round in 0..30 {
        // Making it anew is no way round the budget.
        if round % 2 == 0 {
            tenant.remove("configmaps", "default", "large");
            tenant.create("configmaps", config_map("large", &value(round)));
        } else {
            tenant.edit("configmaps", "default", "large", |it| it["data"]["key"] = json!(value(round)));
        }
        tokio::time::sleep(100 * LATENCY).await;
    }
    // 4 MiB in advance, 4 more in these 15 s, and the one that overdraws.
    let written = rig.host.requests(&["POST", "PUT"])["configmaps"] - before;
    assert!((6..=9).contains(&written), "{written}");
    pass(10).await;
    assert!(rig.copy(&tenant, "configmaps", "large").unwrap()["data"]["key"] == value(29));
}
