//! A restore beside the tenant that the snapshot is of.

use manager_integration::{Trial, assert_contains, stateful};
use serde_json::json;
use sharing_integration::Grant;
use vc_harness::{Run, eventually, eventually_eq, list};

#[test]
#[ignore = "slow: starts control planes three times"]
fn a_clone_has_dns_and_services_of_its_own_and_none_of_the_sources_data() {
    let (source, clone) = (Trial::running("source", &[]), Trial::running("clone", &[]));
    let both = json!({"tenants": [source.reference(), clone.reference()], "policy": {"nodePorts": true}});
    let _grant = Grant::new(source.home.name(), &[], both).ready();
    let mut web = stateful("web", "standard");
    web["spec"]["template"]["spec"]["containers"][0]["command"] = json!(["httpd", "-f", "-p", "8080", "-h", "/data"]);
    let service =
        |name: &str, spec| json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": spec});
    let (tenant, ports) = (source.tenant(), json!([{"port": 80, "targetPort": 8080}]));
    let subsets = json!([{"addresses": [{"ip": "192.0.2.1"}], "ports": [{"port": 8080}]}]);
    tenant.apply(list([
        web,
        service("web", json!({"type": "NodePort", "selector": {"app": "web"}, "ports": ports})),
        service("outside", json!({"ports": ports})),
        json!({"apiVersion": "v1", "kind": "Endpoints", "metadata": {"name": "outside"}, "subsets": subsets}),
    ]));
    eventually("a page", || tenant.exec("web-0", "echo source >/data/index.html"));
    // Neither may keep a Service or a claim from being made anew.
    tenant.kubectl(&["create", "quota", "full", "--hard=services=3,persistentvolumeclaims=1"]);
    eventually_eq("the quota to be used up", "3", || tenant.field("quota/full", ".status.used.services"));
    let webhook = json!({
        "name": "dead.example.com", "admissionReviewVersions": ["v1"], "sideEffects": "None",
        "clientConfig": {"service": {"namespace": "default", "name": "absent"}},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["services"], "operations": ["CREATE"]}],
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "default"}},
    });
    let kind = "ValidatingWebhookConfiguration";
    tenant.apply(json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": "dead"}, "webhooks": [webhook]}));
    let file = source.folder.path().join("snapshot");
    source.vc("snapshot", &["-o"]).arg(&file).succeeds();

    let report = clone.vc("restore", &["--force", "--volumes-of", &source.reference(), "-f"]).arg(&file).succeeds();
    for words in
        ["service kube-system/kube-dns has a new address", "data-web-0 is new and empty", "is held by another claim"]
    {
        assert_contains(&report, words);
    }
    clone.create(&["clone"]).succeeds();
    let cloned = clone.tenant();
    eventually("a page of its own", || {
        cloned.exec("web-0", "test ! -e /data/index.html && echo clone >/data/index.html")
    });
    for (tenant, page) in [(&tenant, "source"), (&cloned, "clone")] {
        assert_eq!(
            eventually("the Service, by name", || tenant
                .exec("web-0", "timeout 5 wget -qO- http://web.default.svc.cluster.local")),
            page
        );
        let node = format!(
            "http://{}:{}",
            vc_harness::lab::NODES[0].address,
            tenant.field("service/web", ".spec.ports[0].nodePort")
        );
        assert_eq!(eventually("the node port", || tenant.program("curl").args(["-sSm5", &node]).attempt()), page);
    }
    assert_eq!(cloned.field("endpoints/outside", ".subsets[0].addresses[0].ip"), "192.0.2.1");
    assert_eq!(cloned.field(&format!("{kind}/dead"), ".webhooks[0].name"), "dead.example.com");
    eventually_eq("the quota to hold again", "3", || cloned.field("quota/full", ".status.hard.services"));
}
