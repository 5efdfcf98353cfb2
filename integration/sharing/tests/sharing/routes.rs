//! One traefik in the super cluster serves two tenants.

use std::process::Command;

use serde_json::{Value, json};
use sharing_integration::{Crd, Grant, await_refusal, host, put, tool, version};
use syncer_integration::manifest::{list, merged, object, pod, service, web};
use syncer_integration::{Site, Temporary};
use vc_harness::{Run, eventually, eventually_eq, lab, some_cpu};

const API: &str = "gateway.networking.k8s.io";
const IMAGE: &str = "lab.local/traefik:1";

/// Stand-ins, unless the lab has the real ones: they have no schema, so manifests spell out the defaults.
fn definitions() -> [Crd; 7] {
    let kinds = [
        ("HTTPRoute", "httproutes"),
        ("GRPCRoute", "grpcroutes"),
        ("TLSRoute", "tlsroutes"),
        ("Gateway", "gateways"),
        ("GatewayClass", "gatewayclasses"),
        ("ReferenceGrant", "referencegrants"),
        ("BackendTLSPolicy", "backendtlspolicies"),
    ];
    kinds.map(|(kind, plural)| {
        let scope = if kind == "GatewayClass" { "Cluster" } else { "Namespaced" };
        Crd::new(
            kind,
            &format!("{plural}.{API}"),
            json!({"scope": scope, "versions": [version("v1", true), version("v1beta1", false)]}),
        )
    })
}

