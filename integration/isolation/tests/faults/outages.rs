//! A part dies, and most come back.

use std::process::{Command, Stdio};

use isolation_integration::{Replica, Scaled, Site, config_map, items, list, object, pending_pod};
use rustix::process::Signal;
use serde_json::json;
use vc_harness::{Cluster, Run, SYSTEM_NAMESPACE, Tenant, eventually, eventually_eq, lab};
use vc_tenancy::{keys, syncer_lease};

use crate::witness::{SHAKY, Witness, alone, assert_synced, burst, job};

const BURST: usize = 80;

/// Returns while a burst is being copied.
fn await_first_copies(site: &Site) {
    site.copy("pod/burst-10");
}

fn root(tenant: &Tenant) -> Cluster {
    Cluster::super_cluster().within(&tenant.root_namespace())
}

fn scale(root: &Cluster, component: &str, replicas: usize) {
    root.kubectl(&["scale", &format!("statefulset/{component}"), &format!("--replicas={replicas}")]);
    eventually_eq(component, replicas > 0, || root.exists(&format!("pod/{component}-0")));
}

pub fn await_sync_error(tenant: &Tenant, words: &str) {
    let lease = syncer_lease(tenant.virtual_cluster()["metadata"]["uid"].as_str().expect("a UID"));
    eventually(&format!("the syncer to report {words:?}"), || {
        let lease = Cluster::super_cluster().within(SYSTEM_NAMESPACE).try_get(&format!("lease/{lease}"))?;
        let error = lease["metadata"]["annotations"][keys::SYNC_ERROR].as_str();
        error.is_some_and(|error| error.contains(words)).then_some(()).ok_or(format!("{error:?}"))
    });
}

#[test]
#[ignore = "slow: restarts the syncer"]
fn the_syncer_is_killed_during_a_burst() {
    let _alone = alone();
    let witness = Witness::new(SHAKY, "killed");
    let syncer = Replica::only().process().expect("the syncer runs");
    let mut creating = burst(&witness, BURST, Stdio::inherit());
    witness.apply(job("amid", 4));
    await_first_copies(&witness);
    let early = witness.copy("pod/burst-0")["metadata"]["uid"].take();
    syncer.signal(Signal::KILL).unwrap();
    witness.kubectl(&["delete", "pod/burst-1", "--wait=false"]);
    assert!(creating.wait().unwrap().success(), "pods are admitted while no syncer runs");

    witness.await_condition("job/amid", "Complete");
    witness.assert_unharmed();
    assert_ne!(Replica::only().process(), Some(syncer));
    assert_eq!(witness.runs(), ["amid-0", "amid-1", "amid-2", "amid-3", "once-0"]);
    assert_eq!(witness.copy("pod/burst-0")["metadata"]["uid"], early);
    assert_eq!(witness.below.kubectl(&["get", "pods", "--output=name"]).matches("burst-").count(), BURST - 1);
}

#[test]
#[ignore = "slow: waits for a tenant's apiserver to start"]
fn a_tenants_apiserver_is_down_while_the_syncer_restarts() {
    let _alone = alone();
    let (witness, neighbour) = (Witness::new(SHAKY, "tenant-down"), Site::new("beta", "bystander"));
    witness.apply(config_map("settings", "a"));
    witness.copy("configmap/settings");
    let root = root(&witness.tenant);
    scale(&root, "apiserver", 0);
    witness.below.kubectl(&["delete", "configmap/settings"]);
    restart_the_syncer();
    await_sync_error(&witness.tenant, "");
    assert_synced(&neighbour);
    witness.assert_copies_unharmed();

    scale(&root, "apiserver", 1);
    witness.copy("configmap/settings");
    witness.assert_unharmed();
}

fn restart_the_syncer() {
    let _down = Scaled::to(0);
    Replica::all::<0>();
}

