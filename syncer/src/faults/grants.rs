//! Grants, when the syncer or a tenant's etcd is not what it was.

use serde_json::{Value, json};
use stand_in_apiserver::{Mode, Tenant, crd, grant};
use vc_tenancy::keys;

use super::rig::{Rig, config_map, pass, until};

fn widget(name: &str) -> Value {
    json!({"metadata": {"namespace": "default", "name": name}, "spec": {"needs": "password", "issues": "login"}})
}

fn secret(namespace: &str, name: &str, text: &str) -> Value {
    json!({"metadata": {"namespace": namespace, "name": name}, "stringData": {"key": text}})
}

/// The tenant `red` gets Widgets, and has one that needs a Secret and has had another issued.
async fn grant_widgets(rig: &Rig, tenant: &Tenant) {
    let references =
        json!([{"path": ".spec.needs", "kind": "Secret"}, {"path": ".spec.issues", "kind": "Secret", "flow": "Up"}]);
    rig.host.create("customresourcedefinitions", crd("Widget"));
    let down = json!([{"crd": "widgets.example.com", "references": references}]);
    rig.host.create("tenantgrants", grant("widgets", json!({"tenants": ["default/red"], "down": down})));
    tenant.create("secrets", secret("default", "password", "a"));
    tenant.create("widgets", widget("first"));
    until("the copy", || rig.copy(tenant, "widgets", "first").is_some()).await;
    assert!(rig.copy(tenant, "secrets", "password").is_some());
    rig.host.create("secrets", secret(&tenant.super_namespace("default"), "login", "b"));
    until("the issued Secret", || tenant.get("secrets", "default", "login").is_some()).await;
    until("the grant's status", || is_ready(rig)).await;
}

fn is_ready(rig: &Rig) -> bool {
    rig.host
        .get("tenantgrants", "", "widgets")
        .is_some_and(|grant| grant["status"]["conditions"][0]["status"] == "True")
}

fn writes(rig: &Rig, tenant: &Tenant) -> usize {
    let all = rig.host.writes().into_iter().chain(tenant.writes());
    all.filter(|(plural, _)| plural != "leases" && plural != "tenantgrants").map(|(_, count)| count).sum()
}

#[tokio::test(start_paused = true)]
async fn a_grant_costs_a_neighbour_no_request_and_its_own_tenant_no_list_of_what_it_had() {
    let rig = Rig::new();
    let (_syncer, tenant, neighbour) = (rig.syncer("one").await, rig.tenant("red").await, rig.tenant("blue").await);
    let requests = || neighbour.requests(&["GET", "POST", "PUT", "PATCH", "DELETE"]);
    let before = requests();
    grant_widgets(&rig, &tenant).await;
    assert_eq!(requests(), before);
    assert_eq!(tenant.requests(&["list-all"])["pods"], 1);
}

#[tokio::test(start_paused = true)]
async fn a_restart_writes_nothing() {
    let rig = Rig::new();
    let (syncer, tenant) = (rig.syncer("one").await, rig.tenant("red").await);
    grant_widgets(&rig, &tenant).await;
    pass(5).await;
    syncer.stop().await;
    let (before, _syncer) = (writes(&rig, &tenant), rig.syncer("two").await);
    pass(90).await;
    assert!(is_ready(&rig));
    assert_eq!(writes(&rig, &tenant), before);
}

