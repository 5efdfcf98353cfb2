//! What a stranger gets: the demo, the packages, and what helm does to running tenants.

use std::process::Command;
use std::sync::Mutex;
use std::{env, fs};

use manager_integration::{Trial, Witness, throughout};
use serde_json::json;
use vc_harness::{Cluster, Run, SYSTEM_NAMESPACE, eventually, eventually_eq, lab};

static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());

fn helm(arguments: &[&str]) -> Command {
    let mut command = Cluster::super_cluster().program("helm");
    command.args(arguments).args(["--namespace", SYSTEM_NAMESPACE]);
    command
}

fn containers(namespace: &Cluster) -> String {
    namespace.field("pods", ".items[*].status.containerStatuses[*].containerID")
}

#[test]
#[ignore = "slow: rolls every daemon twice"]
fn an_upgrade_under_load_loses_nothing() {
    let _turn = ONE_AT_A_TIME.lock();
    let trial = Trial::running("loaded", &[]);
    let (tenant, witness) = (trial.tenant(), Witness::new(trial.tenant()));
    let system = trial.home.within(SYSTEM_NAMESPACE);
    let (control_plane, daemons) = (containers(&trial.root()), containers(&system));

    let mut count = 0;
    let load = || {
        count += 1;
        tenant.kubectl(&["create", "configmap", &format!("load-{count}")]);
        if count % 10 == 1 && count < 100 {
            tenant.start_pod(&format!("load-{count}"), "sleep 1000", json!({}));
        }
    };
    // Another log format changes every daemon's pods, and another heap limit the ClusterVersions.
    throughout(|| drop(lab::reconfigure(&["--set", "log.format=text,clusterVersion.goGC=77"])), load);
    assert!(containers(&system).split(' ').all(|container| !daemons.contains(container)), "a daemon was not replaced");

    let copies = || trial.copies("default").field("configmaps", ".items[*].metadata.name").matches("load-").count();
    eventually_eq("every ConfigMap's copy", count, copies);
    tenant.kubectl(&["wait", "pods", "--all", "--for=condition=Ready", "--timeout=180s"]);
    witness.testify();
    assert_eq!(containers(&trial.root()), control_plane);
}

#[test]
#[ignore = "slow: packages, uninstalls and installs the chart"]
fn tenants_outlive_an_uninstall_and_the_packaged_release_takes_them_over() {
    let _turn = ONE_AT_A_TIME.lock();
    let trial = Trial::running("orphaned", &[]);
    let (witness, folder) = (Witness::new(trial.tenant()), trial.folder.path());
    let control_plane = containers(&trial.root());
    let version = env!("CARGO_PKG_VERSION");
    let name = format!("virtualcluster-{version}-linux-x86_64");
    Command::new(lab::integration().join("../deploy/package")).arg(env::var("LAB_BIN").unwrap()).arg(folder).succeeds();
    let unpack = format!("sha256sum --check SHA256SUMS && tar -xf {name}.tar.gz");
    Command::new("sh").args(["-c", &unpack]).current_dir(folder).succeeds();
    let guest = Command::new(folder.join(&name).join("kata-guest/kata-routes-guest")).arg("--version").succeeds();
    assert_eq!(guest, format!("kata-routes-guest {version}"));
    fs::write(folder.join("values.yaml"), helm(&["get", "values", "virtualcluster", "--output=yaml"]).succeeds())
        .unwrap();

    let _back_to_the_checkout = lab::reconfigure(&[]);
    helm(&["uninstall", "virtualcluster", "--wait"]).succeeds();
    let system = trial.home.within(SYSTEM_NAMESPACE);
    eventually_eq("the daemons to go", "", || containers(&system));
    for node in lab::NODES {
        assert!(!node.command(&["nft", "list", "tables"]).succeeds().contains("kata-routes"), "rules are left");
    }
    assert!(trial.home.exists(&trial.object()) && trial.tenant().exists("configmap/witness"));
    assert_eq!(trial.copies("default").exec("witness", "hostname").unwrap(), "witness");

    let chart = format!("virtualcluster-{version}.tgz");
    helm(&["install", "virtualcluster", &chart, "--values=values.yaml", "--wait"]).current_dir(folder).succeeds();
    witness.testify();
    assert_eq!(containers(&trial.root()), control_plane);

    let plugin = |line: &str| {
        let mut command = trial.home.program(folder.join(&name).join("bin/kubectl-vc"));
        command.args(["-n", trial.home.name()]).args(line.split(' ')).current_dir(folder.join(&name)).attempt()
    };
    plugin("create -f samples/virtualcluster.yaml").unwrap();
    plugin(&format!("exec sample -- kubectl run p --image {} -- sleep 1000", vc_harness::BUSYBOX)).unwrap();
    assert_eq!(eventually("an exec", || plugin("exec sample -- kubectl exec p -- hostname")), "p");
}

#[test]
#[ignore = "slow: starts two control planes"]
fn the_demo_can_be_run_twice() {
    let _turn = ONE_AT_A_TIME.lock();
    for _ in 0..2 {
        let tour = Command::new(lab::integration().join("demo")).arg("tour").succeeds();
        assert_eq!(tour.matches("\nhello from green").count(), 3, "by exec, port-forward and address: {tour}");
        assert!(tour.contains("\nno answer\n") && tour.contains("tenant boundary"), "{tour}");
    }
    Cluster::super_cluster().kubectl(&["vc", "delete", "blue", "green"]);
}
