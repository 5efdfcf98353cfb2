//! Routes of the Gateway API: what a tenant's may say, and what becomes of their parents and status.

use serde_json::{Value, json};
use vc_tenancy::SharedKind;

use crate::custom::status::Translation;
use crate::json::{Json, is_set};
use crate::metadata::is_within;
use crate::{Key, Profile, Refusal, refuse};

const GROUP: &str = "gateway.networking.k8s.io";
/// Others name objects of the controller's own, whose effect we can't judge.
const FILTERS: [&str; 6] =
    ["RequestHeaderModifier", "ResponseHeaderModifier", "RequestRedirect", "URLRewrite", "RequestMirror", "CORS"];

/// What a parent reference of a route in `namespace` becomes, if it names a granted Gateway.
fn parent(profile: &Profile, namespace: &str, own: &Value) -> Option<Value> {
    let is_gateway =
        own["group"].as_str().unwrap_or(GROUP) == GROUP && own["kind"].as_str().unwrap_or("Gateway") == "Gateway";
    let key = Key::new(own["namespace"].as_str().unwrap_or(namespace), own["name"].text());
    let gateway = profile.grants.source_of(SharedKind::Gateway, &key).filter(|_| is_gateway)?;
    let mut parent =
        json!({"group": GROUP, "kind": "Gateway", "namespace": gateway.namespace(), "name": gateway.name()});
    parent.copy_from(own, &["sectionName", "port"]);
    Some(parent)
}

/// The spec of the copy. `None` for a route that names no granted Gateway, and so is for the tenant's own controllers.
pub fn spec(profile: &Profile, route: &Value) -> Result<Option<Value>, Refusal> {
    let (namespace, mut spec, mut parents) = (route["metadata"]["namespace"].text(), route["spec"].clone(), Vec::new());
    for parent in spec["parentRefs"].items().iter().filter_map(|own| parent(profile, namespace, own)) {
        parents.extend((!parents.contains(&parent)).then_some(parent));
    }
    if parents.is_empty() {
        return Ok(None);
    }
    check_hostnames(&profile.policy.ingress_domains, spec["hostnames"].items())?;
    spec.set("parentRefs", parents);
    spec.unset("useDefaultGateways");
    for rule in spec.each("rules") {
        check_matches(&rule["matches"])?;
        translate_filters(rule, namespace)?;
        for backend in rule.each("backendRefs") {
            translate_backend(backend, namespace)?;
            translate_filters(backend, namespace)?;
        }
    }
    Ok(Some(spec))
}

/// Whether the tenant still has the Gateways and hosts that the spec of a copy names.
pub fn is_granted(profile: &Profile, spec: &Value) -> bool {
    let is_shared = |parent: &Value| {
        let gateway = Key::new(parent["namespace"].text(), parent["name"].text());
        profile.grants.shared(SharedKind::Gateway).any(|share| share.from == gateway)
    };
    spec["parentRefs"].items().iter().all(is_shared)
        && check_hostnames(&profile.policy.ingress_domains, spec["hostnames"].items()).is_ok()
}

fn check_hostnames(domains: &[String], hostnames: &[Value]) -> Result<(), Refusal> {
    if domains.iter().any(|domain| domain == "*") {
        return Ok(());
    }
    if hostnames.is_empty() {
        refuse!("a route needs hostnames, or it would answer for every host; this cluster has the domains {domains:?}");
    }
    match hostnames.iter().map(Json::text).find(|host| !domains.iter().any(|domain| is_within(host, domain))) {
        Some(host) => refuse!("the host {host:?} is not within the domains granted to this cluster: {domains:?}"),
        None => hostnames.iter().try_for_each(check_matches),
    }
}

/// Controllers paste these into their own rule language, where a quote could add another tenant's host.
fn check_matches(value: &Value) -> Result<(), Refusal> {
    match value {
        Value::String(text) if text.contains(|c: char| c.is_control() || "\"`".contains(c)) => {
            refuse!("the match {text:?} has a character that is not allowed")
        }
        Value::Array(items) => items.iter().try_for_each(check_matches),
        Value::Object(members) => members.values().try_for_each(check_matches),
        _ => Ok(()),
    }
}

fn translate_filters(holder: &mut Value, namespace: &str) -> Result<(), Refusal> {
    for filter in holder.each("filters") {
        if !FILTERS.contains(&filter["type"].text())
            || is_set(&filter["extensionRef"])
            || is_set(&filter["externalAuth"])
        {
            refuse!("the filter {} is not allowed (allowed: {})", filter["type"], FILTERS.join(", "));
        }
        if let Some(backend) = filter.pointer_mut("/requestMirror/backendRef") {
            translate_backend(backend, namespace)?;
        }
    }
    Ok(())
}

fn translate_backend(backend: &mut Value, namespace: &str) -> Result<(), Refusal> {
    if is_set(&backend["group"]) || backend["kind"].as_str().unwrap_or("Service") != "Service" {
        refuse!("a backend must be a Service");
    }
    if backend.unset("namespace").as_str().is_some_and(|named| named != namespace) {
        refuse!("the backend {} must be in the route's own namespace", backend["name"]);
    }
    Ok(())
}

/// The Services that a route's spec sends traffic to.
pub fn backends(spec: &Value) -> impl Iterator<Item = &Value> {
    let holders = spec["rules"].items().iter().flat_map(|rule| [rule].into_iter().chain(rule["backendRefs"].items()));
    let mirrors = holders.flat_map(|holder| holder["filters"].items()).map(|it| &it["requestMirror"]["backendRef"]);
    let direct = spec["rules"].items().iter().flat_map(|rule| rule["backendRefs"].items());
    direct.chain(mirrors).filter(|backend| backend["name"].is_string())
}

