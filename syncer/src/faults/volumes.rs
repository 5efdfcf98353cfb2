//! A volume goes only if the tenant was seen to delete its claim.

use serde_json::{Value, json};
use stand_in_apiserver::{Backup, Mode, Tenant};
use vc_tenancy::keys;

use super::rig::{Rig, is_running, pass, until};

const CLAIMS: &str = "persistentvolumeclaims";

fn rig() -> Rig {
    let rig = Rig::new();
    rig.host.create("storageclasses", json!({"metadata": {"name": "fast", "labels": {keys::PUBLIC: "true"}}}));
    rig
}

fn copy(rig: &Rig, tenant: &Tenant, namespace: &str) -> Option<Value> {
    rig.host.get(CLAIMS, &tenant.super_namespace(namespace), "data")
}

async fn claim(rig: &Rig, tenant: &Tenant, namespace: &str) {
    let spec = json!({"storageClassName": "fast", "resources": {"requests": {"storage": "1Gi"}}});
    tenant.create(CLAIMS, json!({"metadata": {"namespace": namespace, "name": "data"}, "spec": spec}));
    until("the claim's copy", || copy(rig, tenant, namespace).is_some()).await;
}

fn pod_with_the_claim() -> Value {
    let mut pod = stand_in_apiserver::pod("user", 600);
    pod["spec"]["volumes"][0] = json!({"name": "kube-api-access", "persistentVolumeClaim": {"claimName": "data"}});
    pod
}

async fn put_back(tenant: &Tenant, backup: &Backup) {
    tenant.set_mode(Mode::Down);
    pass(10).await;
    tenant.restart(Some(backup));
    pass(120).await;
}

#[tokio::test(start_paused = true)]
async fn a_deleted_claim_goes_even_if_no_syncer_ran_at_the_time() {
    let rig = rig();
    let (syncer, tenant) = (rig.syncer("one").await, rig.tenant("red").await);
    claim(&rig, &tenant, "default").await;
    tenant.remove(CLAIMS, "default", "data");
    until("the copy to go", || copy(&rig, &tenant, "default").is_none()).await;

    // The apiserver then remembers only part of its history.
    tenant.restart(None);
    tenant.add_namespace("shop");
    claim(&rig, &tenant, "shop").await;
    syncer.stop().await;
    tenant.remove("namespaces", "", "shop");
    let _syncer = rig.syncer("one").await;
    until("its namespace to go", || rig.host.get("namespaces", "", &tenant.super_namespace("shop")).is_none()).await;
}

#[tokio::test(start_paused = true)]
async fn a_claim_that_etcd_has_lost_stays_whatever_becomes_of_its_namespace() {
    let rig = rig();
    let (syncer, tenant) = (rig.syncer("one").await, rig.tenant("red").await);
    let backup = tenant.backup();
    tenant.add_namespace("shop");
    for namespace in ["default", "shop"] {
        claim(&rig, &tenant, namespace).await;
    }
    rig.run_pod(&tenant, "lost").await;
    let uids =
        || ["default", "shop"].map(|namespace| copy(&rig, &tenant, namespace).map(|it| it["metadata"]["uid"].clone()));
    let before = uids();
    put_back(&tenant, &backup).await;
    assert!(rig.copy(&tenant, "pods", "lost").is_none(), "the syncer should have noticed");

    tenant.add_namespace("shop");
    let namespace = || rig.host.get("namespaces", "", &tenant.super_namespace("shop"));
    let uid = tenant.get("namespaces", "", "shop").unwrap()["metadata"]["uid"].clone();
    until("the kept namespace to be adopted", || namespace().unwrap()["metadata"]["annotations"][keys::UID] == uid)
        .await;
    tenant.remove("namespaces", "", "shop");
    // Nor does the deletion of another claim of its name count.
    claim(&rig, &tenant, "default").await;
    pass(5).await;
    tenant.remove(CLAIMS, "default", "data");
    pass(120).await;
    syncer.stop().await;
    let _syncer = rig.syncer("one").await;
    pass(120).await;
    assert_eq!(uids(), before);

    rig.host.remove(CLAIMS, &tenant.super_namespace("shop"), "data");
    until("the namespace to follow its pruned claim", || namespace().is_none()).await;
}

#[tokio::test(start_paused = true)]
async fn a_claim_that_has_grown_since_the_backup_keeps_its_size_and_can_be_used() {
    let rig = rig();
    let (_syncer, tenant) = (rig.syncer("one").await, rig.tenant("red").await);
    claim(&rig, &tenant, "default").await;
    let (backup, size) = (tenant.backup(), || {
        copy(&rig, &tenant, "default").unwrap()["spec"]["resources"]["requests"]["storage"].clone()
    });
    tenant.edit(CLAIMS, "default", "data", |claim| claim["spec"]["resources"]["requests"]["storage"] = json!("2Gi"));
    until("the new size", || size() == "2Gi").await;
    let status = json!({"capacity": {"storage": "2Gi"}});
    rig.host.edit(CLAIMS, &tenant.super_namespace("default"), "data", |claim| claim["status"] = status.clone());
    put_back(&tenant, &backup).await;

    tenant.create("pods", pod_with_the_claim());
    until("the pod", || is_running(&tenant, "user")).await;
    assert_eq!((size(), &tenant.get(CLAIMS, "default", "data").unwrap()["status"]), (json!("2Gi"), &status));
}

#[tokio::test(start_paused = true)]
async fn a_claim_that_is_replaced_without_a_deletion_stays_and_is_not_mounted() {
    let rig = rig();
    let (_syncer, tenant) = (rig.syncer("one").await, rig.tenant("red").await);
    claim(&rig, &tenant, "default").await;
    let before = copy(&rig, &tenant, "default");
    // As a watch shows it when etcd has lost the claim behind a running apiserver, and it is applied again.
    tenant.edit(CLAIMS, "default", "data", |claim| claim["metadata"]["uid"] = json!("another"));
    pass(60).await;
    tenant.remove(CLAIMS, "default", "data");
    tenant.create("pods", pod_with_the_claim());
    pass(120).await;
    assert_eq!((copy(&rig, &tenant, "default"), rig.copy(&tenant, "pods", "user")), (before, None));
}
