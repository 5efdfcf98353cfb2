//! Scheduled snapshots in SeaweedFS, and the way back from a disaster. The tests stand in for the CSI driver.

use std::fs;
use std::io::{self, Read};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::path::Path;
use std::process::Command;
use std::thread;

use base64::prelude::{BASE64_STANDARD, Engine};
use manager_integration::{Trial, assert_contains, metrics_of, stateful, sum_of, tool};
use serde_json::{Value, json};
use sharing_integration::{host, put};
use vc_harness::{Cluster, Run, SYSTEM_NAMESPACE, eventually, eventually_eq, list};

use crate::installation::{SNAPSHOTTED, installation};
use crate::storage::{BUCKET, KEY};

fn status(trial: &Trial, field: &str) -> String {
    trial.home.field(&trial.object(), &format!(".status.backup.{field}"))
}

fn await_backup_after(trial: &Trial, last: &str) -> String {
    eventually("a backup", || {
        Some(status(trial, "lastSnapshot")).filter(|url| url != last && !url.is_empty()).ok_or(status(trial, "error"))
    })
}

fn listed(trial: &Trial) -> Vec<String> {
    trial.vc("snapshots", &["-o", "name"]).succeeds().lines().map(String::from).collect()
}

/// Leads to `server`, and cuts the connection once a client has sent this much over all of them.
fn cutting_proxy(server: String, mut budget: u64) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for client in listener.incoming().take(8).flatten() {
            let upstream = TcpStream::connect(&server).unwrap();
            let (mut from, mut to) = (upstream.try_clone().unwrap(), client.try_clone().unwrap());
            thread::spawn(move || io::copy(&mut from, &mut to));
            budget -= io::copy(&mut (&client).take(budget), &mut &upstream).unwrap_or_default();
            [client, upstream].iter().for_each(|side| drop(side.shutdown(Shutdown::Both)));
        }
    });
    url
}

#[test]
#[ignore = "slow: waits for several backups"]
fn backups_are_encrypted_thinned_out_and_go_on_in_sleep_and_no_failure_costs_a_good_one() {
    let (lab, trial) = (installation(), Trial::new("saved"));
    trial.create_with(json!({"backup": {"schedule": "@every 30s", "keep": 2}, "dns": {"enabled": false}})).succeeds();
    // Enough that does not compress for an upload in several parts.
    for number in 0..16 {
        let mut noise = vec![0; 900_000];
        fs::File::open("/dev/urandom").unwrap().read_exact(&mut noise).unwrap();
        let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": format!("noise-{number}")}, "data": {"a": BASE64_STANDARD.encode(noise)}});
        trial.tenant().command(&["create", "-f-"]).input(secret.to_string()).succeeds();
    }
    let by_hand = format!("s3://{BUCKET}/lab/{}/by-hand", trial.reference());
    let proxy = cutting_proxy(lab.storage.endpoint().replace("http://", ""), 8 << 20);
    assert_contains(
        &trial.vc("snapshot", &["-o", &by_hand]).env("AWS_ENDPOINT_URL", proxy).fails(),
        "nothing was written",
    );
    assert!(!listed(&trial).contains(&by_hand));
    // With nothing of the chart's, on a machine that has no CAs.
    let recipient = Command::new(tool("age-keygen")).arg("-y").arg(lab.identity()).succeeds();
    let variables = [
        ("AWS_ACCESS_KEY_ID", KEY),
        ("AWS_SECRET_ACCESS_KEY", KEY),
        ("SSL_CERT_FILE", "/dev/null"),
        ("SSL_CERT_DIR", ""),
    ];
    let mut snapshot = trial.vc("snapshot", &["-o", &by_hand, "--system-namespace=absent", "--recipient", &recipient]);
    snapshot.envs(variables).env("AWS_ENDPOINT_URL", lab.storage.endpoint()).succeeds();

    let (file, plain) = (trial.folder.path().join("encrypted"), trial.folder.path().join("plain"));
    lab.storage.curl(&by_hand).arg("-o").arg(&file).succeeds();
    Command::new(tool("age")).args(["--decrypt", "-i"]).arg(lab.identity()).arg("-o").arg(&plain).arg(&file).succeeds();
    assert!(Command::new("zcat").arg(&plain).output().unwrap().stdout.starts_with(b"VirtualCluster snapshot 1"));
    assert_contains(&trial.vc("restore", &["-f", &by_hand]).fails(), "--identity");

    trial.vc("sleep", &[]).succeeds();
    let second = await_backup_after(&trial, &status(&trial, "lastSnapshot"));
    host().within(SYSTEM_NAMESPACE).kubectl(&["delete", "pods", "-l", "app.kubernetes.io/name=vc-manager"]);
    let third = await_backup_after(&trial, &second);
    assert_eq!(trial.home.field(&trial.object(), ".status.phase"), "Sleeping");
    let series = format!("vc_manager_backup_last_success_timestamp_seconds{{tenant=\"{}\"", trial.reference());
    eventually("the metric", || sum_of(&metrics_of("vc-manager", 8080)?, &series).ok_or("there is none".to_owned()));

    // An attempt that is called off holds up no later one.
    eventually("another attempt", || Some(status(&trial, "startedAt")).filter(|it| !it.is_empty()).ok_or("none yet"));
    trial.patch_spec(json!({"backup": {"schedule": "@yearly"}}));
    eventually_eq("etcd to stop again", "", || trial.root().kubectl(&["get", "pods", "-oname"]));
    let good = listed(&trial);
    assert!(good.len() == 3 && good.contains(&by_hand) && good.contains(&third), "{good:?}");
    // With its etcd emptied, every further attempt fails.
    trial.root().kubectl(&["delete", "pvc/data-etcd-0"]);
    trial.patch_spec(json!({"backup": {"schedule": "@every 30s", "keep": 1}}));
    eventually("the failure", || {
        Some(status(&trial, "error")).filter(|it| it.contains("has lost its data")).ok_or("none yet")
    });
    assert_eq!(listed(&trial), good);

    trial.vc("restore", &["-f", &status(&trial, "lastSnapshot"), "-i"]).arg(lab.identity()).succeeds();
    assert!(trial.tenant().exists("secret/noise-15"));
    eventually_eq("backups to work again", "", || status(&trial, "error"));
}

