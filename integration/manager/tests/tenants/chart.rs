//! The chart's values schema, and its monitoring against what the daemons really export.

use std::collections::BTreeSet;
use std::process::Command;

use manager_integration::{assert_contains, metrics_of};
use serde_json::json;
use vc_harness::{Cluster, Run, SYSTEM_NAMESPACE, Tenant, eventually, eventually_eq, lab};

const METRIC_PREFIXES: [&str; 5] = ["vc_manager_", "vc_gateway_", "syncer_", "vn_agent_", "kata_routes_"];

fn template(arguments: &[&str]) -> Command {
    let mut command = Command::new("helm");
    command.arg("template").arg(lab::integration().join("../deploy/chart")).args(arguments);
    command
}

#[test]
fn a_mistyped_or_impossible_value_is_named() {
    template(&[]).succeeds();
    for (setting, words) in [
        ("manager.replcias=2", "replcias"),
        ("syncer.policy.podSecurity=lax", "podSecurity"),
        ("vnAgent.kubelet.port=high", "port"),
        ("clusterVersion.apiServer.serviceType=Public", "serviceType"),
        ("gateway.enabled=true", "gateway.domain"),
        ("gateway.limits.sourceRat=5", "sourceRat"),
        ("backup.url=s3://bucket", "backup.recipients"),
        ("backup.recipients[0]=AGE-SECRET-KEY-1", "recipients"),
        ("oidc[0].issuerURL=https://id.example", "clientID"),
        ("serviceAccountIssuer.url=http://id.example", "url"),
        ("firewall.mode=on", "mode"),
        ("firewall.mode=true", "mode"),
        ("syncer.tenants.default/red.nodePrts=true", "nodePrts"),
    ] {
        assert_contains(&template(&["--set", setting]).fails(), words);
    }
}

