use proptest::prelude::*;
use serde_json::{Value, json};
use vn_agent_protocol::reports::filter;
use vn_agent_protocol::route::Report;

use crate::invariants::{self, SUPER_NAMESPACE, pod};

#[test]
fn metrics_keep_the_tenants_series_under_its_names() {
    let node_wide = format!(
        "# HELP cpu Seconds\n# TYPE cpu counter\n\
         cpu{{container=\"app\",id=\"/pod5555_bbbb/x\",namespace=\"{SUPER_NAMESPACE}\",pod=\"web\"}} 1 99\n\
         cpu{{container=\"gate\",namespace=\"{SUPER_NAMESPACE}\",pod=\"web\"}} 2 99\n\
         cpu{{image=\"\\\",namespace=\\\"{SUPER_NAMESPACE}\",namespace=\"other\",pod=\"web\"}} 3 99\n\
         # TYPE machine gauge\nmachine{{boot_id=\"b\"}} 4\n\
         # TYPE node_cpu_usage_seconds_total counter\nnode_cpu_usage_seconds_total 5 99\n"
    );
    let wanted = "# HELP cpu Seconds\n# TYPE cpu counter\n\
                  cpu{container=\"app\",id=\"/pod7777_aaaa/x\",namespace=\"shop\",pod=\"web\"} 1 99\n\
                  # TYPE node_cpu_usage_seconds_total counter\nnode_cpu_usage_seconds_total 5 99\n";
    assert_eq!(filter(Report::CadvisorMetrics, node_wide.as_bytes(), &[pod()]).unwrap(), wanted);
}

#[test]
fn of_the_kubelets_own_metrics_a_tenant_gets_the_version_and_its_claims() {
    let claim = |namespace| {
        format!("kubelet_volume_stats_used_bytes{{namespace=\"{namespace}\",persistentvolumeclaim=\"data\"}} 7\n")
    };
    let version = "kubernetes_build_info{minor=\"34\"} 1\n";
    let node_wide = format!("kubelet_running_pods 9\n{}{}{version}", claim("other"), claim(SUPER_NAMESPACE));
    assert_eq!(filter(Report::KubeletMetrics, node_wide.as_bytes(), &[pod()]).unwrap(), claim("shop") + version);
}

#[test]
fn a_summary_keeps_the_tenants_pods_containers_and_claims() {
    let entry = |namespace, uid, containers: &[&str]| {
        json!({
            "podRef": {"name": "web", "namespace": namespace, "uid": uid},
            "containers": containers.iter().map(|name| json!({"name": name})).collect::<Value>(),
            "volume": [{"pvcRef": {"name": "data", "namespace": namespace}}],
        })
    };
    let both = ["app", "gate"];
    let pods =
        [entry(SUPER_NAMESPACE, "5555-bbbb", &both), entry(SUPER_NAMESPACE, "old", &both), entry("other", "1", &both)];
    let node_wide = json!({"node": {"nodeName": "n", "systemContainers": [1]}, "pods": pods}).to_string();
    let filtered: Value =
        serde_json::from_str(&filter(Report::Summary, node_wide.as_bytes(), &[pod()]).unwrap()).unwrap();
    assert_eq!(filtered, json!({"node": {"nodeName": "n"}, "pods": [entry("shop", "7777-aaaa", &["app"])]}));
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn no_label_text_passes_for_the_tenants(
        text in "(m\\{((namespace|pod|container|x)=\"(default-70b001-red-shop|web|app|other|\\\\\"|\\\\\\\\|\\}|é){1,2}\",?){0,5}\\} 1\n){1,20}",
    ) {
        invariants::report(text.as_bytes());
    }
}
