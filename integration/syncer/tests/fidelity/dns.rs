//! Names, as pods resolve them.

use serde_json::json;
use syncer_integration::manifest::{best_effort, list, object, pod, service, template, web, workload};
use syncer_integration::{IDLE, Site, like_kubernetes};
use vc_harness::{Cluster, Tenant, eventually, eventually_eq};

like_kubernetes!(a_subdomain_names_the_pod, every_policy_gives_its_resolver);

const RESOLV_CONF: &str = "cat /etc/resolv.conf";

fn a_subdomain_names_the_pod(site: &Site) {
    let labels = json!({"labels": {"app": "web"}});
    let aliases = json!([{"ip": "192.0.2.1", "hostnames": ["alias"]}]);
    let strict = json!({"runAsUser": 1234, "runAsNonRoot": true});
    site.apply(list([
        service("herd", json!({"clusterIP": "None"})),
        best_effort(web(
            "short",
            json!({"metadata": labels, "spec": {
            "hostname": "one", "subdomain": "herd", "hostAliases": aliases, "securityContext": strict}}),
        )),
        web("dotted.name", json!({"spec": {"subdomain": "other"}})),
        web(
            "long",
            json!({"metadata": labels, "spec": {"hostname": "two", "subdomain": "herd", "setHostnameAsFQDN": true}}),
        ),
    ]));
    let status = site.ready("short")["status"].take();
    site.ready("long");
    let domain = format!("herd.{}.svc.cluster.local", site.name());

    assert!(status["initContainerStatuses"].is_null(), "{status}");
    assert_eq!(status["qosClass"], "BestEffort");
    assert_eq!(
        site.shell("short", "echo $(hostname) $(hostname -f) $(hostname -d)"),
        format!("one one.{domain} {domain}")
    );
    assert_eq!(site.shell("short", "hostname -i"), status["podIP"]);
    assert_eq!(site.shell("short", "awk '/alias/ {print $1}' /etc/hosts | tail -n 1"), "192.0.2.1");
    assert_eq!(site.shell("long", "echo $(hostname) $(hostname -f)"), format!("two.{domain} two.{domain}"));
    site.await_output("dotted.name", "hostname -f", &format!("dotted.name.other.{}.svc.cluster.local", site.name()));
    site.await_page("short", "two.herd:8080", "long");
    site.await_page("long", &format!("one.{domain}:8080"), "short");
    site.await_output("long", &format!("nslookup -type=a {domain} | grep -c '^Name:'"), "2");
}

/// Kata 3 can't mount a part of an emptyDir. The lab's stand-in can, so the copy is checked for one.
#[test]
fn a_stateful_sets_kata_pod_has_its_full_name_without_an_empty_dir() {
    let site = Site::in_tenant("alpha");
    let aliases = json!([{"ip": "192.0.2.1", "hostnames": ["alias"]}]);
    let script = format!("echo $(hostname) $(hostname -f) $(hostname -i); {IDLE}");
    let guest = template("db", &script, json!({"spec": {"runtimeClassName": "kata", "hostAliases": aliases}}));
    site.apply(workload("StatefulSet", "db", guest, json!({"serviceName": "herd"})));
    let status = site.ready("db-0")["status"].take();
    let expected = format!("db-0 db-0.herd.{}.svc.cluster.local {}", site.name(), status["podIP"].as_str().unwrap());
    eventually_eq("the pod's first words", expected, || site.kubectl(&["logs", "db-0"]));
    assert_eq!(site.shell("db-0", "awk '/alias/ {print $1}' /etc/hosts | tail -n 1"), "192.0.2.1");
    assert!(status["initContainerStatuses"].is_null(), "{status}");
    assert_eq!(site.real().field("pod/db-0", ".spec.volumes[*].emptyDir"), "");
    assert_eq!(site.real().kubectl(&["logs", "db-0", "--container=vc-hosts"]), "", "the helper gave up");
}

