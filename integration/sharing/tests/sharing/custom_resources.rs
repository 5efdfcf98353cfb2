//! Custom resources go down to a controller that knows nothing of tenants.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use sharing_integration::{Crd, Grant, await_refusal, definition, host, put, version};
use syncer_integration::manifest::{list, object, pod_with_volumes};
use syncer_integration::{Site, Temporary, assert_contains};
use vc_harness::{Run, SYSTEM_NAMESPACE, Tenant, eventually, eventually_eq};

use crate::operator::Operator;

fn secret(name: &str, part: &str) -> Value {
    object("Secret", name, json!({"stringData": {"part": part}}))
}

#[track_caller]
fn await_token(site: &Site, secret: &str, token: &str) {
    site.await_field(&format!("secret/{secret}"), ".data.token", &BASE64_STANDARD.encode(token));
}

fn syncer_can_list(resource: &str) -> bool {
    let syncer = format!("--as=system:serviceaccount:{SYSTEM_NAMESPACE}:vc-syncer");
    host().try_kubectl(&["auth", "can-i", "list", resource, "--all-namespaces", &syncer]).is_ok()
}

#[test]
fn an_operator_issues_a_secret_that_a_pod_mounts_and_deletion_waits_for_it() {
    let (operator, site) = (Operator::start("life"), Site::in_tenant("alpha"));
    assert!(!syncer_can_list(&operator.crd.name));
    let (grant, login) = (operator.grant(&["alpha"]).ready(), operator.named("login"));
    assert!(syncer_can_list(&operator.crd.name));
    assert!(!Tenant::shared("beta").exists(&format!("crd/{}", operator.crd.name)));

    // The second has a name that the syncer keeps for itself in the super cluster.
    let parts = json!([{"secretRef": {"name": "first"}}, {"secretRef": {"name": "vc-tokens-second"}}]);
    put(&site, list([secret("first", "-a"), secret("vc-tokens-second", "-b"), secret("unused", "-c")]));
    put(
        &site,
        pod_with_volumes("reader", json!([{"name": "login", "secret": {"secretName": "login"}}]), json!({}), json!({})),
    );
    put(&site, operator.credential("login", json!({"parts": parts})));
    site.kubectl(&["wait", &login, "--for=condition=Ready", "--timeout=180s"]);
    assert_eq!(site.field(&login, ".status.issuedIn"), site.name());
    assert!(!site.await_event(&login, &format!("issued {}/login", site.name())).contains(site.real_name()));
    await_token(&site, "login", "one-a-b");
    site.await_output("reader", "cat /login/token", "one-a-b");
    assert!(!site.real().exists("secret/unused"));
    let why = host().kubectl(&["vc", "why", "alpha", &format!("{}/login", operator.crd.name), "-N", site.name()]);
    assert_contains(&why, &format!("is {}/login in the super cluster", site.real_name()));

    // The two sides count their generations apart. What the super cluster adds stays, and what it changes does not.
    site.real().kubectl(&["patch", &login, "--type=merge", "--patch", r#"{"spec": {"added": 1, "prefix": "drift"}}"#]);
    eventually_eq("the tenant's spec to be back", "one", || site.real().field(&login, ".spec.prefix"));
    site.patch(&login, json!({"spec": {"prefix": "two", "parts": null}}));
    await_token(&site, "login", "two");
    site.await_field(&login, ".status.observedGeneration", "2");
    assert_eq!(site.real().get(&login)["spec"], json!({"added": 1, "prefix": "two", "secretName": "login"}));
    eventually_eq("the Secret that is no longer named to go", false, || site.real().exists("secret/first"));
    site.await_output("reader", "cat /login/token", "two");
    site.patch("secret/login", json!({"stringData": {"token": "forged"}}));
    await_token(&site, "login", "two");

    put(&site, object("ConfigMap", "hold", json!({})));
    eventually("the hold", || site.real().try_get("configmap/hold"));
    site.kubectl(&["delete", &login, "--wait=false"]);
    eventually_eq("the copy's deletion to begin", false, || {
        site.real().field(&login, ".metadata.deletionTimestamp").is_empty()
    });
    assert!(site.try_kubectl(&["wait", &login, "--for=delete", "--timeout=5s"]).is_err());
    site.kubectl(&["delete", "configmap/hold"]);
    site.await_gone(&login);
    assert!(!site.real().exists(&login));
    site.await_gone("secret/login");
    drop(grant);
    eventually_eq("the syncer's role to shrink", false, || syncer_can_list(&operator.crd.name));
}

#[test]
fn the_super_clusters_verdict_shows_at_apply_and_no_reference_reaches_what_is_not_the_tenants() {
    let (operator, site) = (Operator::start("limits"), Site::in_tenant("alpha"));
    let rule = json!({"apiGroups": [operator.group], "apiVersions": ["v1"], "resources": ["credentials"], "operations": ["CREATE", "UPDATE"]});
    let validation = json!({"expression": "object.spec.prefix != 'root'", "message": "no root credentials"});
    let policy = json!({"spec": {"matchConstraints": {"resourceRules": [rule]}, "validations": [validation]}});
    let binding = json!({"spec": {"policyName": operator.group, "validationActions": ["Deny"]}});
    let _policy = Temporary::new(
        &host(),
        list([
            object("admissionregistration.k8s.io/v1/ValidatingAdmissionPolicy", &operator.group, policy),
            object("admissionregistration.k8s.io/v1/ValidatingAdmissionPolicyBinding", &operator.group, binding),
        ]),
    );
    let _grant = operator.grant(&["alpha"]).ready();
    await_refusal(&site, operator.credential("a", json!({"prefix": "root"})), "no root credentials");
    await_refusal(&site, operator.credential("a", json!({"secretName": "kube-system/a"})), "not the name of a Secret");
    let elsewhere = json!({"parts": [{"secretRef": {"name": "a", "namespace": "kube-system"}}]});
    await_refusal(&site, operator.credential("a", elsewhere), "another namespace");

    let operators = json!({"stringData": {"part": "private"}});
    site.real().apply(list([
        object("Secret", "operators", operators),
        operator.credential("taken", json!({"secretName": "x"})),
    ]));
    put(&site, secret("own", "mine"));
    for (name, spec, words) in [
        ("up", json!({"secretName": "operators"}), "is taken in the shared cluster"),
        ("down", json!({"parts": [{"secretRef": {"name": "operators"}}]}), "is taken in the shared cluster"),
        ("own", json!({}), "would be overwritten"),
        ("taken", json!({"prefix": "two"}), "collides"),
    ] {
        put(&site, operator.credential(name, spec));
        site.await_event(&operator.named(name), words);
    }
    assert!(!site.exists("secret/operators"));
    assert_eq!(site.get("secret/own")["data"], json!({"part": BASE64_STANDARD.encode("mine")}));
    assert_eq!(site.real().field(&operator.named("taken"), ".spec.prefix"), "one");
    site.kubectl(&["delete", "secret/own"]);
    await_token(&site, "own", "one");
    await_refusal(&site, operator.credential("own", json!({"prefix": "root"})), "no root credentials");

    let quota = json!({"policy": {"quota": {format!("count/{}", operator.crd.name): 1}}});
    let _quota = Grant::new(&format!("quota.{}", operator.group), &["alpha"], quota).ready();
    await_refusal(&site, operator.credential("more", json!({})), "exceeded quota");
}

#[test]
#[ignore = "slow: Helm, and conversions after a revocation"]
fn helm_and_every_version_work_and_a_revocation_deletes_nothing() {
    let (operator, site) = (Operator::start("versions"), Site::in_tenant("beta"));
    let (grant, login) = (operator.grant(&["beta"]).ready(), operator.named("login"));
    let spec =
        json!({"target": "login", "prefix": "one", "parts": [{"secretRef": {"name": "first"}}], "leaveSecret": true});
    let chart = tempfile::tempdir().unwrap();
    std::fs::create_dir(chart.path().join("templates")).unwrap();
    for (file, content) in [
        ("Chart.yaml", json!({"apiVersion": "v2", "name": "login", "version": "1.0.0"})),
        ("templates/secret.yaml", secret("first", "-a")),
        (
            "templates/credential.yaml",
            object(&format!("{}/v2/Credential", operator.group), "login", json!({"spec": spec})),
        ),
    ] {
        std::fs::write(chart.path().join(file), serde_json::to_string_pretty(&content).unwrap()).unwrap();
    }
    let helm = |arguments: &[&str]| {
        site.program("helm").args(arguments).args(["--namespace", site.name(), "--wait", "--timeout=180s"]).attempt()
    };
    let install = ["upgrade", "--install", "login", chart.path().to_str().unwrap()];
    eventually("the converter to start", || helm(&install));
    await_token(&site, "login", "one-a");
    assert_eq!(site.field(&login, ".spec.secretName"), "login");

    // What the controller leaves is the tenant's to delete, which frees its name.
    helm(&["uninstall", "login"]).unwrap();
    site.await_gone(&login);
    assert!(!site.real().exists(&login) && site.exists("secret/login"));
    site.kubectl(&["delete", "secret/login"]);
    eventually_eq("the Secret to go below too", false, || site.real().exists("secret/login"));
    helm(&install).unwrap();
    await_token(&site, "login", "one-a");

    drop(grant);
    operator.crd.await_release(&site);
    site.patch(&login, json!({"spec": {"prefix": "two"}}));
    assert_eq!(site.field(&login.replace(".v1.", ".v2."), ".spec.target"), "login");
    std::thread::sleep(std::time::Duration::from_secs(5));
    assert_eq!(site.real().field(&login, ".spec.prefix"), "one");
    assert!(site.exists("secret/login") && site.real().exists("secret/first"));
    assert_eq!(site.field(&login, ".metadata.finalizers"), "");
    let _again = operator.grant(&["beta"]).ready();
    await_token(&site, "login", "two-a");
}

#[test]
fn prune_deletes_the_copy_of_what_went_unseen_and_no_other() {
    let site = Site::in_tenant("beta");
    let name = format!("tools.{}.example.com", site.name());
    let crd = Crd::new("Tool", &name, json!({}));
    let grant = Grant::new(site.name(), &["beta"], json!({"down": [{"crd": name}]})).ready();
    for tool in ["kept", "lost"] {
        put(&site, object(&format!("{}.example.com/v1/Tool", site.name()), tool, json!({})));
        eventually("the copy", || site.real().try_get(&format!("{name}/{tool}")));
    }
    drop(grant);
    crd.await_release(&site);
    site.kubectl(&["delete", &format!("{name}/lost"), "--timeout=180s"]);

    // Other tests' CRDs go while it looks.
    let prune =
        |flags: &[&str]| eventually("prune", || host().try_kubectl(&[&["vc", "prune", "beta"], flags].concat()));
    let copies = || site.real().kubectl(&["get", &name, "--output=jsonpath={.items[*].metadata.name}"]);
    assert_contains(&prune(&[]), &format!("tool {}/lost is orphaned", site.real_name()));
    assert_eq!(copies(), "kept lost");
    prune(&["--yes"]);
    assert_eq!(copies(), "kept");
}

#[test]
fn a_crd_follows_its_source_and_a_tenants_own_is_left_alone() {
    let (site, other) = (Site::in_tenant("alpha"), Site::in_tenant("beta"));
    let name = format!("gadgets.{}.example.com", site.name());
    let gadget = |version: &str| {
        object(&format!("{}.example.com/{version}/Gadget", site.name()), "one", json!({"spec": {"size": 1}}))
    };
    put(&other, definition("Gadget", &name, json!({"names": {"shortNames": ["mine"]}})));
    put(&other, gadget("v1"));
    let grant = Grant::new(site.name(), &["alpha", "beta"], json!({"down": [{"crd": name}]}));
    grant.await_problem("down[0]", "has no CRD");
    let _crd = Crd::new("Gadget", &name, json!({}));
    assert_eq!(grant.await_problem("down[0]", "of its own")["tenants"], json!(["default/beta"]));
    put(&site, gadget("v1"));
    eventually("the copy", || site.real().try_get(&format!("{name}/one")));

    // As an operator's upgrade does it: a new stored version, every object written again, and the old one dropped.
    put(&host(), definition("Gadget", &name, json!({"versions": [version("v1", false), version("v2", true)]})));
    site.await_field(&format!("crd/{name}"), ".spec.versions[*].name", "v1 v2");
    site.real().kubectl(&["annotate", &format!("{name}/one"), "migrated=true"]);
    host().kubectl(&[
        "patch",
        "crd",
        &name,
        "--subresource=status",
        "--type=merge",
        "--patch",
        r#"{"status": {"storedVersions": ["v2"]}}"#,
    ]);
    put(&host(), definition("Gadget", &name, json!({"versions": [version("v2", true)]})));
    site.await_field(&format!("crd/{name}"), ".spec.versions[*].name", "v2");
    let in_v2 = format!("gadgets.v2.{}.example.com/one", site.name());
    site.patch(&in_v2, json!({"spec": {"size": 2}}));
    eventually_eq("the change to go down", Ok(json!(2)), || {
        site.real().try_get(&in_v2).map(|it| it["spec"]["size"].clone())
    });

    assert_eq!(other.field(&format!("crd/{name}"), ".spec.names.shortNames[0]"), "mine");
    assert!(other.real().try_get(&in_v2).is_err());
}
