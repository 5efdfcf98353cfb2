//! Objects that the super cluster refuses.

use serde_json::json;
use syncer_integration::manifest::{claim, list, object, pod};
use syncer_integration::{IDLE, Site, Temporary, assert_contains};
use vc_harness::{Run, eventually_eq};

#[test]
fn a_refusal_is_explained_in_the_tenants_names_and_holds_nothing_up() {
    let site = Site::in_tenant("alpha");
    let real = site.real();
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods", "persistentvolumeclaims"]});
    let kind = |kind: &str, spec| {
        object(&format!("admissionregistration.k8s.io/v1/{kind}"), site.name(), json!({"spec": spec}))
    };
    let policy = kind(
        "ValidatingAdmissionPolicy",
        json!({
            "matchConstraints": {"resourceRules": [rule], "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": site.real_name()}}},
            "validations": [{"expression": "object.metadata.name != 'unwelcome'", "messageExpression": "'no room in ' + request.namespace + '.'"}],
        }),
    );
    let binding =
        kind("ValidatingAdmissionPolicyBinding", json!({"policyName": site.name(), "validationActions": ["Deny"]}));
    let refusal = Temporary::new(&real, list([policy, binding]));
    eventually_eq("the policy to take effect", true, || {
        let mut trial = real.command(&["create", "--dry-run=server", "--filename=-"]);
        trial.input(claim("unwelcome", json!({})).to_string()).attempt().is_err_and(|error| error.contains("no room"))
    });

    site.apply(list([
        pod("unwelcome", IDLE, json!({})),
        claim("unwelcome", json!({})),
        pod("welcome", IDLE, json!({})),
    ]));
    for object in ["pod/unwelcome", "pvc/unwelcome"] {
        let events = site.await_event(object, &format!("no room in {}.", site.name()));
        assert_contains(&events, "Warning  SyncFailed");
        assert!(!events.contains(site.real_name()), "{events}");
    }
    site.ready("welcome");
    let repeats = site.kubectl(&[
        "get",
        "events",
        "--field-selector=reason=SyncFailed,involvedObject.name=unwelcome",
        "--output=name",
    ]);
    assert_eq!(repeats.lines().count(), 2, "{repeats}");

    drop(refusal);
    site.ready("unwelcome");
}
