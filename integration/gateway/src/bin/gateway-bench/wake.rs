//! From sleep to the first answer, beside a bare etcd and apiserver on a copy of the same data.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

use gateway_integration::behind_the_gateway;
use manager_integration::{BareControlPlane, Trial};
use serde_json::json;
use vc_harness::bench::{Figure, Table, Target, median};
use vc_harness::{Cluster, Run};

use crate::seconds;

const ROUNDS: usize = 5;

pub fn measure(table: &mut Table) {
    let trial = behind_the_gateway("woken", json!({"dns": {"enabled": true}}));
    let rounds: Vec<[f64; 3]> = (0..ROUNDS).map(|_| round(&trial)).collect();
    let [woken, bare, pod] = [0, 1, 2].map(|column| median(rounds.iter().map(|row| row[column])));
    let figure = Figure::new("Asleep to the first answer", woken, "s").baseline("bare processes", bare);
    table.add(figure.target(Target::AtMost(1.2 * bare + pod)));
    table.add(Figure::new("One pod start", pod, "s"));
    trial.vc("delete", &[]).succeeds();
}

fn round(trial: &Trial) -> [f64; 3] {
    trial.create(&[&trial.name]).succeeds();
    trial.vc("sleep", &[]).succeeds();
    let pods = Cluster::super_cluster().fresh_namespace("pod-start");
    let pod = seconds(|| {
        pods.start_pod("p", "sleep 1000", json!({}));
        pods.kubectl(&["wait", "pod/p", "--for=condition=Ready", "--timeout=60s"]);
    });
    let bare = start_bare(trial);
    [seconds(|| drop(trial.tenant().kubectl(&["get", "pods"]))), bare, pod]
}

fn start_bare(trial: &Trial) -> f64 {
    let mut plane = BareControlPlane::prepare();
    let path = r#".spec.apiServer.statefulset.spec.template.spec.containers[0].env[?(@.name=="GOGC")].value"#;
    plane.go_gc = Some(trial.home.field("clusterversion/default", path));
    copy(&etcd_volume(trial).join("data"), &plane.file("default.etcd"));
    seconds(|| {
        plane.start_api_server("");
        while plane.cluster().command(&["get", "pods"]).stderr(Stdio::null()).attempt().is_err() {
            sleep(Duration::from_millis(50));
        }
    })
}

fn etcd_volume(trial: &Trial) -> PathBuf {
    let volume = trial.root().field("pvc/data-etcd-0", ".spec.volumeName");
    trial.home.field(&format!("pv/{volume}"), ".spec['hostPath','local'].path").into()
}

fn copy(from: &Path, to: &Path) {
    Command::new("cp").arg("-r").args([from, to]).succeeds();
}
