//! The resource metrics API, with nothing installed by the tenant.

use serde_json::json;
use syncer_integration::manifest::{container, pod, template, workload};
use syncer_integration::{IDLE, Site, assert_contains};
use vc_harness::eventually;

#[test]
fn top_shows_a_busy_pod_and_the_autoscaler_adds_another() {
    let site = Site::in_tenant("alpha");
    let resources = json!({"resources": {"requests": {"cpu": "10m"}, "limits": {"cpu": "50m"}}});
    let busy =
        json!({"spec": {"containers": [container("main", "while :; do :; done", resources)], "subdomain": "herd"}});
    site.apply(workload("Deployment", "busy", template("busy", "", busy), json!({})));
    site.apply(pod("idle", IDLE, json!({})));
    site.kubectl(&["autoscale", "deployment/busy", "--max=2", "--cpu=50%"]);

    let top = |arguments: &[&str]| site.try_kubectl(&[&["top"], arguments, &["--no-headers"]].concat());
    eventually("the busy container's figures", || {
        let table = top(&["pods", "--containers", "--selector=app=busy"])?;
        let row: Vec<_> = table.split_whitespace().collect();
        let millicores = row.get(2).and_then(|cpu| cpu.trim_end_matches('m').parse::<u32>().ok());
        if millicores.is_some_and(|used| (10..=100).contains(&used)) && row[1] == "main" && !table.contains("idle") {
            Ok(())
        } else {
            Err(table)
        }
    });
    assert_contains(&eventually("one pod's figures", || top(&["pod", "idle"])), "idle");
    let everywhere = top(&["pods", "--all-namespaces"]).unwrap();
    assert_contains(&everywhere, site.name());
    assert!(!everywhere.contains("apiserver") && !everywhere.contains(site.real_name()), "{everywhere}");
    assert_contains(&eventually("the nodes' figures", || top(&["nodes"])), &site.field("pod/idle", ".spec.nodeName"));

    site.await_field("deployment/busy", ".spec.replicas", "2");
}
