//! An upgrade from the oldest release, under tenants that it made. It replaces the lab's installation for a while, so it
//! is the only test of its binary.

#![cfg(test)]

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use manager_integration::{SyncerOutage, Trial, Witness};
use serde_json::json;
use tempfile::TempDir;
use vc_harness::{Cluster, Run, SYSTEM_NAMESPACE, eventually, eventually_eq, lab};

const IMAGE: &str = "lab.local/virtualcluster";
/// A controller-manager gives a node up after 50 s without a sign of life, and looks every 5 s.
const OUTAGE: Duration = Duration::from_secs(70);

#[test]
#[ignore = "slow: installs an old release, starts two control planes, upgrades, and outlasts a node's grace period"]
fn tenants_of_the_oldest_release_notice_no_upgrade() {
    let old = OldRelease(Command::new(lab::integration().join("manager/old-release")).succeeds().into());
    let _back_to_the_checkout = lab::reconfigure(&[]);
    old.install();
    let trials = ["shop", "blog"].map(|name| old.create(name));
    let witnesses = trials.each_ref().map(|trial| Witness::new(trial.tenant()));
    let (shop, tenant) = (&trials[0], trials[0].tenant());
    start_workloads(&tenant);
    check_workloads(&tenant);
    let snapshot = shop.folder.path().join("snapshot");
    old.plugin(shop, "snapshot").arg("-o").arg(&snapshot).succeeds();
    let before = trials.each_ref().map(containers);

    upgrade();
    trials.iter().for_each(await_new_daemons);
    check_workloads(&tenant);
    witnesses.iter().for_each(Witness::testify);

    outlast_the_syncer(shop);
    trials.iter().for_each(await_new_daemons);
    for (trial, before) in trials.iter().zip(&before) {
        let now = containers(trial);
        assert!(before.is_subset(&now), "a pod of {} was restarted: {before:#?} became {now:#?}", trial.name);
    }

    tenant.kubectl(&["delete", "configmap/witness"]);
    shop.vc("restore", &["-f"]).arg(&snapshot).succeeds();
    witnesses[0].testify();
    check_workloads(&tenant);
    let (now, copies) = (containers(shop), format!("{}-default/", key(shop)));
    let workloads: Vec<_> = before[0].iter().filter(|pod| pod.starts_with(&copies)).collect();
    assert_eq!(workloads.len(), 3, "{before:#?}");
    assert!(workloads.iter().all(|pod| now.contains(*pod)), "the restore restarted one of {workloads:#?}: {now:#?}");
}

/// The folder of its source, with its programs in `bin`.
struct OldRelease(PathBuf);

impl OldRelease {
    fn install(&self) {
        let rootfs = TempDir::new_in(lab::folder()).unwrap();
        let daemons = ["vc-manager", "vc-syncer", "vn-agent", "kata-routes"].map(|name| self.0.join("bin").join(name));
        lab::command(&["programs"]).arg(rootfs.path()).args(daemons).succeeds();
        lab::command(&["image", &format!("{IMAGE}:old")]).arg(rootfs.path()).arg(r#"["vc-manager"]"#).succeeds();

        // Its hook takes the firewall's rules along, which the old release does not have.
        helm(&["uninstall", "virtualcluster", "--wait"]).succeeds();
        let system = Cluster::super_cluster().within(SYSTEM_NAMESPACE);
        eventually_eq("the daemons to go", "", || system.field("pods", ".items[*].metadata.name"));
        let chart = self.0.join("deploy/chart");
        apply_crds(&chart);
        let mut install = helm(&["install", "virtualcluster", "--wait", "--timeout=10m"]);
        install.arg(chart).arg(format!("--set=image.repository={IMAGE},image.tag=old,clusterVersion.goGC=200"));
        let folders = fs::read_dir(self.0.join("integration")).unwrap();
        let values: BTreeSet<_> = folders.map(|folder| folder.unwrap().path().join("lab-values.yaml")).collect();
        for file in values.iter().filter(|file| file.exists()) {
            install.arg("--values").arg(file);
        }
        install.succeeds();
    }

    fn plugin(&self, trial: &Trial, verb: &str) -> Command {
        let mut command = trial.home.program(self.0.join("bin/kubectl-vc"));
        command.args([verb, &trial.name, "-n", trial.home.name()]);
        command
    }

    fn create(&self, name: &str) -> Trial {
        let trial = Trial::new(name);
        self.plugin(&trial, "create").arg("-o").arg(trial.kubeconfig()).succeeds();
        trial
    }
}

fn helm(arguments: &[&str]) -> Command {
    let mut command = Cluster::super_cluster().program("helm");
    command.args(arguments).args(["--namespace", SYSTEM_NAMESPACE]);
    command
}

fn apply_crds(chart: &Path) {
    let crds = Command::new("helm").args(["show", "crds"]).arg(chart).succeeds();
    Cluster::super_cluster()
        .command(&["apply", "--server-side", "--force-conflicts", "-f", "-"])
        .input(crds)
        .succeeds();
}

/// As docs/install.md says. The lab's images have tags of their own.
fn upgrade() {
    let chart = lab::integration().join("../deploy/chart");
    apply_crds(&chart);
    let flags = ["--reset-then-reuse-values", "--wait", "--timeout=10m", "--set=image.tag=dev"];
    helm(&["upgrade", "virtualcluster"]).arg(chart).args(flags).succeeds();
    let system = Cluster::super_cluster().within(SYSTEM_NAMESPACE);
    let images = || system.field("pods", ".items[*].spec.containers[*].image");
    eventually_eq("the old daemons to go", false, || images().contains(":old"));
}

/// A runc pod serves a file from a claim, behind a Service, and a Kata pod is its client.
fn start_workloads(tenant: &Cluster) {
    let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}});
    tenant.apply(
        json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "data"}, "spec": spec}),
    );
    let server = json!({
        "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}],
        "containers": [{"name": "server", "volumeMounts": [{"name": "data", "mountPath": "/data"}]}],
    });
    tenant.pod("server", "httpd -f -p 8080 -h /data", server);
    eventually("the file", || tenant.exec("server", "echo kept >/data/index.html"));
    tenant.kubectl(&["expose", "pod", "server", "--name=web", "--port=80", "--target-port=8080"]);
    tenant.pod("guest", "sleep 10000", json!({"runtimeClassName": "kata"}));
}