#[test]
#[ignore = "slow: needs a tenant of its own"]
fn an_emptied_etcd_deletes_nothing() {
    let _alone = alone();
    let witness = Witness::new("emptied", "amnesia");
    let root = root(&witness.tenant);
    scale(&root, "etcd", 0);
    root.kubectl(&["delete", "persistentvolumeclaim/data-etcd-0"]);
    root.kubectl(&["delete", "pod/apiserver-0", "--grace-period=1"]);
    scale(&root, "etcd", 1);

    await_sync_error(&witness.tenant, "kube-system");
    assert!(!witness.exists("pod/steady"), "etcd should be empty");
    witness.assert_copies_unharmed();
    // A syncer that never saw the old state must hold back too.
    restart_the_syncer();
    assert_synced(&Site::new("beta", "bystander"));
    await_sync_error(&witness.tenant, "kube-system");
    eventually_eq("the reason", "StateLost", || witness.tenant.virtual_cluster()["status"]["reason"].take());
    witness.assert_copies_unharmed();
    witness.tenant.clone().delete();
}

#[test]
#[ignore = "slow: needs a tenant of its own"]
fn an_older_copy_of_etcds_volume_costs_no_volume() {
    let _alone = alone();
    let site = Site::new("rewound", "rollback");
    let root = root(&site.tenant);
    let volume = format!("persistentvolume/{}", root.field("persistentvolumeclaim/data-etcd-0", ".spec.volumeName"));
    let (data, older) = (root.field(&volume, ".spec.hostPath.path"), lab::folder().join("older-etcd"));
    let while_etcd_is_down = |script: &str| {
        scale(&root, "etcd", 0);
        Command::new("sh").args(["-ec", script, "sh", &data]).arg(&older).succeeds();
        scale(&root, "etcd", 1);
    };
    while_etcd_is_down(r#"cp -a "$1" "$2""#);

    let spec = json!({"storageClassName": "immediate", "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}});
    let claim = object("PersistentVolumeClaim", "later", json!({"spec": spec}));
    eventually("a claim", || site.try_apply(list([claim.clone(), config_map("later", "a")])));
    eventually_eq("the claim", "Bound", || site.field("pvc/later", ".status.phase"));
    let copy = site.copy("pvc/later")["metadata"]["uid"].take();
    site.copy("configmap/later");
    while_etcd_is_down(r#"find "$1" -mindepth 1 -delete; cp -a "$2/." "$1"; rm -r "$2""#);
    root.kubectl(&["delete", "pod/apiserver-0", "--grace-period=1"]);

    // What holds no data goes, which shows that the syncer has compared the two sides.
    site.await_no_copy("configmap/later");
    assert!(!site.exists("pvc/later"), "etcd should have gone back");
    assert_synced(&site);
    let kept = site.below.get("pvc/later");
    assert_eq!((&kept["metadata"]["uid"], &kept["metadata"]["deletionTimestamp"]), (&copy, &json!(null)));
    site.tenant.clone().delete();
}

#[test]
#[ignore = "slow: needs a tenant of its own"]
fn a_tenant_is_deleted_in_mid_burst() {
    let _alone = alone();
    let (doomed, witness) = (Site::new("doomed", "burst"), Witness::new(SHAKY, "bystander"));
    let uid = doomed.tenant.virtual_cluster()["metadata"]["uid"].as_str().unwrap().to_owned();
    doomed.apply(pending_pod("first", json!({}), json!({})));
    let _creating = burst(&doomed, 4 * BURST, Stdio::null());
    await_first_copies(&doomed);
    doomed.tenant.clone().delete();

    witness.assert_unharmed();
    let host = Cluster::super_cluster();
    let namespaces = host.get("namespaces");
    assert!(!items(&namespaces["items"]).iter().any(|each| each["metadata"]["annotations"][keys::VC_UID] == uid));
    let selector = format!("--selector={}=doomed", keys::VC_NAME);
    assert_eq!(host.kubectl(&["get", "pods,secrets,services", "--all-namespaces", &selector, "--output=name"]), "");
    let lease = format!("lease/{}", syncer_lease(&uid));
    eventually("its Lease to go", || host.within(SYSTEM_NAMESPACE).try_get(&lease).err().ok_or("it is there"));
}
