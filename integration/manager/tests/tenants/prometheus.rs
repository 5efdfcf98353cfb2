//! Debian's Prometheus: in a tenant with the usual jobs, and as the judge of the chart's alerts.

use std::fs;
use std::process::Command;

use manager_integration::tool;
use serde_json::{Value, json};
use vc_harness::{Cluster, Run, Tenant, eventually, lab, list};

const IMAGE: &str = "lab.local/prometheus:1";
const ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

/// With the pod's token and CA, as the usual jobs for the control plane have them.
fn job(name: &str, targets: &[String], path: &str) -> Value {
    json!({
        "job_name": name, "static_configs": [{"targets": targets}], "metrics_path": path, "scheme": "https",
        "tls_config": {"ca_file": format!("{ACCOUNT}/ca.crt")}, "authorization": {"credentials_file": format!("{ACCOUNT}/token")},
    })
}

/// Debian builds Prometheus without discovery for Kubernetes. This is a stand-in, which reads the same objects.
fn discover(namespace: &Cluster) -> Vec<Value> {
    let endpoints = &namespace.within("default").get("endpoints/kubernetes")["subsets"][0];
    let address = |it: &Value| format!("{}:{}", it["ip"].as_str().unwrap(), endpoints["ports"][0]["port"]);
    let apiservers: Vec<_> = endpoints["addresses"].as_array().unwrap().iter().map(address).collect();
    let pods = [format!("{}:8080", namespace.field("pod/exporter", ".status.podIP"))];
    let mut jobs = vec![
        job("apiservers", &apiservers, "/metrics"),
        json!({"job_name": "pods", "static_configs": [{"targets": pods}]}),
    ];
    let node = namespace.field("pod/exporter", ".spec.nodeName");
    for path in ["/metrics", "/metrics/cadvisor", "/metrics/probes", "/metrics/resource"] {
        jobs.push(job(path, &["kubernetes.default.svc:443".into()], &format!("/api/v1/nodes/{node}/proxy{path}")));
    }
    jobs
}

#[test]
#[ignore = "slow: makes an image"]
fn a_tenants_own_prometheus_has_every_target_up() {
    let rootfs = tempfile::tempdir().unwrap();
    lab::command(&["programs"]).arg(rootfs.path()).arg(tool("prometheus")).succeeds();
    lab::command(&["image", IMAGE]).arg(rootfs.path()).arg(r#"["prometheus"]"#).succeeds();
    let tenant = Tenant::shared("alpha");
    let namespace = tenant.fresh_namespace("monitoring");
    namespace.pod("exporter", "echo 'orders 3' >/tmp/metrics; httpd -f -p 8080 -h /tmp", json!({}));
    let jobs = discover(&namespace);
    let config = json!({"global": {"scrape_interval": "10s"}, "scrape_configs": jobs});
    let rules = json!([
        {"apiGroups": [""], "resources": ["nodes/proxy"], "verbs": ["get"]},
        {"nonResourceURLs": ["/metrics"], "verbs": ["get"]},
    ]);
    let name = namespace.name();
    namespace.apply(list([
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "config"}, "data": {"config": config.to_string()}}),
        json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": name}, "rules": rules}),
    ]));
    namespace.kubectl(&[
        "create",
        "clusterrolebinding",
        name,
        "--clusterrole",
        name,
        &format!("--serviceaccount={name}:default"),
    ]);
    let container = json!({
        "name": "prometheus", "image": IMAGE, "args": ["prometheus", "--config.file=/config/config", "--storage.tsdb.path=/data"],
        "ports": [{"containerPort": 9090}], "volumeMounts": [{"name": "config", "mountPath": "/config"}],
    });
    namespace.pod(
        "prometheus",
        "",
        json!({"containers": [container], "volumes": [{"name": "config", "configMap": {"name": "config"}}]}),
    );

    let ask = |path: &str| {
        let answer = namespace.try_kubectl(&[
            "get",
            "--raw",
            &format!("/api/v1/namespaces/{name}/pods/prometheus:9090/proxy/api/v1/{path}"),
        ])?;
        Ok::<_, String>(serde_json::from_str::<Value>(&answer).unwrap()["data"].take())
    };
    eventually("every target to be up", || {
        let targets = ask("targets?state=active")?["activeTargets"].as_array().unwrap().clone();
        let has_each = jobs.iter().all(|job| targets.iter().any(|target| target["scrapePool"] == job["job_name"]));
        let states: Vec<_> = targets.iter().map(|it| json!([it["scrapeUrl"], it["health"], it["lastError"]])).collect();
        (has_each && states.iter().all(|state| state[1] == "up")).then_some(()).ok_or(json!(states).to_string())
    });
    eventually("its own container's figures", || {
        let found = ask("query?query=container_memory_working_set_bytes%7Bcontainer=%22exporter%22%7D")?;
        (found["result"][0]["metric"]["namespace"] == name).then_some(()).ok_or(found.to_string())
    });
}

