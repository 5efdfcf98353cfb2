//! `kubectl vc top`, and the metrics that a bill is made from.

use manager_integration::{Trial, assert_contains, metrics_of, sum_of};
use serde_json::{Value, json};
use vc_harness::{Run, eventually};

const MIB: f64 = 1024.0 * 1024.0;

#[test]
#[ignore = "slow: starts a control plane, and waits for kubelets' samples"]
fn top_and_the_metrics_show_what_a_tenant_and_its_control_plane_request_and_use() {
    let trial = Trial::new("billed");
    trial.create_with(json!({"dns": {"enabled": false}})).succeeds();
    let resources = json!({"requests": {"cpu": "30m", "memory": "100Mi"}, "limits": {"cpu": "50m"}});
    let spec = json!({"containers": [{"name": "busy", "resources": resources}]});
    trial.tenant().pod("busy", "head -c 30m /dev/zero >/dev/shm/held; while :; do :; done", spec);

    let is_right = |requested: [f64; 2], used: [f64; 2]| {
        requested == [0.03, 100.0 * MIB]
            && (0.005..0.1).contains(&used[0])
            && (30.0 * MIB..60.0 * MIB).contains(&used[1])
    };
    let rows = eventually("top to show the pod", || {
        let rows: Value = serde_json::from_str(&trial.vc("top", &["--parts", "-ojson"]).attempt()?).unwrap();
        let [requested, used] =
            ["requested", "used"].map(|it| ["cpu", "memory"].map(|resource| rows[0][it][resource].as_f64().unwrap()));
        is_right(requested, used).then(|| rows.clone()).ok_or(rows.to_string())
    });
    assert_eq!(rows[1]["requested"]["memory"], (64.0 + 256.0 + 64.0) * MIB);
    assert!(rows[1]["used"]["memory"].as_f64().unwrap() > 100.0 * MIB, "{rows}");
    let table = trial.vc("top", &[]).succeeds();
    assert_contains(&table.split_whitespace().collect::<Vec<_>>().join(" "), &format!("{} 120m", trial.reference()));

    let series = |name: &str, part: &str| format!("{name}{{tenant=\"{}\",part=\"{part}\"", trial.reference());
    let used = |name, part| sum_of(&metrics_of("vn-agent", 10551)?, &series(name, part)).ok_or(format!("no {name}"));
    let first = eventually("CPU time", || used("vn_agent_tenant_cpu_seconds_total", "workloads"));
    eventually("the metrics to agree", || {
        let manager = metrics_of("vc-manager", 8080)?;
        let requested = |part, resource| {
            sum_of(&manager, &format!("{},resource=\"{resource}\"", series("vc_manager_tenant_requests", part)))
        };
        let memory =
            ["workloads", "control-plane"].map(|part| used("vn_agent_tenant_memory_bytes", part).unwrap_or_default());
        let seen = (
            requested("workloads", "cpu"),
            requested("control-plane", "storage"),
            memory,
            used("vn_agent_tenant_cpu_seconds_total", "workloads")?,
        );
        let agrees = (seen.0, seen.1) == (Some(0.03), Some(4096.0 * MIB))
            && memory[0] > 30.0 * MIB
            && memory[1] > 100.0 * MIB
            && seen.3 > first;
        agrees.then_some(()).ok_or(format!("{seen:?}"))
    });
}