fn every_policy_gives_its_resolver(site: &Site) {
    let own = json!({"nameservers": ["192.0.2.53"], "searches": ["own.example"], "options": [{"name": "ndots", "value": "3"}]});
    site.apply(list([
        pod("first", IDLE, json!({"spec": {"dnsPolicy": "ClusterFirstWithHostNet", "dnsConfig": own}})),
        pod("none", IDLE, json!({"spec": {"dnsPolicy": "None", "dnsConfig": own}})),
        pod("node", IDLE, json!({"spec": {"dnsPolicy": "Default"}})),
    ]));
    for name in ["first", "none", "node"] {
        site.ready(name);
    }
    let search = format!("search {}.svc.cluster.local svc.cluster.local cluster.local own.example", site.name());
    let first = site.shell("first", RESOLV_CONF);
    let lines: Vec<_> = first.lines().collect();
    assert_eq!([lines[0], lines[2], lines[3]], [&search, "nameserver 192.0.2.53", "options ndots:3"], "{first}");
    let lookup = "nslookup -type=a kubernetes.default.svc.cluster.local $(awk '/^nameserver/ {print $2; exit}' /etc/resolv.conf)";
    let apiserver = site.within("default").field("service/kubernetes", ".spec.clusterIP");
    site.await_output("first", &format!("{lookup} | awk '/^Address/ {{found = $2}} END {{print found}}'"), &apiserver);

    assert_eq!(site.shell("none", RESOLV_CONF), "search own.example\nnameserver 192.0.2.53\noptions ndots:3");
    assert_eq!(site.shell("node", RESOLV_CONF), "nameserver 10.99.0.53");
}

#[test]
#[ignore = "slow: a tenant of its own"]
fn a_tenant_chooses_its_domain_and_may_bring_its_own_dns() {
    let tenant = Tenant::shared_with("corp", json!({"clusterVersionName": "default", "clusterDomain": "corp.example"}));
    let site = Site::of(tenant.clone());
    site.apply(list([
        service("herd", json!({"clusterIP": "None"})),
        web("web", json!({"spec": {"hostname": "web", "subdomain": "herd"}})),
    ]));
    site.ready("web");
    assert_eq!(site.shell("web", "hostname -f"), format!("web.herd.{}.svc.corp.example", site.name()));
    site.await_page("web", &format!("herd.{}.svc.corp.example:8080", site.name()), "web");
    site.await_output("web", "nslookup -type=a outside.example | grep -c 192.0.2.80", "1");

    let off = json!({"spec": {"dns": {"enabled": false}}}).to_string();
    Cluster::super_cluster().kubectl(&["patch", "virtualcluster/corp", "--type=merge", "--patch", &off]);
    let system = tenant.within("kube-system");
    eventually_eq("CoreDNS to go", "", || {
        system.kubectl(&["get", "deployments,service", "--selector=k8s-app=kube-dns", "--output=name"])
    });

    let corefile = ".:1053 {\n  hosts {\n    192.0.2.9 mine.example\n  }\n}\n";
    let server = json!({"spec": {
        "dnsPolicy": "Default",
        "containers": [{"name": "dns", "image": "lab.local/coredns:1", "args": ["-conf", "/conf/Corefile"],
            "volumeMounts": [{"name": "conf", "mountPath": "/conf"}]}],
        "volumes": [{"name": "conf", "configMap": {"name": "mine"}}],
    }});
    let ports = json!([{"port": 53, "targetPort": 1053, "protocol": "UDP"}]);
    let own = list([
        object("ConfigMap", "mine", json!({"data": {"Corefile": corefile}})),
        workload("Deployment", "mine", template("mine", "", server), json!({})),
        service("kube-dns", json!({"selector": {"app": "mine"}, "ports": ports})),
    ]);
    eventually("the tenant's own DNS", || system.try_apply(&own));
    site.apply(pod("later", IDLE, json!({})));
    site.await_output("later", "nslookup -type=a mine.example | grep -c 192.0.2.9", "1");
    drop(site);
    tenant.delete();
}
