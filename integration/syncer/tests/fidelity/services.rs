//! Services, hand-written endpoints and Ingresses.

use std::process::Command;
use std::time::Duration;

use serde_json::{Value, json};
use syncer_integration::manifest::{list, merged, object, service, web};
use syncer_integration::{Site, assert_contains, like_kubernetes};
use vc_harness::{Run, eventually, eventually_eq, eventually_within, lab};

like_kubernetes!(addresses_stay_as_the_reply_gave_them, endpoints_written_by_hand_are_followed);
like_kubernetes!(in "granted": a_rejected_update_moves_no_node_port, a_service_goes_through_every_type, an_ingress_follows_edits_and_gets_its_status);

fn cluster_ip(service: &Value) -> &str {
    service["spec"]["clusterIP"].as_str().unwrap()
}

/// A server, and a client on the other node.
fn web_and_client(site: &Site) {
    let [web_pod, client] =
        [("web", 0), ("client", 1)].map(|(name, node)| web(name, json!({"spec": lab::NODES[node].selector()})));
    site.apply(list([web_pod, client]));
    site.ready("web");
    site.ready("client");
}

fn addresses_stay_as_the_reply_gave_them(site: &Site) {
    web_and_client(site);
    let generated = site.create(merged(service("", json!({})), json!({"metadata": {"generateName": "made-"}})));
    site.await_page("client", cluster_ip(&generated), "web");

    let first = site.create(service("front", json!({})));
    assert_contains(&site.command(&["create", "service", "clusterip", "front", "--tcp=1"]).fails(), "already exists");
    site.await_page("client", cluster_ip(&first), "web");
    let edited =
        site.patch("service/front", json!({"spec": {"selector": {"app": "client"}, "sessionAffinity": "ClientIP"}}));
    assert_eq!(cluster_ip(&edited), cluster_ip(&first));
    site.await_page("client", cluster_ip(&first), "client");

    let taken = site.try_apply(service("twin", json!({"clusterIP": cluster_ip(&first)}))).unwrap_err();
    assert_contains(&taken, "already allocated");

    // One kubectl deletes and creates, faster than the old copy can go.
    for asked in [Value::Null, Value::Null, cluster_ip(&first).into()] {
        let replacement = service("front", json!({"clusterIP": asked})).to_string();
        let address = site.command(&["replace", "--force", "--filename=-"]).input(replacement).succeeds();
        assert_contains(&address, "replaced");
        let address = site.field("service/front", ".spec.clusterIP");
        assert!(asked.is_null() || asked == address);
        site.await_page("client", &address, "web");
    }

    site.kubectl(&["delete", "service/front"]);
    eventually_eq("the real Service to go", false, || site.real().exists("service/front"));
}

fn await_node_port(service: &Value) {
    let url = format!("{}:{}", lab::NODES[1].address, service["spec"]["ports"][0]["nodePort"]);
    let fetch = || Command::new("curl").args(["--silent", "--max-time", "3", &url]).attempt();
    eventually_eq(&url, Ok("web".to_owned()), fetch);
}

/// Stands in for a load balancer's or an ingress controller's report.
fn publish_address(site: &Site, object: &str) {
    let status = json!({"status": {"loadBalancer": {"ingress": [{"ip": "192.0.2.7"}]}}}).to_string();
    eventually("the status to be taken", || {
        site.real().try_kubectl(&["patch", object, "--subresource=status", "--type=merge", "--patch", &status])
    });
    site.await_field(object, ".status.loadBalancer.ingress[0].ip", "192.0.2.7");
}

fn a_service_goes_through_every_type(site: &Site) {
    web_and_client(site);
    let direct = site.create(service("direct", json!({"type": "NodePort"})));
    await_node_port(&direct);
    let ports = json!([{"port": 80, "nodePort": direct["spec"]["ports"][0]["nodePort"]}]);
    let taken = site.try_apply(service("twin", json!({"type": "NodePort", "ports": ports}))).unwrap_err();
    assert_contains(&taken, "already allocated");

    let created = site.create(service("front", json!({})));
    let change = |spec: Value| site.patch("service/front", json!({"spec": spec}));
    let opened = change(json!({"type": "NodePort"}));
    await_node_port(&opened);

    let balanced = change(json!({"type": "LoadBalancer", "externalTrafficPolicy": "Local"}));
    publish_address(site, "service/front");
    assert_eq!((cluster_ip(&balanced), &balanced["spec"]["ports"]), (cluster_ip(&created), &opened["spec"]["ports"]));
    let health_port = site.real().field("service/front", ".spec.healthCheckNodePort");
    assert_eq!(balanced["spec"]["healthCheckNodePort"].to_string(), health_port);

    assert_eq!(cluster_ip(&change(json!({"type": "ClusterIP"}))), cluster_ip(&created));
    eventually_eq("the node port to close", "", || site.real().field("service/front", ".spec.ports[0].nodePort"));
    site.await_field("service/front", ".status.loadBalancer.ingress", "");

    site.create(service("other", json!({"selector": {"app": "client"}})));
    change(json!({"type": "ExternalName", "externalName": format!("other.{}.svc.cluster.local", site.name())}));
    site.await_page("client", "front", "client");

    let again = change(json!({"type": "ClusterIP", "externalName": null}));
    site.await_page("client", cluster_ip(&again), "web");
}

