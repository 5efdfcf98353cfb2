//! No cost grows with tenants times nodes, or with the syncer's own writes.

use serde_json::json;
use stand_in_apiserver::SYSTEM_NAMESPACE;
use vc_tenancy::keys;

use super::rig::{LATENCY, Rig, config_map, pass, until};

#[tokio::test(start_paused = true)]
async fn a_nodes_change_goes_only_to_its_tenants_and_its_heartbeat_to_none() {
    let rig = Rig::new();
    let (syncer, user, _bystander) = (rig.syncer("one").await, rig.tenant("user").await, rig.tenant("bystander").await);
    rig.run_pod(&user, "web").await;
    pass(60).await;
    let (jobs, node) = (syncer.jobs("Node"), user.get("pods", "default", "web").unwrap()["spec"]["nodeName"].clone());
    (0..3).for_each(|index| rig.nodes.heartbeat(index));
    pass(60).await;
    assert_eq!(syncer.jobs("Node"), jobs);

    let node = node.as_str().unwrap();
    rig.host.edit("nodes", "", node, |node| node["status"]["conditions"][0]["status"] = json!("Unknown"));
    pass(1).await;
    assert_eq!(user.get("nodes", "", node).unwrap()["status"]["conditions"][0]["status"], "Unknown");
    // The change, and the image's new version.
    assert_eq!(syncer.jobs("Node"), jobs + 2);
}

#[tokio::test(start_paused = true)]
async fn node_leases_are_renewed_only_for_a_controller_manager_that_would_miss_them() {
    let rig = Rig::new();
    let (_syncer, tenant) = (rig.syncer("one").await, rig.tenant("red").await);
    rig.run_pod(&tenant, "web").await;
    let writes_in_a_minute = async || {
        pass(15).await;
        let before: usize = tenant.writes().values().sum();
        pass(60).await;
        tenant.writes().values().sum::<usize>() - before
    };
    assert_eq!(writes_in_a_minute().await, 0);
    let (root, name) = (&tenant.root_namespace, "controller-manager-0");
    rig.host.create(
        "pods",
        json!({"metadata": {"namespace": root, "name": name, "labels": {keys::COMPONENT: "controller-manager"}}}),
    );
    assert_eq!(writes_in_a_minute().await, 6);
    rig.host.edit("pods", root, name, |pod| pod["metadata"]["labels"][keys::TRUSTS_NODES] = json!("true"));
    assert_eq!(writes_in_a_minute().await, 0);
}

#[tokio::test(start_paused = true)]
async fn a_pod_takes_few_jobs_and_its_address_wakes_only_the_slices_that_name_it() {
    let rig = Rig::new();
    let (syncer, tenant) = (rig.syncer("one").await, rig.tenant("red").await);
    for (name, address) in [("outside", "192.0.2.1"), ("own", "10.128.0.1")] {
        let metadata = json!({"namespace": "default", "name": name});
        tenant.create("endpointslices", json!({"metadata": metadata, "endpoints": [{"addresses": [address]}]}));
    }
    pass(200).await;
    rig.run_pod(&tenant, "first").await;
    pass(1).await;
    assert_eq!(rig.copy(&tenant, "endpointslices", "own").unwrap()["endpoints"][0]["addresses"][0], "10.128.0.1");
    let jobs = || ["Pod", "Secret", "EndpointSlice"].map(|kind| syncer.jobs(kind));
    let before = jobs();
    rig.run_pod(&tenant, "second").await;
    pass(90).await;
    // Creation, binding and status; the token's timer.
    assert_eq!(jobs(), [before[0] + 3, before[1] + 1, before[2]]);
}

#[tokio::test(start_paused = true)]
async fn metrics_count_requests_by_kind_and_the_time_in_the_queue() {
    let rig = Rig::new();
    let (syncer, tenant) = (rig.syncer("one").await, rig.tenant("red").await);
    let read = || {
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &syncer.engine.platform.metrics.registry()).unwrap();
        let series = [
            r#"syncer_requests_total{cluster="super",verb="create",kind="ConfigMap"} "#,
            r#"syncer_queue_duration_seconds_sum{urgency="bulk"} "#,
        ];
        series.map(|name| text.lines().find_map(|line| line.strip_prefix(name)?.parse::<f64>().ok()).unwrap_or(0.0))
    };
    let before = read();
    (0..80).for_each(|index| drop(tenant.create("configmaps", config_map(&format!("c{index}"), "a"))));
    pass(10).await;
    let [created, waited] = [0, 1].map(|index| read()[index] - before[index]);
    assert_eq!(created, 80.0);
    // Eight go at a time, so the average one waits for several rounds of requests.
    assert!(waited > 80.0 * 4.0 * LATENCY.as_secs_f64(), "{waited}");
}

#[tokio::test(start_paused = true)]
async fn usage_is_reported_at_one_pace_however_many_tenants_are_busy() {
    let rig = Rig::new();
    let (_syncer, tenants) =
        (rig.syncer("one").await, Vec::from_iter((0..20).map(|it| rig.add_tenant(&format!("t{it}")))));
    pass(60).await;
    let reported =
        || tenants.iter().filter(|it| rig.report(it)[keys::USAGE].as_str().unwrap().contains(r#""pods":"1""#)).count();
    tenants.iter().for_each(|tenant| drop(tenant.create("pods", stand_in_apiserver::pod("web", 600))));
    pass(10).await;
    assert!((5..=11).contains(&reported()), "{}", reported());
    until("every tenant's usage", || reported() == tenants.len()).await;
    assert_eq!(rig.host.count("leases", SYSTEM_NAMESPACE), tenants.len() + 1);
}
