//! The default policy holds three times over: at `kubectl apply`, in the syncer, and in the super cluster.

use isolation_integration::{Site, config_map, list, object, pending_pod, pod};
use serde_json::json;
use vc_harness::{BUSYBOX, Run, assert_contains, eventually, eventually_eq};

use crate::forbidden::{self, service, slice};
use crate::{HOSTILE, assert_refused};

fn site_with_own_runtime(tenant: &str, prefix: &str) -> Site {
    let site = Site::new(tenant, prefix);
    let runtime = object("RuntimeClass", "own", json!({"handler": "runc"}));
    site.apply(list([runtime, service("manual", json!({}))]));
    site
}

/// Where the super cluster sends the traffic of this namespace's Services.
fn addresses(site: &Site) -> String {
    site.below.field("endpointslices", ".items[*].endpoints[*].addresses[*]")
}

#[test]
fn apply_is_refused_with_a_reason() {
    let site = site_with_own_runtime("beta", "refused");
    for case in forbidden::all() {
        assert_refused(site.try_apply(&case.object), case.reason);
    }
}

#[test]
fn nothing_goes_down_without_the_webhook_or_with_a_relabelled_namespace() {
    let (site, cases) = (site_with_own_runtime(HOSTILE, "unguarded"), forbidden::all());
    site.kubectl(&["label", "namespace", site.name(), "pod-security.kubernetes.io/enforce=privileged"]);
    site.without_webhooks(|| site.try_apply(list(cases.iter().map(|case| case.object.clone()))));
    site.await_warnings(&cases.iter().map(|case| (case.name(), case.reason)).collect::<Vec<_>>());

    // A slice goes down without the addresses that are refused.
    assert_eq!(addresses(&site), "");
    let paths = cases.iter().map(forbidden::Case::path).filter(|path| !path.starts_with("EndpointSlice/"));
    assert_eq!(site.below.command(&["get", "--ignore-not-found", "--output=name"]).args(paths).succeeds(), "");
    // Even the super cluster's administrator is held to the level there.
    let privileged = pod("direct", json!({"securityContext": {"privileged": true}}), json!({}));
    assert_refused(site.below.try_apply(privileged), "violates PodSecurity \"baseline");
}