/// Starts it as a pod, which the firewall knows as no tenant's. Returns its address.
fn start_traefik(platform: &Site) -> (Temporary, String) {
    let (root, name) = (tempfile::tempdir().unwrap(), platform.name());
    lab::command(&["programs"]).arg(root.path()).arg(tool("traefik")).succeeds();
    lab::command(&["image", IMAGE]).arg(root.path()).arg(r#"["traefik"]"#).succeeds();
    let rbac = "rbac.authorization.k8s.io";
    let binding = json!({
        "roleRef": {"apiGroup": rbac, "kind": "ClusterRole", "name": "cluster-admin"},
        "subjects": [{"kind": "ServiceAccount", "namespace": name, "name": "default"}],
    });
    let class = json!({"metadata": {"labels": {"tenancy.x-k8s.io/super.public": "true"}}, "spec": {"controller": "traefik.io/ingress-controller"}});
    let global = Temporary::new(
        &host(),
        list([
            object(&format!("{rbac}/v1/ClusterRoleBinding"), name, binding),
            object("networking.k8s.io/v1/IngressClass", name, class),
            object(
                &format!("{API}/v1/GatewayClass"),
                name,
                json!({"spec": {"controllerName": "traefik.io/gateway-controller"}}),
            ),
        ]),
    );
    let arguments = [
        "traefik",
        "--global.checknewversion=false",
        "--global.sendanonymoususage=false",
        "--entrypoints.web.address=:8000",
        "--providers.kubernetesingress",
        "--providers.kubernetesgateway",
    ];
    let main = json!({"name": "main", "image": IMAGE, "command": arguments, "resources": some_cpu()});
    let listener =
        json!({"name": "web", "port": 8000, "protocol": "HTTP", "allowedRoutes": {"namespaces": {"from": "All"}}});
    let gateway = object(
        &format!("{API}/v1/Gateway"),
        "public",
        json!({"spec": {"gatewayClassName": name, "listeners": [listener]}}),
    );
    put(platform, list([pod("traefik", "", json!({"spec": {"containers": [main]}})), gateway]));
    (global, platform.ready("traefik")["status"]["podIP"].as_str().unwrap().to_owned())
}

fn route(kind: &str, name: &str, host: &str, more: Value) -> Value {
    let backend = json!({"group": "", "kind": "Service", "name": "routed", "port": 80, "weight": 1});
    let mut rule = json!({"backendRefs": [backend]});
    if kind == "HTTPRoute" {
        rule["matches"] = json!([{"path": {"type": "PathPrefix", "value": "/"}}]);
    }
    let parent = json!({"group": API, "kind": "Gateway", "namespace": "default", "name": "front"});
    let spec = merged(json!({"parentRefs": [parent], "hostnames": [host], "rules": [rule]}), more);
    object(&format!("{API}/v1/{kind}"), name, json!({"spec": spec}))
}

fn ingress(class: &str, name: &str, host: &str) -> Value {
    let path =
        json!({"path": "/", "pathType": "Prefix", "backend": {"service": {"name": "web", "port": {"number": 80}}}});
    let spec = json!({"ingressClassName": class, "rules": [{"host": host, "http": {"paths": [path]}}]});
    object("networking.k8s.io/v1/Ingress", name, json!({"spec": spec}))
}

#[test]
#[ignore = "slow: traefik, and its image"]
fn traefik_serves_two_tenants_by_ingress_and_route_and_neither_can_take_the_others_host() {
    let (_definitions, platform) = (definitions(), Site::in_super_cluster());
    let (_global, traefik) = start_traefik(&platform);
    let page = |host: &str| {
        Command::new("curl")
            .args(["-sS", "--max-time", "3", "-H", &format!("Host: {host}"), &format!("{traefik}:8000")])
            .attempt()
    };
    let spec = json!({
        "policy": {"ingressDomains": ["$(NAME).example"]},
        "up": [{"kind": "Gateway", "from": format!("{}/public", platform.name()), "to": "default/front"}],
    });
    let grant = Grant::new(platform.name(), &["alpha", "beta"], spec).ready();
    let sites = ["alpha", "beta"].map(|tenant| (tenant, Site::in_tenant(tenant)));
    for (tenant, site) in &sites {
        // Each way has a pod of its own, so that neither gets through the other's opening.
        let routed = format!("{tenant}-routed");
        put(
            site,
            list([
                web(tenant, json!({})),
                web(&routed, json!({})),
                service("web", json!({"selector": {"app": tenant}})),
                service("routed", json!({"selector": {"app": routed}})),
                ingress(platform.name(), "web", &format!("ingress.{tenant}.example")),
                route("HTTPRoute", "web", &format!("route.{tenant}.example"), json!({})),
            ]),
        );
    }
    let are_served = || {
        for (tenant, _) in &sites {
            eventually_eq("the Ingress", Ok(tenant.to_string()), || page(&format!("ingress.{tenant}.example")));
            eventually_eq("the route", Ok(format!("{tenant}-routed")), || page(&format!("route.{tenant}.example")));
        }
    };
    are_served();
    let site = &sites[0].1;
    site.within("default").await_condition("gateway/front", "Accepted");
    site.await_field("httproute/web", ".status.parents[0].conditions[?(@.type=='Accepted')].status", "True");
    assert_eq!(
        site.get("httproute/web")["status"]["parents"][0]["parentRef"],
        site.get("httproute/web")["spec"]["parentRefs"][0]
    );

    await_refusal(site, ingress(platform.name(), "thief", "ingress.beta.example"), "not within the domains");
    for kind in ["HTTPRoute", "GRPCRoute", "TLSRoute"] {
        await_refusal(site, route(kind, "thief", "route.beta.example", json!({})), "not within the domains");
        put(site, route(kind, "own", "own.alpha.example", json!({})));
        let parent = || site.real().field(&format!("{}/own", kind.to_lowercase()), ".spec.parentRefs[0].name");
        eventually_eq("the copy", "public", parent);
    }
    await_refusal(site, route("HTTPRoute", "thief", "", json!({"hostnames": null})), "needs hostnames");
    site.real().apply(service("operators", json!({})));
    let rules = json!({"rules": [{"backendRefs": [{"name": "operators", "port": 80}]}]});
    put(site, route("HTTPRoute", "foreign", "foreign.alpha.example", rules));
    site.await_event("httproute/foreign", "is taken in the shared cluster");
    assert!(!site.real().exists("httproute/foreign"));
    let quota = json!({"policy": {"quota": {format!("count/httproutes.{API}"): 2}}});
    let quota = Grant::new(&format!("{}-quota", platform.name()), &["alpha"], quota).ready();
    await_refusal(site, route("HTTPRoute", "more", "more.alpha.example", json!({})), "exceeded quota");
    drop(quota);
    // The tenant can delete the webhook, and gains nothing by it.
    eventually("a route past the webhook", || {
        site.try_kubectl(&["delete", "mutatingwebhookconfiguration/vc-syncer", "--ignore-not-found"])?;
        site.try_apply(route("HTTPRoute", "thief", "ingress.beta.example", json!({})))
    });
    site.await_event("httproute/thief", "not within the domains");
    assert!(!site.real().exists("httproute/thief"));
    are_served();

    drop(grant);
    eventually_eq("the route to be withdrawn", Ok("404 page not found".to_owned()), || page("route.alpha.example"));
    eventually_eq("the Gateway to go", false, || site.within("default").exists("gateway/front"));
    assert!(site.exists("httproute/web"));
}
