//! Admission webhooks and aggregated APIs, served by pods.

use std::sync::Once;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};
use syncer_integration::manifest::{best_effort, list, object, pod, pod_with_volumes, service};
use syncer_integration::{IDLE, Site, Temporary, like_kubernetes};
use vc_harness::{KUBECTL_IMAGE, Run, eventually, eventually_eq, lab};

like_kubernetes!(a_pod_serves_a_webhook_and_an_api);

const IMAGE: &str = "lab.local/extension:1";

/// Starts `lab-extension` behind a Service, and returns how an apiserver is to reach it.
fn serve(site: &Site) -> Value {
    static IMPORT: Once = Once::new();
    IMPORT.call_once(|| {
        let root = tempfile::tempdir().unwrap();
        lab::command(&["programs"]).arg(root.path()).arg(env!("CARGO_BIN_EXE_lab-extension")).succeeds();
        lab::command(&["image", IMAGE]).arg(root.path()).arg(r#"["lab-extension"]"#).succeeds();
    });
    let issued = rcgen::generate_simple_self_signed([format!("extension.{}.svc", site.name())]).unwrap();
    let files = json!({"tls.crt": issued.cert.pem(), "tls.key": issued.signing_key.serialize_pem()});
    let volumes = json!([{"name": "tls", "secret": {"secretName": "tls"}}]);
    site.apply(list([
        object("Secret", "tls", json!({"type": "kubernetes.io/tls", "stringData": files})),
        pod_with_volumes("web", volumes, json!({"image": IMAGE, "command": ["lab-extension"]}), json!({})),
        service("extension", json!({"ports": [{"port": 443, "targetPort": 8443}]})),
    ]));
    site.ready("web");
    json!({"caBundle": BASE64_STANDARD.encode(issued.cert.pem()), "service": {"namespace": site.name(), "name": "extension"}})
}

/// Has the server called at this path for the pods labelled `inject=SITE`.
fn register(site: &Site, mut server: Value, path: &str) -> Temporary {
    server["service"]["path"] = path.into();
    let webhook = json!({
        "name": "inject.example.com", "clientConfig": server, "sideEffects": "None", "admissionReviewVersions": ["v1"],
        "objectSelector": {"matchLabels": {"inject": site.name()}},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}],
    });
    let kind = "admissionregistration.k8s.io/v1/MutatingWebhookConfiguration";
    Temporary::new(site, object(kind, site.name(), json!({"webhooks": [webhook]})))
}

/// Has the server add its sidecar to those, and returns such a pod.
fn inject(site: &Site, server: Value) -> (Temporary, Value) {
    let configuration = register(site, server, "/inject");
    let manifest = best_effort(pod("meshed", IDLE, json!({"metadata": {"labels": {"inject": site.name()}}})));
    eventually_eq("the webhook to answer", Ok("guard main".to_owned()), || {
        let mut trial = site.command(&["create", "--dry-run=server", "--filename=-"]);
        trial.arg("--output=jsonpath={.spec.containers[*].name}").input(manifest.to_string()).attempt()
    });
    (configuration, manifest)
}

fn a_pod_serves_a_webhook_and_an_api(site: &Site) {
    let mut server = serve(site);
    let (_webhook, meshed) = inject(site, server.clone());
    site.apply(meshed);
    site.ready("meshed");
    assert_eq!(site.field("pod/meshed", ".status.containerStatuses[*].name"), "guard main");

    let group = format!("{}.example.com", site.name());
    json_patch::merge(
        &mut server,
        &json!({"group": group, "version": "v1", "groupPriorityMinimum": 1, "versionPriority": 1}),
    );
    let _api = Temporary::new(
        site,
        object("apiregistration.k8s.io/v1/APIService", &format!("v1.{group}"), json!({"spec": server})),
    );
    let greeting = eventually("the aggregated API", || site.try_get(&format!("greetings.{group}/hello")));
    assert_eq!(greeting["to"], site.kubectl(&["auth", "whoami", "--output=jsonpath={.status.userInfo.username}"]));
}

#[test]
fn a_sidecar_of_the_super_cluster_stays_hidden() {
    let (mesh, site) = (Site::in_super_cluster(), Site::in_tenant("alpha"));
    let (_webhook, meshed) = inject(&mesh, serve(&mesh));
    site.apply(meshed);
    let status = site.ready("meshed")["status"].take();
    let real = site.real().get("pod/meshed");
    assert_eq!(
        (&real["spec"]["containers"][0]["name"], &real["status"]["qosClass"]),
        (&json!("guard"), &json!("Burstable"))
    );
    assert_eq!(status["qosClass"], "BestEffort");

    // The tenant's container is no longer the first, and the update must find it all the same.
    site.kubectl(&["set", "image", "pod/meshed", &format!("main={KUBECTL_IMAGE}")]);
    site.await_field("pod/meshed", ".status.containerStatuses[*]['name', 'image']", &format!("main {KUBECTL_IMAGE}"));
    site.await_event("pod/meshed", &format!("Container image \"{KUBECTL_IMAGE}\""));
    let description = site.kubectl(&["describe", "pod/meshed"]);
    assert!(!description.contains("guard"), "{description}");
    assert_eq!(site.real().field("pod/meshed", ".spec.containers[0].image"), real["spec"]["containers"][0]["image"]);
}

/// The webhook is a stand-in for a super cluster whose Kubernetes does not have the field.
#[test]
fn a_pod_does_not_run_without_the_user_namespace_that_it_asks_for() {
    let (older, site) = (Site::in_super_cluster(), Site::in_tenant("alpha"));
    let _webhook = register(&older, serve(&older), "/drop-host-users");
    let confined =
        pod("confined", IDLE, json!({"metadata": {"labels": {"inject": older.name()}}, "spec": {"hostUsers": false}}));
    eventually_eq("the field to be dropped", Ok(String::new()), || {
        let mut trial =
            older.command(&["create", "--dry-run=server", "--filename=-", "--output=jsonpath={.spec.hostUsers}"]);
        trial.input(confined.to_string()).attempt()
    });
    site.apply(confined);
    site.await_event("pod/confined", "does not support spec.hostUsers");
    assert!(!site.real().exists("pod/confined"));
}
