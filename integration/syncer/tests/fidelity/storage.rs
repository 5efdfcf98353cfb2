//! Claims, volumes and StorageClasses, served by the lab's stand-in provisioner.

use serde_json::{Value, json};
use syncer_integration::manifest::{claim, claim_spec, list, object, pod_with_volumes};
use syncer_integration::{Site, Temporary, assert_contains, like_kubernetes};
use vc_harness::{Cluster, Run, Tenant, eventually_eq, lab};

like_kubernetes!(a_claim_waits_for_its_pod_grows_and_starts_afresh, an_ephemeral_volume_lives_as_long_as_its_pod);

fn bound_volume(site: &Site, claim: &str) -> String {
    site.await_field(claim, ".status.phase", "Bound");
    let volume = format!("pv/{}", site.field(claim, ".spec.volumeName"));
    site.await_field(&volume, ".status.phase", "Bound");
    volume
}

fn user(site: &Site, volume: Value) {
    site.apply(pod_with_volumes("p", json!([volume]), json!({}), json!({"spec": lab::NODES[1].selector()})));
    site.ready("p");
}

fn a_claim_waits_for_its_pod_grows_and_starts_afresh(site: &Site) {
    let mount = || json!({"name": "data", "persistentVolumeClaim": {"claimName": "data"}});
    let created = site.create(claim("data", json!({})));
    assert_eq!(created["spec"]["storageClassName"], "standard");
    site.await_event("pvc/data", "waiting for first consumer");
    assert_eq!(site.field("pvc/data", ".status.phase"), "Pending");

    user(site, mount());
    site.shell("p", "echo old >/data/file");
    let first = bound_volume(site, "pvc/data");
    let spec = site.get(&first)["spec"].take();
    assert_eq!(
        (&spec["capacity"]["storage"], &spec["persistentVolumeReclaimPolicy"]),
        (&json!("1Gi"), &json!("Delete"))
    );
    assert_eq!(
        (&spec["claimRef"]["namespace"], &spec["claimRef"]["uid"]),
        (&json!(site.name()), &created["metadata"]["uid"])
    );
    assert_eq!(site.field(&first, ".spec.nodeAffinity..values"), r#"["node-2"]"#);

    site.patch("pvc/data", json!({"spec": {"resources": {"requests": {"storage": "2Gi"}}}}));
    site.await_field("pvc/data", ".status.capacity.storage", "2Gi");
    site.await_field(&first, ".spec.capacity.storage", "2Gi");

    site.kubectl(&["delete", "pod/p"]);
    user(site, mount());
    assert_eq!(site.shell("p", "cat /data/file"), "old");

    let set_policy = |policy: &str| {
        let patch = json!({"spec": {"persistentVolumeReclaimPolicy": policy}}).to_string();
        Cluster::super_cluster().kubectl(&["patch", &first, "--patch", &patch]);
    };
    set_policy("Retain");
    site.await_field(&first, ".spec.persistentVolumeReclaimPolicy", "Retain");
    site.kubectl(&["delete", "pod/p"]);
    site.command(&["replace", "--force", "--filename=-"]).input(claim("data", json!({})).to_string()).succeeds();
    user(site, mount());
    assert_eq!(site.shell("p", "ls /data"), "");
    assert_ne!(bound_volume(site, "pvc/data"), first);

    site.await_field(&first, ".status.phase", "Released");
    set_policy("Delete");
    site.await_gone(&first);
}

fn an_ephemeral_volume_lives_as_long_as_its_pod(site: &Site) {
    user(site, json!({"name": "scratch", "ephemeral": {"volumeClaimTemplate": {"spec": claim_spec(json!({}))}}}));
    site.shell("p", "touch /scratch/file");
    let volume = bound_volume(site, "pvc/p-scratch");
    assert_eq!(site.real().kubectl(&["get", "pvc", "--output=name"]), "persistentvolumeclaim/p-scratch");

    site.kubectl(&["delete", "pod/p"]);
    site.await_gone("pvc/p-scratch");
    site.await_gone(&volume);
    eventually_eq("the real volume to go", false, || site.real().exists(&volume));
}

#[test]
fn only_public_classes_come_up_and_the_tenants_own_objects_stay() {
    let (site, host) = (Site::in_tenant("alpha"), Cluster::super_cluster());
    let class = |name: &str, public: &str| {
        let metadata = json!({"labels": {"tenancy.x-k8s.io/super.public": public}});
        object("storage.k8s.io/v1/StorageClass", name, json!({"metadata": metadata, "provisioner": "lab.local/folder"}))
    };
    let volume = json!({"spec": {"capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"], "nfs": {"server": "nfs.example", "path": "/"}}});
    let own = list([class("fidelity-own", "true"), object("PersistentVolume", "fidelity-own", volume)]);
    let _own = Temporary::new(&site, own);
    let namesake = Temporary::new(&host, class("fidelity-own", "true"));
    let _others = Temporary::new(&host, list([class("fidelity-private", "false"), class("fidelity-public", "true")]));
    site.await_field("storageclass/fidelity-public", ".provisioner", "lab.local/folder");
    assert!(!site.exists("storageclass/fidelity-private"));

    site.apply(claim("data", json!({"storageClassName": "fidelity-public"})));
    let volume = bound_volume(&site, "pvc/data");
    assert!(!Tenant::shared("beta").exists(&volume));
    // If this were taken and then undone, the tenant would delete a claim in the belief that its data stays.
    let retain = json!({"spec": {"persistentVolumeReclaimPolicy": "Retain"}}).to_string();
    assert_contains(&site.command(&["patch", &volume, "--patch", &retain]).fails(), "only the operator");

    drop(namesake);
    host.apply(class("fidelity-public", "false"));
    site.await_gone("storageclass/fidelity-public");
    assert!(site.exists("storageclass/fidelity-own") && site.exists("pv/fidelity-own"));
}
