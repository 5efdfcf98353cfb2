use serde_json::{Value, json};
use vc_harness::{BUSYBOX, Cluster, Run, Tenant, eventually, lab};
use vn_agent_integration::{Caller, installed};

use crate::web_server;

fn through_node(cluster: &Cluster, path: &str) -> Result<String, String> {
    cluster.try_kubectl(&["get", "--raw", &format!("/api/v1/nodes/{}/proxy{path}", lab::NODES[1].name)])
}

#[test]
fn reports_show_the_tenants_own_pods_and_containers_alone() {
    let (alpha, beta, host) = (Tenant::shared("alpha"), Tenant::shared("beta"), Cluster::super_cluster());
    let (ours, theirs) = (web_server(&alpha, "ours"), web_server(&beta, "theirs"));
    let in_super = host.within(&alpha.super_namespace(ours.name()));
    in_super.kubectl(&["debug", "p", "--image", BUSYBOX, "--container=operators-own", "--", "sleep", "600"]);
    let (uid, super_uid) = (ours.field("pod/p", ".metadata.uid"), in_super.field("pod/p", ".metadata.uid"));
    let secrets =
        [theirs.name(), &alpha.root_namespace(), &super_uid, "operators-own", "vc-system", "systemContainers"];

    for path in ["/pods", "/stats/summary", "/metrics/resource", "/metrics/cadvisor", "/metrics"] {
        let holding = |cluster: &Cluster, wanted: &[&str]| {
            eventually(&format!("{path} to hold {wanted:?}"), || {
                through_node(cluster, path).and_then(|text| {
                    wanted.iter().all(|it| text.contains(it)).then_some(text).ok_or("it does not".into())
                })
            })
        };
        // What must be hidden is there to be hidden.
        holding(&host, &[ours.name(), theirs.name(), "vc-system"]);
        let report = holding(&alpha, &[&format!("\"{}\"", ours.name())]);
        secrets.iter().for_each(|secret| assert!(!report.contains(secret), "{path} shows {secret}: {report}"));
        if let Ok(report) = serde_json::from_str::<Value>(&report) {
            assert!(report.to_string().contains(&uid), "{path}: {report}");
        }
    }

    eventually("the injected container's log", || in_super.try_kubectl(&["logs", "p", "--container=operators-own"]));
    let log_of = |container| through_node(&alpha, &format!("/containerLogs/{}/p/{container}", ours.name()));
    assert_eq!(log_of("p").unwrap(), "started");
    assert!(log_of("operators-own").unwrap_err().contains("NotFound"));
    for namespace in [theirs.name(), &beta.super_namespace(theirs.name())] {
        assert!(through_node(&alpha, &format!("/containerLogs/{namespace}/p/p")).unwrap_err().contains("NotFound"));
    }
    for path in
        ["/logs/", "/configz", "/metrics/slis", "/runningpods/", "/debug/pprof/", "/run/a/b/c", "/checkpoint/a/b/c"]
    {
        assert!(through_node(&alpha, path).unwrap_err().contains("not open to tenants"), "{path}");
    }
}

#[test]
fn a_real_kubelets_error_names_the_tenants_pod() {
    let tenant = Tenant::shared("alpha");
    let namespace = tenant.fresh_namespace("errors");
    namespace.start_pod("done", "true", lab::NODES[1].selector());
    eventually("the pod to end", || {
        namespace.try_kubectl(&["wait", "pod/done", "--for=jsonpath={.status.phase}=Succeeded"])
    });
    let caller = installed::caller(&tenant, lab::NODES[1]);
    let caller = Caller { container: format!("{}/done/done", namespace.name()), ..caller };
    let refusal = caller.try_exec(&["true"], "", "").err().unwrap();
    assert!(refusal.status >= 400 && !refusal.body.contains(&tenant.root_namespace()), "{refusal:?}");

    let logs = format!("/var/log/pods/{}_done_*/done/*.log", tenant.super_namespace(namespace.name()));
    lab::NODES[1].command(&["sh", "-c", &format!("rm {logs}")]).succeeds();
    let error = namespace.try_kubectl(&["logs", "done"]).unwrap_or_else(|error| error);
    let folder = format!("/var/log/pods/{}_done_{}/", namespace.name(), namespace.field("pod/done", ".metadata.uid"));
    assert!(error.contains(&folder) && !error.contains(&tenant.root_namespace()), "{error}");
}

#[test]
fn a_tenants_apiserver_trusts_no_other_certificate_than_the_agents_and_reaches_no_kubelet() {
    let tenant = Tenant::shared("beta");
    let call = |address: &str, port: u16| {
        let status = json!({
            "addresses": [{"type": "InternalIP", "address": address}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": port}},
        });
        tenant.apply(json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "impostor"}, "status": status}));
        let error = tenant.command(&["get", "--raw=/api/v1/nodes/impostor/proxy/healthz"]).fails();
        tenant.kubectl(&["delete", "node/impostor"]);
        error
    };
    // The apiserver's own certificate names this address, but comes from another CA.
    let error = call(tenant.virtual_cluster()["status"]["apiServer"]["clusterIP"].as_str().unwrap(), 6443);
    assert!(error.contains("certificate signed by unknown authority"), "{error}");
    let error = call(lab::NODES[1].address, 10250);
    assert!(error.contains("i/o timeout"), "{error}");
}