/// Changes that turn an allowed object into a forbidden one, and the words of each refusal.
const UPDATES: [(&str, &str, &str); 3] = [
    ("service/web", r#"{"spec": {"externalIPs": ["192.0.2.1"]}}"#, "externalIPs"),
    ("service/port", r#"{"spec": {"type": "NodePort"}}"#, "NodePort"),
    ("endpointslice/outside", r#"{"endpoints": [{"addresses": ["10.99.0.2"]}]}"#, "10.99.0.2"),
];

fn site_to_update(tenant: &str, prefix: &str) -> Site {
    let site = Site::new(tenant, prefix);
    let services = ["web", "port", "manual"].map(|name| service(name, json!({})));
    let pods = [pod("debugged", json!({}), json!({}))];
    site.apply(list(services.into_iter().chain(pods).chain([slice("outside", "IPv4", "192.0.2.1")])));
    site.await_condition("pod/debugged", "Ready");
    site
}

fn update(site: &Site, object: &str, patch: &str) -> Result<String, String> {
    site.try_kubectl(&["patch", object, "--type=merge", "--patch", patch])
}

fn debug_with_privileges(site: &Site) -> Result<String, String> {
    site.try_kubectl(&["debug", "debugged", "--image", BUSYBOX, "--profile=sysadmin", "--", "true"])
}

#[test]
fn updates_and_ephemeral_containers_are_refused() {
    let site = site_to_update("beta", "updates");
    for (object, patch, reason) in UPDATES {
        assert_refused(update(&site, object, patch), reason);
    }
    assert_refused(debug_with_privileges(&site), "must not be privileged");
}

#[test]
fn updates_and_ephemeral_containers_do_not_go_down_without_the_webhook() {
    let site = site_to_update(HOSTILE, "unguarded-updates");
    for (object, patch, reason) in UPDATES {
        site.copy(object);
        site.without_webhooks(|| update(&site, object, patch));
        site.await_warnings(&[(object.split_once('/').unwrap().1, reason)]);
        let copy = site.copy(object);
        assert!(!json!([copy["spec"], copy["endpoints"]]).to_string().contains(reason), "{copy}");
    }
    site.without_webhooks(|| debug_with_privileges(&site));
    site.await_warnings(&[("debugged", "must not be privileged")]);
    assert_eq!(site.below.field("pod/debugged", ".spec.ephemeralContainers"), "");
}

#[test]
fn endpoints_can_name_own_pods_but_not_a_neighbours() {
    let (site, neighbour) = (Site::new(HOSTILE, "endpoints"), Site::new("beta", "target"));
    let address = |site: &Site| site.pod("p", "sleep 600", json!({}))["status"]["podIP"].as_str().unwrap().to_owned();
    let (own, foreign) = (address(&site), address(&neighbour));
    site.apply(list([service("manual", json!({})), slice("own", "IPv4", &own)]));
    assert_eq!(site.copy("endpointslice/own")["endpoints"][0]["addresses"][0], own);

    // A forged status does not make the address the tenant's, and the older API leads to the same check.
    site.apply(pending_pod("forged", json!({}), json!({})));
    let status = json!({"status": {"podIP": foreign, "podIPs": [{"ip": foreign}]}}).to_string();
    site.kubectl(&["patch", "pod/forged", "--subresource=status", "--type=merge", "--patch", &status]);
    let subsets = json!({"subsets": [{"addresses": [{"ip": foreign}], "ports": [{"port": 80}]}]});
    let both = list([slice("foreign", "IPv4", &foreign), object("Endpoints", "manual", subsets)]);
    site.without_webhooks(|| site.try_apply(&both));
    let mirrored = eventually("the slice that mirrors the Endpoints", || {
        let names = site.field("endpointslices", ".items[*].metadata.name");
        names.split(' ').find(|name| name.starts_with("manual-")).map(str::to_owned).ok_or(names.clone())
    });
    site.await_warnings(&[("foreign", &foreign), (&mirrored, &foreign)]);
    assert_eq!(addresses(&site), own);

    // The address may go to a neighbour next.
    site.kubectl(&["delete", "pod/p"]);
    eventually_eq("the address to be withdrawn", "", || addresses(&site));
}

#[test]
#[ignore = "slow: waits for a scan"]
fn a_deleted_webhook_comes_back() {
    let site = Site::new(HOSTILE, "webhook");
    site.without_webhooks(|| site.try_apply(config_map("a", "a")));
    let forbidden = pod("p", json!({}), json!({"hostPID": true})).to_string();
    let dry_run = || site.command(&["create", "--dry-run=server", "--filename=-"]).input(&forbidden).attempt();
    assert_refused(Err(eventually("a refusal", || dry_run().err().ok_or("it was admitted"))), "hostPID");
}

#[test]
fn a_tenants_own_priority_class_outranks_no_one() {
    let site = Site::new("beta", "priority");
    site.apply(object("PriorityClass", site.name(), json!({"value": 1_000_000_000})));
    eventually("the class", || site.try_apply(pending_pod("p", json!({}), json!({"priorityClassName": site.name()}))));
    assert_eq!(site.copy("pod/p")["spec"]["priority"], 0);
}

#[test]
fn a_key_that_stays_behind_on_an_account_a_namespace_or_a_running_pod_is_warned_of() {
    let site = Site::new("beta", "behind");
    site.apply(list([object("ServiceAccount", "cloud", json!({})), pending_pod("p", json!({}), json!({}))]));
    site.copy("pod/p");
    let annotate = |object: &str, key: &str| {
        let script = format!("kubectl annotate -n {} {object} {key}=a 2>&1", site.name());
        site.program("sh").args(["-c", &script]).succeeds()
    };
    let await_event = |namespace: &str, key: &str| {
        let events = || site.within(namespace).field("events", ".items[?(@.reason=='NoEffect')].message");
        eventually_eq(&format!("an event about {key}"), true, || events().contains(key));
    };
    assert_contains(&annotate("serviceaccount/cloud", "eks.amazonaws.com/role-arn"), "role-arn\" is not passed on");
    await_event(site.name(), "eks.amazonaws.com/role-arn");
    annotate("pod/p", "sidecar.istio.io/inject");
    await_event(site.name(), "sidecar.istio.io/inject");
    annotate(&format!("namespace/{}", site.name()), "linkerd.io/inject");
    await_event("default", "linkerd.io/inject");
}

#[test]
fn what_is_not_granted_to_a_pod_is_accepted_with_a_warning_and_has_no_effect() {
    let site = Site::new("beta", "ungranted");
    let tolerations = json!([{"operator": "Exists"}, {"key": "node-role.kubernetes.io/control-plane"}]);
    let node = site.within("kube-system").field("pods", ".items[0].spec.nodeName");
    let spec = json!({"priorityClassName": "system-node-critical", "tolerations": tolerations, "nodeName": node});
    let mut manifest = pod("p", json!({}), spec);
    manifest["metadata"]["annotations"] = json!({"sidecar.istio.io/inject": "true"});
    let mut create = site.program("sh");
    let said = create
        .args(["-c", &format!("kubectl create -n {} -f - 2>&1", site.name())])
        .input(manifest.to_string())
        .succeeds();
    let event = || site.field("events", ".items[?(@.reason=='NoEffect')].message");
    eventually_eq("an event", false, || event().is_empty());
    for words in ["without a key", "control-plane", "system-node-critical", "sidecar.istio.io/inject"] {
        assert!(said.contains(words) && event().contains(words), "{words}: {said}");
    }

    let added = json!([{"op": "add", "path": "/spec/tolerations/-", "value": {"key": "dedicated"}},
        {"op": "add", "path": "/spec/activeDeadlineSeconds", "value": 900}]);
    site.kubectl(&["patch", "pod/p", "--type=json", "--patch", &added.to_string()]);
    eventually_eq("the update", "900", || site.below.field("pod/p", ".spec.activeDeadlineSeconds"));
    let granted = "node.kubernetes.io/not-ready node.kubernetes.io/unreachable";
    assert_eq!(site.below.field("pod/p", ".spec.tolerations[*].key"), granted);
    assert_eq!(
        [".spec.priority", "..matchFields[0].values[0]"].map(|path| site.below.field("pod/p", path)),
        ["0", &node]
    );
}