#[test]
#[ignore = "slow: needs Prometheus"]
fn the_alerts_fire_for_a_late_backup_and_a_filling_etcd() {
    let series = |name: &str, tenant: &str, value: u32| json!({"series": format!("vc_manager_{name}{{tenant=\"{tenant}\"}}"), "values": format!("{value}x100")});
    let input = [
        series("backup_due_timestamp_seconds", "late", 0),
        series("backup_due_timestamp_seconds", "well", 5000),
        series("etcd_size_bytes", "filling", 85),
        series("etcd_quota_bytes", "filling", 100),
        series("etcd_size_bytes", "well", 65),
        series("etcd_quota_bytes", "well", 100),
    ];
    let firing = |alert: &str, tenant: &str| {
        let expr = format!("count by (tenant) (ALERTS{{alertname=\"VirtualCluster{alert}\", alertstate=\"firing\"}})");
        json!({"expr": expr, "eval_time": "90m", "exp_samples": [{"labels": format!("{{tenant=\"{tenant}\"}}"), "value": 1}]})
    };
    let test = json!({"interval": "1m", "input_series": input, "promql_expr_test": [firing("BackupOverdue", "late"), firing("EtcdFilling", "filling")]});
    test_the_alerts(&test);
}

#[test]
#[ignore = "slow: needs Prometheus"]
fn the_gateways_alert_fires_for_a_limit_and_not_for_ordinary_wakes() {
    let series =
        |reason| json!({"series": format!("vc_gateway_refusals_total{{reason=\"{reason}\"}}"), "values": "0+1x30"});
    let expr = r#"count by (reason) (ALERTS{alertname="VirtualClusterGatewayRefuses", alertstate="firing"})"#;
    let firing =
        json!({"expr": expr, "eval_time": "20m", "exp_samples": [{"labels": r#"{reason="full"}"#, "value": 1}]});
    let input = ["full", "still_waking"].map(series);
    test_the_alerts(&json!({"interval": "1m", "input_series": input, "promql_expr_test": [firing]}));
}

#[test]
#[ignore = "slow: needs Prometheus"]
fn an_alert_fires_for_a_wake_that_does_not_end() {
    let firing_after = |time: &str, count: u32| {
        let expr = r#"count(ALERTS{alertname="VirtualClusterTenantDoesNotWake", alertstate="firing"}) or vector(0)"#;
        json!({"expr": expr, "eval_time": time, "exp_samples": [{"labels": "{}", "value": count}]})
    };
    let input = [json!({"series": "vc_manager_longest_wake_seconds", "values": "0+60x30"})];
    let expectations = [firing_after("10m", 0), firing_after("20m", 1)];
    test_the_alerts(&json!({"interval": "1m", "input_series": input, "promql_expr_test": expectations}));
}

#[track_caller]
fn test_the_alerts(test: &Value) {
    let (file, rules) =
        (tempfile::NamedTempFile::new().unwrap(), lab::integration().join("../deploy/chart/monitoring/alerts.yaml"));
    fs::write(&file, json!({"rule_files": [rules], "tests": [test]}).to_string()).unwrap();
    Command::new(tool("promtool")).args(["test", "rules"]).arg(file.path()).succeeds();
}
