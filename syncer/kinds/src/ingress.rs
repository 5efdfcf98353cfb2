//! Ingresses go down and their status up, if the operator has switched that on.

use std::collections::BTreeSet;

use serde_json::Value;
use syncer_cache::api::{Deletion, Resource};
use syncer_cache::{Definition, Kind, Side};
use syncer_engine::{Context, Handler, Interest, Next, Outcome, Pair, take_transparent_metadata};
use syncer_translate::json::{Json, is_set};
use syncer_translate::metadata::is_within;
use syncer_translate::{Key, Refusal, refuse, withheld};

use crate::catalog::{INGRESS, SECRET};
use crate::classes;

static INGRESS_CLASS: Kind =
    Kind(&Definition::of(Resource::new("networking.k8s.io/v1", "IngressClass", "ingressclasses")));

pub fn handlers() -> [Handler; 2] {
    let ingresses = Handler {
        interests: vec![Interest::InTenant(Side::Super, INGRESS_CLASS, |tenant, _, _| tenant.enqueue_all(INGRESS))],
        check,
        check_edit: Some(check_edit),
        warnings,
        ..Handler::down(INGRESS, |tenant, _, key| Box::pin(reconcile(tenant, key)))
    };
    [classes::handler(INGRESS_CLASS), ingresses]
}

/// By the field, or by its older spelling unless that goes down as it is.
fn class_of<'a>(tenant: &Context, ingress: &'a Value) -> Option<&'a str> {
    let annotated = ingress["metadata"]["annotations"][withheld::INGRESS_CLASS].as_str();
    let annotated = annotated.filter(|_| !tenant.profile.filter.passes(withheld::INGRESS_CLASS));
    ingress["spec"]["ingressClassName"].as_str().or(annotated).filter(|class| !class.is_empty())
}

/// Whether it is for a controller of the tenant's own. One that is being served stays so until it names another class.
fn stays_in_tenant(tenant: &Context, ingress: &Value) -> bool {
    let Some(class) = unoffered_class(tenant, ingress) else { return false };
    tenant.copy_of(INGRESS, &Key::of(ingress)).is_none_or(|copy| {
        let served_as = &copy.value()["spec"]["ingressClassName"];
        *served_as != class && !(served_as.is_null() && ingress["spec"]["ingressClassName"].is_null())
    })
}

fn unoffered_class<'a>(tenant: &Context, ingress: &'a Value) -> Option<&'a str> {
    class_of(tenant, ingress).filter(|class| !classes::is_offered(tenant, INGRESS_CLASS, class))
}

fn check(tenant: &Context, ingress: &Value) -> Result<(), Refusal> {
    if stays_in_tenant(tenant, ingress) {
        return Ok(());
    }
    if let Some(class) = unoffered_class(tenant, ingress) {
        refuse!("the IngressClass {class:?} is not offered to this cluster");
    }
    let published = tenant.copy_of(INGRESS, &Key::of(ingress)).map(|copy| copy.value());
    if published.is_none_or(|copy| !routes(&ingress["spec"]).is_subset(&routes(&copy["spec"]))) {
        withheld::check_exposure(&tenant.profile.filter, &Value::Null, &ingress["metadata"])?;
    }
    check_routes(&tenant.profile.policy.ingress_domains, &ingress["spec"])
}

/// The hosts and paths that it answers for.
fn routes(spec: &Value) -> BTreeSet<(&str, &str)> {
    let paths = spec["rules"].items().iter().flat_map(|rule| {
        rule["http"]["paths"].items().iter().map(move |path| (rule["host"].text(), path["path"].text()))
    });
    paths.chain((!spec["defaultBackend"].is_null()).then_some(("", ""))).collect()
}

fn check_edit(tenant: &Context, old: &Value, ingress: &Value) -> Result<(), Refusal> {
    if old["spec"] != ingress["spec"] {
        check(tenant, ingress)?;
    }
    if stays_in_tenant(tenant, ingress) {
        return Ok(());
    }
    withheld::check_exposure(&tenant.profile.filter, &old["metadata"], &ingress["metadata"])
}

fn warnings(tenant: &Context, ingress: &Value) -> Vec<String> {
    if !stays_in_tenant(tenant, ingress) {
        return withheld::warnings(&tenant.profile.filter, &ingress["metadata"]);
    }
    // Some controllers of clouds go by the annotation, and have no IngressClass.
    let may_be_shared = |class: &&str| {
        ingress["spec"]["ingressClassName"].is_null()
            || tenant.super_cluster.cached(INGRESS_CLASS, &Key::global(class)).is_some()
    };
    let warning =
        |class| format!("the class {class:?} is not offered to this cluster: only a controller of your own serves it");
    class_of(tenant, ingress).filter(may_be_shared).map(warning).into_iter().collect()
}

fn check_routes(domains: &[String], spec: &Value) -> Result<(), Refusal> {
    let (rules, certificates) = (spec["rules"].items(), spec["tls"].items());
    let has_every_host = domains.iter().any(|domain| domain == "*");
    let names_no_host = !spec["defaultBackend"].is_null() || certificates.iter().any(|tls| !is_set(&tls["hosts"]));
    if names_no_host && !has_every_host {
        refuse!("a defaultBackend, or tls without hosts, is not allowed: it would answer for every host");
    }
    for host in rules
        .iter()
        .map(|rule| rule["host"].text())
        .chain(certificates.iter().flat_map(|tls| tls["hosts"].items()).map(Json::text))
    {
        if !has_every_host && (host.is_empty() || !domains.iter().any(|domain| is_within(host, domain))) {
            refuse!("the host {host:?} is not within the domains granted to this cluster: {domains:?}");
        }
    }
    let backends = rules.iter().flat_map(|rule| rule["http"]["paths"].items()).map(|path| &path["backend"]);
    if backends.chain([&spec["defaultBackend"]]).any(|backend| !backend["resource"].is_null()) {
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
    if stays_in_tenant(tenant, &ingress) {
        pair.withdraw().await?;
        pair.pass_on_warnings(&ingress).await;
        return Ok(Next::Rest);
    }
    check(tenant, &ingress)?;
    pair.charge(&original, &ingress)?;
    let mut desired = pair.blank_copy(&ingress);
    desired.copy_from(&ingress, &["spec"]);
    if let Some(class) = class_of(tenant, &ingress) {
        desired.at("spec").set("ingressClassName", class);
    }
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
    pair.pass_on_warnings(&ingress).await;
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
        let with_every_host = |spec: Value| check_routes(&["*".into()], &spec).is_ok();
        assert!(with_every_host(json!({"defaultBackend": {"service": {}}, "rules": [{}], "tls": [{}]})));
        assert!(!with_every_host(json!({"defaultBackend": {"resource": {}}})));
        assert!(!allowed(json!({"rules": [{"host": "red.test", "http": {"paths": [{"path": "/a; root /"}]}}]})));
    }
}