#[test]
fn every_pod_of_the_chart_keeps_off_windows_nodes() {
    let chart = template(&["--set=gateway.enabled=true,gateway.domain=k8s.example"]).succeeds();
    let pods = chart.lines().filter(|line| line.trim() == "containers:").count();
    assert!(pods > 4);
    assert_eq!(chart.matches(r#""kubernetes.io/os":"linux""#).count(), pods);
}

/// `helm upgrade --reuse-values` has the installed chart's defaults in place of the new ones.
#[test]
fn values_from_before_the_firewall_give_it_to_every_node() {
    let older = [
        "--set=firewall=null,gateway=null,syncer.helperImage=null,kataRoutes.rootless=null",
        "--set=backup=null,oidc=null,serviceAccountIssuer=null,clusterVersion.apiServer.audit=null",
        r#"--set-json=kataRoutes.nodeSelector={"katacontainers.io/kata-runtime":"true"}"#,
        r#"--set-json=kataRoutes.tolerations=[{"operator":"Exists"}]"#,
    ];
    let upgraded = template(&older).succeeds();
    assert_eq!(upgraded, template(&[]).succeeds());
    assert!(upgraded.contains("--firewall=enforce") && !upgraded.contains("kata-runtime"));
}

#[test]
fn every_mode_but_off_gates_pods_and_a_bare_off_is_understood() {
    for (mode, is_gated) in [("enforce", true), ("audit", true), ("off", false)] {
        let chart = template(&["--values=-"]).input(format!("firewall: {{mode: {mode}}}")).succeeds();
        assert_contains(&chart, &format!("- --firewall={mode}\n"));
        assert_eq!(chart.contains("firewallGate"), is_gated, "{mode}");
    }
}

#[test]
fn a_grace_period_of_the_operators_takes_the_trust_in_nodes_away() {
    let counts = |arguments: &[&str]| {
        let chart = template(arguments).arg("--show-only=templates/clusterversion.yaml").succeeds();
        ["tenancy.x-k8s.io/trusts-nodes", "--node-monitor-grace-period=876000h"].map(|text| chart.matches(text).count())
    };
    let with = |flag| counts(&[&format!(r#"--set-json=clusterVersion.controllerManager.extraArgs=["{flag}"]"#)]);
    assert_eq!(counts(&[]), [2, 2]);
    assert_eq!(with("--node-monitor-period=9s"), [2, 2]);
    assert_eq!(with("--node-monitor-grace-period=2m"), [0, 0]);
}

#[test]
fn an_operators_own_flags_and_an_old_kubernetes_keep_ours_out() {
    let has = |setting: &str| {
        let chart = template(&["--set-json", &format!("clusterVersion.apiServer.{setting}")]).succeeds();
        ["- --authentication-config", "- --audit-policy-file", "- --service-account-issuer"]
            .map(|flag| chart.contains(flag))
    };
    assert_eq!(has("extraArgs=[]"), [true; 3]);
    assert_eq!(has(r#"extraArgs=["--oidc-client-id=a"]"#), [false, true, true]);
    assert_eq!(has(r#"image="kube-apiserver:v1.29.9""#), [false, true, true]);
    assert_eq!(has(r#"extraArgs=["--audit-policy-file=/a", "--service-account-issuer=b"]"#), [true, false, false]);
}

#[test]
fn a_request_above_the_default_memory_limit_takes_the_limit_along() {
    let apiserver =
        |setting: &str| template(&[&format!("--set=clusterVersion.apiServer.resources.{setting}")]).succeeds();
    assert_contains(&apiserver("requests.memory=8Gi"), r#"{"limits":{"memory":"17179869184"},"requests""#);
    assert_contains(&apiserver("limits.memory=256Mi"), r#"{"limits":{"memory":"256Mi"},"requests""#);
}

#[test]
fn the_daemons_critical_pods_count_against_the_quota_that_gke_demands() {
    let system = Cluster::super_cluster().within(SYSTEM_NAMESPACE);
    let on_every_node = (2 * lab::NODES.len()).to_string();
    eventually_eq("the quota's use", on_every_node, || system.field("quota/vc-critical-pods", ".status.used.pods"));
}

/// The series that the daemons' pods declare.
fn exported() -> Result<BTreeSet<String>, String> {
    let mut names = BTreeSet::new();
    for (daemon, port) in
        [("vc-manager", 8080), ("vc-gateway", 8080), ("vc-syncer", 8080), ("vn-agent", 10551), ("kata-routes", 10561)]
    {
        let text = metrics_of(daemon, port)?;
        for (name, type_) in text.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split_once(' ')) {
            let suffixes: &[&str] = match type_ {
                "counter" => &["_total"],
                "histogram" => &["_bucket", "_sum", "_count"],
                _ => &[""],
            };
            names.extend(suffixes.iter().map(|suffix| format!("{name}{suffix}")));
        }
    }
    Ok(names)
}

#[test]
fn alerts_and_the_dashboard_use_only_metrics_that_the_daemons_export() {
    let all =
        "monitoring.serviceMonitors=true,monitoring.alerts=true,monitoring.dashboard=true,kataRoutes.enabled=true";
    let text = template(&["--set", all, "--show-only=templates/monitoring.yaml"]).succeeds();
    let words = text.split(|character: char| !character.is_ascii_alphanumeric() && character != '_');
    let used: BTreeSet<_> =
        words.filter(|word| METRIC_PREFIXES.iter().any(|prefix| word.starts_with(prefix))).collect();
    for prefix in METRIC_PREFIXES {
        assert!(used.iter().any(|name| name.starts_with(prefix)), "nothing watches {prefix}*");
    }
    // A family of metrics shows only once it has a member.
    let dns = Tenant::shared("alpha").within("kube-system");
    dns.kubectl(&["logs", "--selector=k8s-app=kube-dns"]);
    let refused = Tenant::shared("alpha").fresh_namespace("refused");
    let call_a_node = format!("while sleep 1; do nc -w 1 {} 10250; done", lab::NODES[0].address);
    refused.pod("caller", &call_a_node, json!({}));
    eventually("every metric", || {
        let exported = exported()?;
        let missing: Vec<_> = used.iter().filter(|name| !exported.contains(**name)).collect();
        missing.is_empty().then_some(()).ok_or(format!("no daemon exports {missing:?}"))
    });
}
