//! Ingresses go down and their status up, if the operator has switched that on.

use serde_json::Value;
use syncer_cache::api::{Deletion, Resource};
use syncer_cache::{Definition, Kind};
use syncer_engine::{Context, Handler, Next, Outcome, Pair, take_transparent_metadata};
use syncer_translate::json::{Json, is_set};
use syncer_translate::metadata::is_within;
use syncer_translate::{Key, Refusal, refuse};

use crate::catalog::{INGRESS, SECRET};
use crate::classes;

static INGRESS_CLASS: Kind =
    Kind(&Definition::of(Resource::new("networking.k8s.io/v1", "IngressClass", "ingressclasses")));

pub fn handlers() -> [Handler; 2] {
    let ingresses = Handler { check, ..Handler::down(INGRESS, |tenant, _, key| Box::pin(reconcile(tenant, key))) };
    [classes::handler(INGRESS_CLASS), ingresses]
}

fn check(tenant: &Context, ingress: &Value) -> Result<(), Refusal> {
    let class = ingress["spec"]["ingressClassName"].text();
    if !class.is_empty() && !classes::is_offered(tenant, INGRESS_CLASS, class) {
        refuse!("the IngressClass {class:?} is not offered to this cluster");
    }
    check_routes(&tenant.profile.policy.ingress_domains, &ingress["spec"])
}

fn check_routes(domains: &[String], spec: &Value) -> Result<(), Refusal> {
    let (rules, certificates) = (spec["rules"].items(), spec["tls"].items());
    if !spec["defaultBackend"].is_null() || certificates.iter().any(|tls| !is_set(&tls["hosts"])) {
        refuse!("a defaultBackend, or tls without hosts, is not allowed: it would answer for every host");
    }
    for host in rules
        .iter()
        .map(|rule| rule["host"].text())
        .chain(certificates.iter().flat_map(|tls| tls["hosts"].items()).map(Json::text))
    {
        if host.is_empty() || !domains.iter().any(|domain| domain == "*" || is_within(host, domain)) {
            refuse!("the host {host:?} is not within the domains granted to this cluster: {domains:?}");
        }
    }
    if rules.iter().flat_map(|rule| rule["http"]["paths"].items()).any(|path| !path["backend"]["resource"].is_null()) {
        refuse!("a backend must be a Service");
    }
    // Controllers paste paths into their configuration.
    let mut paths = rules.iter().flat_map(|rule| rule["http"]["paths"].items()).map(|path| path["path"].text());
    match paths.find(|path| path.contains(|c: char| c.is_whitespace() || c.is_control() || "\"';#`".contains(c))) {
        Some(path) => refuse!("the path {path:?} has a character that is not allowed"),
        None => Ok(()),
    }
}

async fn reconcile(tenant: &Context, key: &Key) -> Outcome {
    let pair = Pair::load(tenant, INGRESS, key)?;
    let Some(original) = pair.current_original(Deletion::default()).await? else { return Ok(Next::Rest) };
    let ingress = original.value();
    check(tenant, &ingress)?;
    pair.charge(&original, &ingress)?;
    let mut desired = pair.blank_copy(&ingress);
    desired.copy_from(&ingress, &["spec"]);
    for tls in desired.at("spec").each("tls") {
        let name = tls["secretName"].as_str().map(|name| SECRET.reserved.copy_name(name).into_owned());
        if name.as_ref().is_some_and(|name| name.contains('/')) {
            refuse!("a secretName can't name a namespace");
        }
        tls.set("secretName", name);
    }
    let edit = |copy: &mut Value| {
        // The super cluster's default class is set once, on creation.
        let class = copy["spec"]["ingressClassName"].clone();
        copy.copy_from(&desired, &["spec"]);
        if desired["spec"]["ingressClassName"].is_null() {
            copy.at("spec").set("ingressClassName", class);
        }
    };
    let mut copy = pair.apply_with(&desired, edit).await?.value();
    if !take_transparent_metadata(&pair, &ingress, &copy).await? {
        tenant.cluster.set_status(INGRESS, &original, &ingress, copy.unset("status")).await?;
    }
    Ok(Next::Rest)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn hosts_stay_within_the_granted_domains() {
        let allowed = |spec: Value| check_routes(&["red.test".into()], &spec).is_ok();
        for (host, expected) in
            [("red.test", true), ("*.a.red.test", true), ("bored.test", false), ("*.test", false), ("", false)]
        {
            assert_eq!(allowed(json!({"rules": [{"host": host}]})), expected, "{host}");
            assert_eq!(allowed(json!({"tls": [{"hosts": [host]}]})), expected, "{host}");
        }
        assert!(!allowed(json!({"defaultBackend": {}})));
        assert!(!allowed(json!({"rules": [{"host": "red.test", "http": {"paths": [{"path": "/a; root /"}]}}]})));
    }
}
