//! What a stranger gets: the demo, the packages, and what helm does to running tenants.

use std::path::Path;
use std::process::Command;
use std::sync::Mutex;
use std::{env, fs};

use manager_integration::{Trial, Witness, assert_contains, throughout};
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

/// Gives the nodes the image that `deliverables` has put into this folder, and returns the helm argument for it.
fn import_image(folder: &Path, tag: &str) -> String {
    for node in lab::NODES {
        let images = || node.command(&["ctr", "--namespace=k8s.io", "images"]);
        images().arg("import").arg(folder.join("image.tar")).succeeds();
        images()
            .args(["tag", "--force", "lab.local/delivered:1", &format!("lab.local/virtualcluster:{tag}")])
            .succeeds();
    }
    format!("--set=image.tag={tag}")
}

/// `prepare` has built both.
#[test]
#[ignore = "slow: rolls every daemon twice"]
fn the_image_of_the_dockerfile_serves_a_tenant_that_the_plugin_from_git_creates() {
    let _turn = ONE_AT_A_TIME.lock();
    let delivered = Path::new(&env::var("VC_CACHE").unwrap()).join("deliverables");
    let system = Cluster::super_cluster().within(SYSTEM_NAMESPACE);
    let credentials = ["create", "secret", "docker-registry", "mirror", "--docker-server=lab.local"];
    system.command(&credentials).args(["--docker-username=operator", "--docker-password=first"]).succeeds();
    let _changed = lab::reconfigure(&[&import_image(&delivered, "built"), "--set=imagePullSecrets[0].name=mirror"]);
    let trial = Trial::new("delivered");
    let plugin = |verb| {
        let mut command = trial.home.program(delivered.join("bin/kubectl-vc"));
        command.args(["-n", trial.home.name(), verb, "delivered"]).current_dir(&trial.folder);
        command
    };
    plugin("create").arg("-o").arg(trial.kubeconfig()).succeeds();
    Witness::new(trial.tenant());
    // It starts runc and Kata pods, and sends packets at the firewall.
    assert_contains(&eventually("a clean report", || plugin("doctor").attempt()), "ok    isolation: ");

    // The lab has no registry to log in to.
    let login = |namespace: &Cluster| namespace.field("secret/mirror", ".data");
    assert_eq!(trial.root().field("pods", ".items[*].spec.imagePullSecrets[*].name"), "mirror mirror mirror");
    assert_eq!(login(&trial.root()), login(&system));
    assert!(!trial.copies("default").exists("secret/mirror"));
    system.kubectl(&["delete", "secret/mirror"]);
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

    Command::new(lab::integration().join("manager/deliverables")).arg("image").arg(folder.join(&name)).succeeds();
    let image = import_image(&folder.join(&name), "archive");
    let chart = format!("virtualcluster-{version}.tgz");
    helm(&["install", "virtualcluster", &chart, "--values=values.yaml", &image, "--wait"])
        .current_dir(folder)
        .succeeds();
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
