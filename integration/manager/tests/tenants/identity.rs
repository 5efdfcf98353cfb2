//! Each tenant's own issuer of tokens, and its audit log.

use std::fs;

use manager_integration::{Trial, assert_contains, container, token_part};
use serde_json::{Value, json};
use vc_harness::{Cluster, KUBECTL_IMAGE, Run, SYSTEM_NAMESPACE, Tenant, eventually, lab};

const SHARED: &str = "https://kubernetes.default.svc.cluster.local";

fn issuer(tenant: &Cluster) -> String {
    token_part(&tenant.kubectl(&["create", "token", "default"]), 1)["iss"].as_str().unwrap().into()
}

#[test]
fn a_pod_finds_its_tenants_own_issuer_by_the_name_in_its_token() {
    let (alpha, beta) = (Tenant::shared("alpha"), Tenant::shared("beta"));
    let url = issuer(&alpha);
    assert!(url != issuer(&beta) && url != SHARED);
    assert_eq!(alpha.virtual_cluster()["status"]["issuer"]["url"], url);

    let namespace = alpha.fresh_namespace("issuer");
    namespace.pod("p", "sleep 600", json!({"containers": [{"name": "p", "image": KUBECTL_IMAGE}]}));
    let fetch = format!(
        "cd /var/run/secrets/kubernetes.io/serviceaccount; kubectl --server={url} --certificate-authority=ca.crt \
         --token=$(cat token) get --raw /.well-known/openid-configuration"
    );
    let document: Value = serde_json::from_str(&eventually("the document", || namespace.exec("p", &fetch))).unwrap();
    assert_eq!(document["issuer"], url);
}

#[test]
#[ignore = "slow: starts an apiserver three times"]
fn tokens_of_the_shared_issuer_outlast_the_upgrade_that_gives_a_tenant_its_own() {
    let trial = Trial::new("older");
    let older = trial.cluster_version(|spec| {
        let flags = container(spec, "apiServer")["args"].as_array_mut().unwrap();
        flags.retain(|flag| {
            !["--service-account-issuer", "--authentication-config"]
                .iter()
                .any(|it| flag.as_str().unwrap().starts_with(it))
        });
        let volumes = spec["apiServer"]["statefulset"]["spec"]["template"]["spec"]["volumes"].as_array_mut().unwrap();
        *volumes.iter_mut().find(|it| it["name"] == "authentication").unwrap() =
            json!({"name": "authentication", "emptyDir": {}});
    });
    trial.create_with(json!({"clusterVersionName": older, "dns": {"enabled": false}})).succeeds();
    assert_eq!(issuer(&trial.tenant()), SHARED);
    let token = trial.tenant().kubectl(&["create", "token", "default"]);

    trial.patch_spec(json!({"oidc": [{"issuerURL": "https://id.example", "clientID": "kubectl"}]}));
    trial.await_status("Running", "UpgradeNeeded", "kubectl vc upgrade");
    trial.vc("upgrade", &["--cluster-version=default"]).succeeds();
    assert_ne!(issuer(&trial.tenant()), SHARED);
    assert_eq!(trial.whoami_by_token(&token), "system:serviceaccount:default:default");
}

#[test]
fn the_audit_log_gives_an_exec_of_vn_agents_its_persons_name_and_holds_no_secret() {
    let (tenant, host, folder) = (Tenant::shared("alpha"), Cluster::super_cluster(), tempfile::tempdir().unwrap());
    let namespace = tenant.fresh_namespace("audited");
    namespace.pod("p", "sleep 600", json!({}));
    namespace.kubectl(&["create", "secret", "generic", "password", "--from-literal=is=hunter2"]);
    for user in ["ann", "bob"] {
        let file = folder.path().join(user);
        host.command(&["vc", "kubeconfig", "alpha", "--cluster-role=edit", "--user", user, "-o"]).arg(&file).succeeds();
        eventually("an exec", || {
            Cluster::from_kubeconfig(&file).within(namespace.name()).exec("p", &format!("echo {user}"))
        });
    }

    let page = fs::read_to_string(lab::integration().join("../docs/identity.md")).unwrap();
    let recipe =
        page.split_once("### Who ran a command").unwrap().1.split("```").nth(1).unwrap().strip_prefix("sh").unwrap();
    let recipe = recipe.replace("shop", "alpha").replace("vc-system", SYSTEM_NAMESPACE);
    eventually("both names", || {
        let sessions = host.program("bash").args(["-ec", &recipe]).attempt()?;
        let own = sessions
            .lines()
            .map(|line| serde_json::from_str::<Value>(line).unwrap())
            .filter(|it| it["namespace"] == namespace.name());
        let found: Vec<_> = own.map(|it| (it["user"].clone(), it["command"].clone())).collect();
        let wanted =
            ["ann", "bob"].map(|user| (json!(user), json!(json!(["sh", "-c", format!("echo {user}")]).to_string())));
        (found == wanted).then_some(()).ok_or(format!("{found:?}"))
    });
    let log = host.within(&tenant.root_namespace()).kubectl(&["logs", "apiserver-0", "--container=apiserver"]);
    assert_contains(&log, &format!(r#""resource":"secrets","namespace":"{}","name":"password""#, namespace.name()));
    assert!(!log.contains("hunter2") && !log.contains("aHVudGVyMg"));
}