fn endpoints_written_by_hand_are_followed(site: &Site) {
    web_and_client(site);
    let address = |pod: &str| site.field(&format!("pod/{pod}"), ".status.podIP");
    let endpoints = |name: &str, pod: &str| {
        object(
            "Endpoints",
            name,
            json!({"subsets": [{"addresses": [{"ip": address(pod)}], "ports": [{"port": 8080}]}]}),
        )
    };
    let slice = |pod: &str, port: u16| {
        object(
            "discovery.k8s.io/v1/EndpointSlice",
            "sliced-1",
            json!({
                "metadata": {"labels": {"kubernetes.io/service-name": "sliced"}},
                "addressType": "IPv4", "ports": [{"name": "", "port": port}], "endpoints": [{"addresses": [address(pod)]}],
            }),
        )
    };
    site.apply(endpoints("early", "web"));
    site.apply(list(["early", "late", "sliced"].map(|name| service(name, json!({"selector": null})))));
    site.apply(list([endpoints("late", "web"), slice("client", 9)]));
    site.await_page("client", "early", "web");
    site.await_page("client", "late", "web");

    site.apply(list([endpoints("late", "client"), slice("web", 8080)]));
    site.await_page("web", "late", "client");
    site.await_page("client", "sliced", "web");

    site.kubectl(&["delete", "endpointslice/sliced-1"]);
    site.await_output("client", "timeout 3 wget -qO- sliced || echo nothing", "nothing");
}

fn a_rejected_update_moves_no_node_port(site: &Site) {
    let port = site.create(service("front", json!({"type": "NodePort"})))["spec"]["ports"][0]["nodePort"].to_string();
    let real = || site.real().field("service/front", ".spec.ports[*].nodePort");
    eventually_eq("the copy", false, || site.real().field("service/front", ".spec.selector").is_empty());
    // Only the tenant's apiserver sees the label, which is not valid.
    let update = json!({"metadata": {"labels": {"a": "-"}}, "spec": {"ports": [{"name": "new", "port": 81}]}});
    let rejection = site.try_kubectl(&["patch", "service/front", "--type=merge", "--patch", &update.to_string()]);
    assert_contains(&rejection.unwrap_err(), "metadata.labels");
    assert_eq!(real(), port);
}

fn an_ingress_follows_edits_and_gets_its_status(site: &Site) {
    let host = format!("{}.granted.example", site.name());
    let ingress = |path: &str| {
        let backend = json!({"service": {"name": "front", "port": {"number": 80}}});
        object(
            "networking.k8s.io/v1/Ingress",
            "front",
            json!({"spec": {
                "tls": [{"hosts": [host], "secretName": "certificate"}],
                "rules": [{"host": host, "http": {"paths": [{"path": path, "pathType": "Prefix", "backend": backend}]}}],
            }}),
        )
    };
    site.apply(list([object("Secret", "certificate", json!({"stringData": {"tls.key": "key"}})), ingress("/")]));
    publish_address(site, "ingress/front");
    eventually("the certificate", || site.real().try_get("secret/certificate"));

    site.apply(ingress("/shop"));
    eventually_eq("the edit", "/shop", || site.real().field("ingress/front", ".spec.rules[0].http.paths[0].path"));
    site.kubectl(&["delete", "ingress/front"]);
    eventually_eq("the real Ingress to go", false, || site.real().exists("ingress/front"));
}

#[test]
#[ignore = "slow: waits for a reservation to expire"]
fn a_dry_run_and_a_rejected_create_leave_nothing() {
    let site = Site::in_tenant("alpha");
    let real_services = || site.real().kubectl(&["get", "services", "--output=name"]);
    for verb in [&["create"][..], &["apply", "--server-side"]] {
        let mut dry_run = site.command(verb);
        dry_run.args(["--dry-run=server", "--filename=-"]).input(service("dry", json!({})).to_string()).succeeds();
    }
    assert_eq!(real_services(), "");

    // Quota is checked after the webhook has reserved an address.
    site.kubectl(&["create", "quota", "none", "--hard=services=0"]);
    site.await_field("quota/none", ".status.used.services", "0");
    for name in ["rejected", "retried"] {
        assert_contains(&site.try_apply(service(name, json!({}))).unwrap_err(), "exceeded quota");
    }
    site.kubectl(&["delete", "quota/none"]);
    let headless = service("retried", json!({"clusterIP": "None"}));
    eventually("the quota to be forgotten", || site.try_apply(&headless));
    assert_eq!(site.field("service/retried", ".spec.clusterIP"), "None");

    eventually_within(Duration::from_secs(120), "the reservation to go", || match real_services() {
        services if services == "service/retried" => Ok(()),
        services => Err(services),
    });
}
