//! Secrets, ConfigMaps and Services come up.

use serde_json::json;
use sharing_integration::{Grant, put};
use syncer_integration::manifest::{list, object, pod, pod_with_volumes, service, web};
use syncer_integration::{IDLE, Site};
use vc_harness::{eventually, eventually_eq};

#[test]
fn a_secret_and_a_config_map_come_up_stay_current_and_go_with_their_grant() {
    let (platform, site, taken) = (Site::in_super_cluster(), Site::in_tenant("alpha"), Site::in_tenant("alpha"));
    let (bundle, config_map) = (platform.name(), format!("configmap/{}", platform.name()));
    let content = |text: &str| {
        let data = json!({"key": text});
        list([object("Secret", "login", json!({"stringData": data})), object("ConfigMap", "ca", json!({"data": data}))])
    };
    put(&platform, content("one"));
    put(&taken, object("ConfigMap", bundle, json!({"data": {"key": "mine"}})));
    let up = json!([
        {"kind": "Secret", "from": format!("{}/login", platform.name()), "to": format!("{}/registry", site.name())},
        {"kind": "ConfigMap", "from": format!("{}/ca", platform.name()), "to": format!("*/{bundle}")},
    ]);
    let grant = Grant::new(site.name(), &["alpha"], json!({"up": up}));
    grant.await_problem("up[1]", &format!("{}/{bundle} of its own", taken.name()));
    site.neighbour().await_field(&config_map, ".data.key", "one");
    let volumes =
        json!([{"name": "a", "secret": {"secretName": "registry"}}, {"name": "b", "configMap": {"name": bundle}}]);
    put(&site, pod_with_volumes("reader", volumes, json!({}), json!({})));
    site.await_output("reader", "cat /a/key /b/key", "oneone");

    put(&platform, content("two"));
    site.await_output("reader", "cat /a/key /b/key", "twotwo");
    site.patch(&config_map, json!({"data": {"key": "edited"}, "immutable": true}));
    site.await_field(&config_map, ".data.key", "two");
    site.kubectl(&["delete", "secret/registry"]);
    eventually("the Secret to be back", || site.try_get("secret/registry"));
    assert!(!taken.exists("secret/registry") && !Site::in_tenant("beta").exists(&config_map));

    drop(grant);
    site.await_gone("secret/registry");
    site.await_gone(&config_map);
    assert_eq!(taken.field(&config_map, ".data.key"), "mine");
}

#[test]
fn a_shared_service_is_reached_at_exactly_its_endpoints_and_ports_until_it_is_revoked() {
    let (platform, site, neighbour) = (Site::in_super_cluster(), Site::in_tenant("alpha"), Site::in_tenant("beta"));
    let two_ports = pod("web", "echo web >/tmp/index.html; httpd -p 9090 -h /tmp; httpd -f -p 8080 -h /tmp", json!({}));
    put(
        &platform,
        list([
            two_ports,
            web("other", json!({})),
            service("db", json!({})),
            service("members", json!({"clusterIP": "None"})),
        ]),
    );
    put(&site, list([pod("runc", IDLE, json!({})), pod("kata", IDLE, json!({"spec": {"runtimeClassName": "kata"}}))]));
    put(&neighbour, pod("runc", IDLE, json!({})));
    let [endpoint, other] =
        ["web", "other"].map(|name| platform.ready(name)["status"]["podIP"].as_str().unwrap().to_owned());
    let address = platform.field("service/db", ".spec.clusterIP");
    let reaches =
        |site: &Site, pod: &str, url: &str| !site.shell(pod, &format!("timeout 3 wget -qO- {url} || true")).is_empty();
    for (site, pod) in [(&site, "runc"), (&site, "kata"), (&neighbour, "runc")] {
        site.ready(pod);
        assert!(!reaches(site, pod, &address));
    }

    let share = |from: &str, to: &str| json!({"kind": "Service", "from": format!("{}/{from}", platform.name()), "to": format!("{}/{to}", site.name())});
    let grant =
        Grant::new(site.name(), &["alpha"], json!({"up": [share("db", "postgres"), share("members", "members")]}))
            .ready();
    assert_eq!(site.field("service/postgres", ".spec.clusterIP"), address);
    for pod in ["runc", "kata"] {
        site.await_page(pod, "postgres", "web");
        site.await_page(pod, "members:8080", "web");
        assert!(!reaches(&site, pod, &format!("{endpoint}:9090")) && !reaches(&site, pod, &format!("{other}:8080")));
    }
    platform.await_page("other", &format!("{endpoint}:9090"), "web");
    assert!(!reaches(&neighbour, "runc", &address));

    platform.patch("service/db", json!({"spec": {"selector": {"app": "other"}}}));
    site.await_page("kata", "postgres", "other");
    // The tenant's own policies hold for it too.
    let closed = json!({"spec": {"podSelector": {"matchLabels": {"app": "runc"}}, "policyTypes": ["Egress"]}});
    put(&site, object("networking.k8s.io/v1/NetworkPolicy", "closed", closed));
    eventually_eq("the tenant's policy to close it", false, || reaches(&site, "runc", &address));
    site.kubectl(&["delete", "networkpolicy/closed"]);
    site.await_page("runc", &address, "other");

    drop(grant);
    site.await_gone("service/postgres");
    for pod in ["runc", "kata"] {
        eventually_eq("the firewall to close", false, || reaches(&site, pod, &format!("{other}:8080")));
    }
}