/// Gives the copy of a claim a volume in this folder.
fn provision(copies: &Cluster, claim: &str, folder: &Path) -> Value {
    let copy = eventually("the claim's copy", || copies.try_get(&format!("pvc/{claim}")));
    let spec = json!({
        "accessModes": ["ReadWriteOnce"], "capacity": {"storage": "1Mi"}, "storageClassName": SNAPSHOTTED, "hostPath": {"path": folder},
        "claimRef": {"namespace": copy["metadata"]["namespace"], "name": claim, "uid": copy["metadata"]["uid"]},
    });
    host().apply(json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": copy["metadata"]["uid"]}, "spec": spec}));
    copy
}

/// Takes the one snapshot that is asked for, and returns its content. The handle is the folder with its data.
fn take_snapshot(copies: &Cluster, from: &Path, to: &Path) -> String {
    let name = eventually("a VolumeSnapshot", || {
        Some(copies.field("volumesnapshots", ".items[*].metadata.name")).filter(|it| !it.is_empty()).ok_or("none")
    });
    Command::new("cp").arg("-a").arg(from).arg(to).succeeds();
    let spec = json!({"deletionPolicy": "Delete", "driver": "lab.local/the-test"});
    put(
        &host(),
        json!({"apiVersion": "snapshot.storage.k8s.io/v1", "kind": "VolumeSnapshotContent", "metadata": {"name": name}, "spec": spec}),
    );
    let content = format!("volumesnapshotcontent/{name}");
    for (object, status) in [
        (&content, json!({"snapshotHandle": to})),
        (&format!("volumesnapshot/{name}"), json!({"boundVolumeSnapshotContentName": name})),
    ] {
        for status in [status, json!({"readyToUse": true})] {
            copies.kubectl(&[
                "patch",
                object,
                "--subresource=status",
                "--type=merge",
                "-p",
                &json!({"status": status}).to_string(),
            ]);
        }
    }
    content
}

#[test]
#[ignore = "slow: starts control planes six times"]
fn a_deleted_tenant_gets_its_data_back_and_nobody_else_does() {
    let (lab, trial) = (installation(), Trial::new("lost"));
    let public = json!({"name": SNAPSHOTTED, "labels": {"tenancy.x-k8s.io/super.public": "true"}});
    host().apply(json!({"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": public, "provisioner": "lab.local/the-test"}));
    let without_dns = json!({"dns": {"enabled": false}});
    trial.create_with(without_dns.clone()).succeeds();
    let (tenant, [live, cut]) = (trial.tenant(), ["live", "cut"].map(|name| trial.folder.path().join(name)));
    tenant.apply(list([
        stateful("retained", "standard"),
        stateful("snapshotted", SNAPSHOTTED),
        stateful("gone", "standard"),
    ]));
    fs::create_dir(&live).unwrap();
    let original = provision(&trial.copies("default"), "data-snapshotted-0", &live);
    for name in ["retained", "snapshotted", "gone"] {
        eventually("some data", || tenant.exec(&format!("{name}-0"), &format!("echo {name} >/data/file")));
    }
    let volume = format!("pv/{}", tenant.field("pvc/data-retained-0", ".spec.volumeName"));
    host().kubectl(&["patch", &volume, "-p", r#"{"spec": {"persistentVolumeReclaimPolicy": "Retain"}}"#]);
    trial.patch_spec(json!({"backup": {"schedule": "@yearly"}}));
    let content = take_snapshot(&trial.copies("default"), &live, &cut);
    let url = await_backup_after(&trial, "");
    assert_eq!(host().field(&content, ".spec.deletionPolicy"), "Retain");
    let token = tenant.kubectl(&["create", "token", "default"]);
    trial.vc("delete", &[]).succeeds();
    host().kubectl(&["delete", "pv", original["metadata"]["uid"].as_str().unwrap()]);
    let restore =
        |into: &Trial, more: &[&str]| into.vc("restore", &["-f", &url, "-i"]).arg(lab.identity()).args(more).succeeds();

    // To the super cluster, a tenant that has a copy of the file is the same as one that has forged it.
    let thief = Trial::new("thief");
    thief.create_with(without_dns.clone()).succeeds();
    let report = restore(&thief, &["--force"]);
    assert_eq!(report.matches("is new and empty").count(), 3, "{report}");
    assert_eq!(report.matches(&format!("belongs to {}", trial.reference())).count(), 2, "{report}");
    thief.create(&["thief"]).succeeds();
    assert_eq!(eventually("the thief's pod", || thief.tenant().exec("retained-0", "ls /data")), "");
    thief.vc("delete", &["--wait=false"]).succeeds();

    // Its successor's own backups leave those of before alone.
    trial.create_with(json!({"backup": {"schedule": "@yearly", "keep": 1}, "dns": {"enabled": false}})).succeeds();
    await_backup_after(&trial, "");
    assert!(listed(&trial).contains(&url) && host().exists(&content));
    let report = restore(&trial, &[]);
    for words in [
        "data-retained-0 is bound to its retained volume",
        "data-snapshotted-0 comes from the VolumeSnapshot",
        "data-gone-0 is new and empty",
    ] {
        assert_contains(&report, words);
    }
    trial.create(&["lost"]).succeeds();
    let (tenant, copies) = (trial.tenant(), trial.copies("default"));
    let source =
        eventually("the claim's copy", || copies.try_get("pvc/data-snapshotted-0"))["spec"]["dataSource"]["name"]
            .take();
    let twin =
        copies.field(&format!("volumesnapshot/{}", source.as_str().unwrap()), ".spec.source.volumeSnapshotContentName");
    provision(
        &copies,
        "data-snapshotted-0",
        Path::new(&host().field(&format!("volumesnapshotcontent/{twin}"), ".spec.source.snapshotHandle")),
    );
    let data = || {
        ["retained", "snapshotted", "gone"]
            .map(|name| eventually("its pod", || tenant.exec(&format!("{name}-0"), "cat /data/file || true")))
    };
    assert_eq!(data(), ["retained", "snapshotted", ""]);
    assert_eq!(trial.whoami_by_token(&token), "system:serviceaccount:default:default");

    assert_eq!(restore(&trial, &[]).matches("keeps what an earlier restore gave it").count(), 2);
    assert_eq!(data(), ["retained", "snapshotted", ""]);

    let claim = json!({"name": "other", "annotations": {"tenancy.x-k8s.io/restored-from": source}});
    let spec = &stateful("other", SNAPSHOTTED)["spec"]["volumeClaimTemplates"][0]["spec"];
    tenant.apply(json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": claim, "spec": spec}));
    eventually("a refusal", || {
        tenant
            .try_kubectl(&["events", "--for=pvc/other"])
            .and_then(|it| it.contains("no restore has made").then_some(()).ok_or(it))
    });
    assert!(!copies.exists("pvc/other"));
    host().kubectl(&["delete", "storageclass", SNAPSHOTTED]);
}