/// The route's status, with what the super cluster's controllers say of its granted parents.
pub fn status(translation: &Translation<'_>, route: &Value, copy_status: &Value) -> Value {
    let (profile, namespace) = (translation.profile, route["metadata"]["namespace"].text());
    let (earlier, real) = (route["status"]["parents"].items(), copy_status["parents"].items());
    let is_tenants = |entry: &&Value| {
        parent(profile, namespace, &entry["parentRef"]).is_none()
            && real.iter().all(|other| other["controllerName"] != entry["controllerName"])
    };
    let mut parents: Vec<Value> = earlier.iter().filter(is_tenants).cloned().collect();
    for own in route["spec"]["parentRefs"].items() {
        let Some(parent) = parent(profile, namespace, own) else { continue };
        let is_about_it = |entry: &&Value| {
            ["namespace", "name", "sectionName", "port"].iter().all(|it| entry["parentRef"][it] == parent[it])
        };
        for mut entry in real.iter().filter(is_about_it).cloned() {
            let is_same =
                |other: &&Value| other["parentRef"] == *own && other["controllerName"] == entry["controllerName"];
            let before = earlier.iter().find(is_same).unwrap_or(&Value::Null);
            translation.apply(&mut entry, before);
            entry.set("parentRef", own.clone());
            parents.push(entry);
        }
    }
    if parents.is_empty() && earlier.is_empty() { route["status"].clone() } else { json!({"parents": parents}) }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::{granted, seeded};

    fn profile() -> Profile {
        let up = json!([{"kind": "Gateway", "from": "platform/public", "to": "shop/front"}]);
        granted(json!({"ingressDomains": ["red.example"]}), json!({"up": up}))
    }

    fn route(changes: Value) -> Value {
        let rules = json!([{"backendRefs": [{"name": "web", "namespace": "shop", "port": 80}]}]);
        let parents = json!([{"name": "front", "sectionName": "https"}, {"name": "mine"}]);
        let mut spec = json!({"parentRefs": parents, "hostnames": ["*.red.example"], "rules": rules});
        json_patch::merge(&mut spec, &changes);
        json!({"metadata": {"namespace": "shop", "generation": 4}, "spec": spec})
    }

    #[test]
    fn only_granted_parents_go_down() {
        let spec = spec(&profile(), &route(json!({}))).unwrap().unwrap();
        let parent = json!({"group": GROUP, "kind": "Gateway", "namespace": "platform", "name": "public", "sectionName": "https"});
        assert_eq!(spec["parentRefs"], json!([parent]));
        assert!(
            is_granted(&profile(), &spec) && !is_granted(&granted(json!({"ingressDomains": ["*"]}), json!({})), &spec)
        );
        assert_eq!(Vec::from_iter(backends(&spec)), [&json!({"name": "web", "port": 80})]);
        for parent in [json!({"name": "public", "namespace": "platform"}), json!({"name": "front", "kind": "Service"})]
        {
            assert_eq!(super::spec(&profile(), &route(json!({"parentRefs": [parent]}))), Ok(None));
        }
    }

    #[test]
    fn what_reaches_beyond_the_tenant_is_refused() {
        let mirror = json!({"type": "RequestMirror", "requestMirror": {"backendRef": {"name": "a", "namespace": "x"}}});
        for (changes, words) in [
            (json!({"hostnames": null}), "needs hostnames"),
            (json!({"hostnames": ["a.red.example", "*.example"]}), "not within"),
            (json!({"rules": [{"backendRefs": [{"name": "a", "namespace": "kube-system"}]}]}), "own namespace"),
            (json!({"rules": [{"backendRefs": [{"name": "api@internal", "kind": "TraefikService"}]}]}), "a Service"),
            (json!({"rules": [{"backendRefs": [{"name": "a", "filters": [mirror]}]}]}), "own namespace"),
            (json!({"rules": [{"filters": [{"type": "ExtensionRef"}]}]}), "filter"),
            (json!({"rules": [{"matches": [{"headers": [{"value": "`) || Host(`blue.example"}]}]}]}), "character"),
        ] {
            assert!(spec(&profile(), &route(changes.clone())).unwrap_err().0.contains(words), "{changes}");
        }
    }

    #[test]
    fn the_status_names_the_tenants_parents_and_keeps_its_own_controllers() {
        let (profile, mut route) = (profile(), route(json!({})));
        let entry = |parent: &Value, controller: &str, seen: i64| json!({"parentRef": parent, "controllerName": controller, "conditions": [{"type": "Accepted", "observedGeneration": seen}]});
        let own = entry(&route["spec"]["parentRefs"][1], "own", 4);
        route.set("status", json!({"parents": [own]}));
        let real = json!({"parents": [entry(&spec(&profile, &route).unwrap().unwrap()["parentRefs"][0], "shared", 1)]});
        let copy = json!({"generation": 1});
        let translation =
            Translation { profile: &profile, original: &route["metadata"], copy: &copy, is_current: true };
        let expected = json!({"parents": [own, entry(&route["spec"]["parentRefs"][0], "shared", 4)]});
        assert_eq!(status(&translation, &route, &real), expected);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn no_hostname_goes_down_that_could_match_a_neighbours(hosts in prop::collection::vec(r"(\*\.|a\.|b|red\.|blue\.|\.){0,3}example", 0..3)) {
            if let Ok(Some(spec)) = spec(&profile(), &route(json!({"hostnames": hosts}))) {
                let hosts = spec["hostnames"].items();
                prop_assert!(!hosts.is_empty() && hosts.iter().all(|it| *it == "red.example" || it.text().ends_with(".red.example")));
            }
        }
    }
}