#[track_caller]
fn check_workloads(tenant: &Cluster) {
    assert_eq!(eventually("the file", || tenant.exec("server", "cat /data/index.html")), "kept");
    for pod in ["witness", "guest"] {
        assert_eq!(
            eventually(&format!("the Service, from {pod}"), || tenant.exec(pod, "timeout 5 wget -qO- web")),
            "kept"
        );
    }
}

/// Returns once the running manager has made a pass, and the running syncer has started a pod behind a new Service.
fn await_new_daemons(trial: &Trial) {
    trial.poke();
    let request = trial.home.field(&trial.object(), r".metadata.annotations.tenancy\.x-k8s\.io/request");
    eventually_eq("a pass", request, || trial.home.field(&trial.object(), ".status.observedRequest"));
    let namespace = trial.tenant().fresh_namespace("new");
    eventually("a Service", || namespace.try_kubectl(&["create", "service", "clusterip", "new", "--tcp=80"]));
    namespace.pod("new", "sleep 1000", json!({}));
    trial.await_status("Running", "TenantControlPlaneRunning", "");
}

fn outlast_the_syncer(trial: &Trial) {
    let flags = trial.root().field("pod/controller-manager-0", ".spec.containers[0].args");
    assert!(!flags.contains("node-monitor-grace-period"), "this controller-manager would not miss the syncer");
    let tenant = trial.tenant();
    let readiness = || {
        let ready = r#".status.conditions[?(@.type=="Ready")]"#;
        let of_pods = |field| tenant.field("pods", &format!(".items[*]{ready}.{field}"));
        (of_pods("status"), of_pods("lastTransitionTime"))
    };
    let before = readiness();
    assert_eq!(before.0, "True True True");
    let _outage = SyncerOutage::begin();
    sleep(OUTAGE);
    assert_eq!(readiness(), before);
}

fn key(trial: &Trial) -> String {
    trial.home.field(&trial.object(), ".status.clusterNamespace")
}

/// A line for each of the tenant's pods in the super cluster, its control plane's too, that a restart would change.
fn containers(trial: &Trial) -> BTreeSet<String> {
    let selector = format!("--selector=tenancy.x-k8s.io/cluster={}", key(trial));
    let line = "{.metadata.namespace}/{.metadata.name} {.metadata.uid} {.status.containerStatuses[*].containerID} \
                {.status.phase} deleted={.metadata.deletionTimestamp}";
    let output = format!(r#"--output=jsonpath={{range .items[*]}}{line}{{"\n"}}{{end}}"#);
    let pods = Cluster::super_cluster().kubectl(&["get", "pods", "--all-namespaces", &selector, &output]);
    for name in ["etcd-0", "apiserver-0", "controller-manager-0", "witness"] {
        assert!(pods.contains(&format!("/{name} ")), "{name} is not among {pods}");
    }
    pods.lines().map(str::to_owned).collect()
}
