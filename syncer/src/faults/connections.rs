//! A broken connection, a new policy and a lapsed Lease each end only what they have to.

use base64::prelude::{BASE64_STANDARD, Engine};
use k8s_openapi::jiff::Timestamp;
use serde_json::json;
use stand_in_apiserver::{Mode, Tenant, pod};
use syncer_cache::clock;
use syncer_translate::json::Json;
use syncer_translate::tokens::secret_name;
use vc_tenancy::keys;

use super::rig::{Rig, config_map, is_running, pass, until};

/// Looks every 10 s, for as long as three tokens would last.
async fn assert_token_stays_valid(rig: &Rig, tenant: &Tenant, pod: &str) {
    let name = secret_name(tenant.get("pods", "default", pod).unwrap()["metadata"]["uid"].text());
    for _ in 0..180 {
        pass(10).await;
        let data = rig.copy(tenant, "secrets", &name).unwrap()["data"].strings().into_values().next().unwrap();
        let token = String::from_utf8(BASE64_STANDARD.decode(data).unwrap()).unwrap();
        assert!(token.split(' ').next().unwrap().parse::<Timestamp>().unwrap() > clock::now(), "it has expired");
    }
}

#[tokio::test(start_paused = true)]
async fn a_tokens_timer_survives_a_restart_of_the_apiserver_and_a_pause() {
    let rig = Rig::new();
    let (_syncer, tenant) = (rig.syncer("one").await, rig.tenant("red").await);
    rig.run_pod(&tenant, "web").await;
    pass(40).await;
    tenant.set_mode(Mode::Down);
    pass(30).await;
    tenant.restart(None);
    assert_token_stays_valid(&rig, &tenant, "web").await;

    rig.edit_cluster(&tenant, |cluster| cluster["status"]["phase"] = json!("Paused"));
    until("the tenant to be released", || rig.lease(&tenant).is_null()).await;
    rig.edit_cluster(&tenant, |cluster| cluster["status"]["phase"] = json!("Running"));
    assert_token_stays_valid(&rig, &tenant, "web").await;
}

#[tokio::test(start_paused = true)]
async fn watches_go_on_after_an_outage_and_nothing_is_listed() {
    let rig = Rig::new();
    let (_syncer, tenant) = (rig.syncer("one").await, rig.tenant("red").await);
    tenant.create("configmaps", config_map("changed", "a"));
    until("the copy", || rig.copy(&tenant, "configmaps", "changed").is_some()).await;
    let lists = tenant.requests(&["list-all"]);
    tenant.set_mode(Mode::Down);
    until("the outage to be reported", || rig.report(&tenant)[keys::SYNC_ERROR].is_string()).await;
    tenant.edit("configmaps", "default", "changed", |it| it["data"]["key"] = json!("b"));
    tenant.set_mode(Mode::Up);
    until("the change", || rig.copy(&tenant, "configmaps", "changed").unwrap()["data"]["key"] == "b").await;
    until("the report to go", || rig.report(&tenant)[keys::SYNC_ERROR].is_null()).await;
    assert_eq!(tenant.requests(&["list-all"]), lists);
}

#[tokio::test(start_paused = true)]
async fn after_a_restart_only_the_kinds_whose_watches_have_expired_are_listed() {
    let rig = Rig::new();
    let (_syncer, tenant) = (rig.syncer("one").await, rig.tenant("red").await);
    tenant.create("configmaps", config_map("latest", "a"));
    pass(1).await;
    let before = tenant.requests(&["list-all"]);
    tenant.set_mode(Mode::Down);
    pass(10).await;
    tenant.restart(None);
    rig.run_pod(&tenant, "web").await;
    let after = tenant.requests(&["list-all"]);
    assert_eq!(["configmaps", "pods"].map(|plural| after[plural] - before[plural]), [0, 1]);
}

#[tokio::test(start_paused = true)]
async fn a_new_policy_takes_effect_and_nothing_is_listed() {
    let rig = Rig::new();
    let (_syncer, tenant) = (rig.syncer("one").await, rig.tenant("red").await);
    let lists = (tenant.requests(&["list-all"]), rig.host.requests(&["items"]).remove("pods"));
    rig.edit_cluster(&tenant, |cluster| cluster["spec"]["quota"] = json!({"pods": "1"}));
    pass(1).await;
    rig.run_pod(&tenant, "first").await;
    tenant.create("pods", pod("second", 600));
    pass(300).await;
    assert!(!is_running(&tenant, "second"));
    rig.edit_cluster(&tenant, |cluster| cluster["spec"]["quota"] = json!({"pods": "2"}));
    pass(2).await;
    assert!(is_running(&tenant, "second"));
    assert_eq!((tenant.requests(&["list-all"]), rig.host.requests(&["items"]).remove("pods")), lists);
}

#[tokio::test(start_paused = true)]
async fn a_lapsed_lease_stops_writes_and_forgets_nothing() {
    let rig = Rig::new();
    let (_syncer, tenant) = (rig.syncer("one").await, rig.tenant("red").await);
    let uid = rig.run_pod(&tenant, "steady").await;
    let lists = (tenant.requests(&["list-all"]), rig.host.requests(&["list-all"])["pods"]);
    rig.host.set_mode(Mode::Down);
    pass(8).await;
    let writes = tenant.writes();
    // A syncer that may write would put it back.
    tenant.remove("validatingwebhookconfigurations", "", "vc-syncer");
    tenant.create("pods", pod("meanwhile", 600));
    pass(80).await;
    assert_eq!(tenant.writes(), writes);

    rig.host.set_mode(Mode::Up);
    until("the new pod", || is_running(&tenant, "meanwhile")).await;
    assert_eq!(rig.copy(&tenant, "pods", "steady").unwrap()["metadata"]["uid"], uid);
    assert_eq!((tenant.requests(&["list-all"]), rig.host.requests(&["list-all"])["pods"]), lists);
    assert_token_stays_valid(&rig, &tenant, "steady").await;
}

#[tokio::test(start_paused = true)]
async fn a_failing_write_is_tried_ever_more_rarely_until_it_passes() {
    let rig = Rig::new();
    let (_syncer, tenant) = (rig.syncer("one").await, rig.tenant("red").await);
    rig.run_pod(&tenant, "web").await;
    tenant.set_mode(Mode::FailingWrites);
    let before = tenant.writes()["pods"];
    rig.host.edit("pods", &tenant.super_namespace("default"), "web", |pod| pod["status"]["phase"] = json!("Succeeded"));
    pass(600).await;
    let attempts = tenant.writes()["pods"] - before;
    assert!((15..32).contains(&attempts), "{attempts}");
    tenant.set_mode(Mode::Up);
    pass(61).await;
    assert_eq!(tenant.get("pods", "default", "web").unwrap()["status"]["phase"], "Succeeded");
}

#[tokio::test(start_paused = true)]
async fn an_older_etcd_is_noticed_even_once_it_has_caught_up() {
    let rig = Rig::new();
    let (_syncer, tenant) = (rig.syncer("one").await, rig.tenant("red").await);
    tenant.create("configmaps", config_map("settings", "old"));
    let backup = tenant.backup();
    tenant.edit("configmaps", "default", "settings", |it| it["data"]["key"] = json!("new"));
    let value = || rig.copy(&tenant, "configmaps", "settings").unwrap_or_default()["data"]["key"].clone();
    until("the new value", || value() == "new").await;
    tenant.set_mode(Mode::Down);
    pass(1).await;
    tenant.restart(Some(&backup));
    (0..50).for_each(|index| drop(tenant.create("leases", config_map(&index.to_string(), ""))));
    until("the old value", || value() == "old").await;
}