#[tokio::test(start_paused = true)]
async fn a_revocation_while_no_syncer_runs_frees_the_objects_and_deletes_no_data() {
    let rig = Rig::new();
    let (syncer, tenant) = (rig.syncer("one").await, rig.tenant("red").await);
    grant_widgets(&rig, &tenant).await;
    rig.host.create("secrets", secret("platform", "registry", "c"));
    let up = json!([{"kind": "Secret", "from": "platform/registry", "to": "*/registry"}]);
    rig.host.create("tenantgrants", grant("registry", json!({"tenants": ["*/*"], "up": up})));
    until("the shared Secret", || tenant.get("secrets", "default", "registry").is_some()).await;
    let finalizers = || tenant.get("widgets", "default", "first").unwrap()["metadata"]["finalizers"].clone();
    assert_eq!(finalizers(), json!(["tenancy.x-k8s.io/copy"]));

    syncer.stop().await;
    ["widgets", "registry"].into_iter().for_each(|name| rig.host.remove("tenantgrants", "", name));
    let _syncer = rig.syncer("two").await;
    pass(90).await;
    assert_eq!(finalizers(), json!([]));
    assert_eq!(["login", "registry"].map(|name| tenant.get("secrets", "default", name).is_some()), [true, false]);
    for (plural, name) in [("widgets", "first"), ("secrets", "password"), ("secrets", "login")] {
        assert!(rig.copy(&tenant, plural, name).is_some(), "{name}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_custom_resource_that_is_lost_with_etcd_keeps_its_copy_for_a_namesake() {
    let rig = Rig::new();
    let (_syncer, tenant) = (rig.syncer("one").await, rig.tenant("red").await);
    let backup = tenant.backup();
    grant_widgets(&rig, &tenant).await;
    let copy = || rig.copy(&tenant, "widgets", "first").unwrap()["metadata"].clone();
    let uid = copy()["uid"].clone();

    tenant.set_mode(Mode::Down);
    pass(5).await;
    tenant.restart(Some(&backup));
    pass(120).await;
    assert_eq!(copy()["uid"], uid);
    assert!(tenant.get("secrets", "default", "login").is_some());
    let namesake = tenant.create("widgets", widget("first"));
    until("the takeover", || copy()["annotations"]["tenancy.x-k8s.io/uid"] == namesake["metadata"]["uid"]).await;
    assert_eq!(copy()["uid"], uid);
}

/// Widgets whose `spec.needs` and `spec.issues` name objects of this kind.
async fn grant_references_to(rig: &Rig, kind: &str) {
    let references =
        json!([{"path": ".spec.needs", "kind": kind}, {"path": ".spec.issues", "kind": kind, "flow": "Up"}]);
    rig.host.create("customresourcedefinitions", crd("Widget"));
    let down = json!([{"crd": "widgets.example.com", "references": references}]);
    rig.host.create("tenantgrants", grant("widgets", json!({"tenants": ["default/red"], "down": down})));
    until("the grant's status", || is_ready(rig)).await;
}

fn service(namespace: &str, name: &str, address: &str) -> Value {
    json!({"metadata": {"namespace": namespace, "name": name}, "spec": {"clusterIP": address, "ports": [{"port": 80}]}})
}

#[tokio::test(start_paused = true)]
async fn a_service_goes_down_and_comes_up_and_forged_marks_reach_no_other() {
    let rig = Rig::new();
    let (_syncer, tenant) = (rig.syncer("one").await, rig.tenant("red").await);
    grant_references_to(&rig, "Service").await;
    let below = tenant.super_namespace("default");
    tenant.create("services", service("default", "password", "10.96.1.1"));
    tenant.create("widgets", widget("first"));
    until("the copy", || rig.copy(&tenant, "widgets", "first").is_some()).await;
    assert!(rig.copy(&tenant, "services", "password").is_some());
    rig.host.create("services", service(&below, "login", "10.96.1.2"));
    until("the issued Service", || tenant.get("services", "default", "login").is_some()).await;
    let image = tenant.get("services", "default", "login").unwrap();
    assert_eq!(image["spec"]["clusterIP"], "10.96.1.2");

    rig.host.create("services", service(&below, "operators", "10.96.1.3"));
    let mut forged = service("default", "operators", "10.96.1.4");
    for section in ["labels", "annotations"] {
        forged["metadata"][section] = image["metadata"][section].clone();
    }
    forged["metadata"]["annotations"][keys::NAME] = json!("operators");
    tenant.create("services", forged);
    tenant.create(
        "widgets",
        json!({"metadata": {"namespace": "default", "name": "second"}, "spec": {"needs": "operators"}}),
    );
    pass(90).await;
    assert_eq!(rig.copy(&tenant, "widgets", "second"), None);
}

#[tokio::test(start_paused = true)]
async fn an_issued_config_map_that_is_restored_into_another_tenant_is_issued_anew() {
    let rig = Rig::new();
    let (_syncer, source, clone) = (rig.syncer("one").await, rig.tenant("red").await, rig.tenant("blue").await);
    grant_references_to(&rig, "ConfigMap").await;
    let issue = async |tenant: &Tenant, text: &str| {
        tenant.create("configmaps", config_map("password", "a"));
        tenant.create("widgets", widget("first"));
        until("the copy", || rig.copy(tenant, "widgets", "first").is_some()).await;
        assert!(rig.copy(tenant, "configmaps", "password").is_some());
        until("the name to be free", || rig.copy(tenant, "configmaps", "login").is_none()).await;
        let mut issued = config_map("login", text);
        issued["metadata"]["namespace"] = json!(tenant.super_namespace("default"));
        rig.host.create("configmaps", issued);
        let shown = || tenant.get("configmaps", "default", "login").is_some_and(|it| it["data"]["key"] == text);
        until("the issued ConfigMap", shown).await;
    };
    issue(&source, "old").await;

    let mut image = source.get("configmaps", "default", "login").unwrap();
    ["uid", "resourceVersion"]
        .into_iter()
        .for_each(|field| drop(image["metadata"].as_object_mut().unwrap().remove(field)));
    clone.create("configmaps", image);
    until("the image to go down", || rig.copy(&clone, "configmaps", "login").is_some()).await;
    rig.host.edit("tenantgrants", "", "widgets", |grant| {
        grant["spec"]["tenants"] = json!(["*/*"]);
        grant["metadata"]["generation"] = json!(2);
    });
    pass(10).await;
    issue(&clone, "new").await;
}
