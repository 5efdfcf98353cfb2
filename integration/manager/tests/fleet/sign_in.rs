//! OIDC, published issuers and Argo CD's Secret.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use manager_integration::{Trial, assert_contains, secret_file, throughout, token_part};
use serde_json::{Value, json};
use sharing_integration::{Grant, host};
use vc_harness::{Cluster, Run, SYSTEM_NAMESPACE, eventually, eventually_eq, eventually_within};

use crate::installation::{ISSUERS, installation};
use crate::provider::{ADDRESS, CLIENT, Provider};

/// A kubelet takes over a minute to update a Secret's file, and the apiserver may take one to read it.
const RELOAD: Duration = Duration::from_mins(5);

fn await_user(trial: &Trial, token: &str, user: &str) {
    eventually_within(RELOAD, &format!("the token to be {user:?}'s"), || {
        let found = trial.whoami_by_token(token);
        (found == user).then_some(()).ok_or(found)
    });
}

/// Has the apiserver call a port, as it would a kubelet.
fn is_closed(tenant: &Cluster, port: u16) -> bool {
    let status = json!({"addresses": [{"type": "InternalIP", "address": ADDRESS}], "daemonEndpoints": {"kubeletEndpoint": {"Port": port}}});
    tenant.apply(
        json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": format!("port-{port}")}, "status": status}),
    );
    let error = tenant.command(&["get", &format!("--raw=/api/v1/nodes/port-{port}/proxy/keys")]).fails();
    error.contains("i/o timeout")
}

#[test]
#[ignore = "slow: waits for an apiserver to read its settings again"]
fn users_sign_in_with_the_charts_provider_and_the_tenants_which_come_and_go_without_a_restart() {
    let (lab, own, trial) = (installation(), Provider::start(), Trial::new("sso"));
    trial.create_with(json!({"dns": {"enabled": false}})).succeeds();
    let (tenant, ann, bob) =
        (trial.tenant(), lab.provider.token("ann@example.com", "staff"), own.token("bob@example.com", "staff"));
    let apiserver = || trial.root().field("pod/apiserver-0", ".status.containerStatuses[0].containerID");
    let first = apiserver();
    assert!(is_closed(&tenant, lab.provider.port), "the operator has allowed no range yet");
    let policy = json!({"network": {"issuerRanges": ["10.99.0.0/24"]}});
    let _grant = Grant::new(trial.home.name(), &[], json!({"tenants": [trial.reference()], "policy": policy})).ready();
    await_user(&trial, &ann, "ann@example.com");
    assert!(is_closed(&tenant, own.port) && !is_closed(&tenant, lab.provider.port));
    assert_eq!(trial.whoami_by_token(&lab.provider.token("eve@example.com", "system:masters")), "");

    // A stand-in for kubelogin, which would open a browser.
    let (file, plugin) = (trial.folder.path().join("oidc"), trial.folder.path().join("kubectl-oidc_login"));
    let credential =
        json!({"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": {"token": ann}});
    let expected = format!("get-token --oidc-issuer-url={} --oidc-client-id={CLIENT}", lab.provider.url());
    fs::write(&plugin, format!("#!/bin/sh\n[ \"$1 $2 $3\" = '{expected}' ] && echo '{credential}'")).unwrap();
    fs::set_permissions(&plugin, fs::Permissions::from_mode(0o755)).unwrap();
    trial.vc("kubeconfig", &["--oidc", "-o"]).arg(&file).succeeds();
    assert!(!fs::read_to_string(&file).unwrap().contains("client-key"));
    tenant.kubectl(&["create", "clusterrolebinding", "staff", "--clusterrole=view", "--group=staff"]);
    let path = format!("{}:{}", trial.folder.path().display(), std::env::var("PATH").unwrap());
    let as_ann = || Cluster::from_kubeconfig(&file).command(&["get", "services"]).env("PATH", &path).attempt();
    eventually("Ann's group to count", as_ann);

    let come_and_go = || {
        trial.patch_spec(json!({"oidc": [own.entry()]}));
        await_user(&trial, &bob, "bob@example.com");
        assert_contains(&trial.vc("kubeconfig", &["--oidc"]).fails(), &own.url());
        assert_contains(&trial.vc("kubeconfig", &[&format!("--oidc={}", own.url())]).succeeds(), &own.url());
        trial.patch_spec(json!({"oidc": [lab.provider.entry()]}));
        trial.await_status("Running", "InvalidSpec", "spec.oidc[0] has the issuerURL");
        await_user(&trial, &own.token("bob@example.com", "later"), "");
    };
    let slowly = || (std::thread::sleep(Duration::from_secs(2)), as_ann()).1;
    let failures: Vec<_> = throughout(come_and_go, slowly).into_iter().filter_map(Result::err).collect();
    assert!(failures.is_empty(), "{failures:#?}");
    assert_eq!(apiserver(), first);
}

#[test]
#[ignore = "slow: starts a control plane"]
fn anyone_gets_a_tenants_keys_also_while_it_sleeps_and_argo_cd_its_credentials() {
    let (lab, trial) = (installation(), Trial::new("published"));
    trial.create_with(json!({"argoCD": true, "dns": {"enabled": false}})).succeeds();
    let (tenant, issuer) = (trial.tenant(), format!("{ISSUERS}/{}", trial.reference()));
    let token = tenant.kubectl(&["create", "token", "default", "--audience=vault"]);
    assert_eq!(token_part(&token, 1)["iss"], issuer);
    let json = |text: String| serde_json::from_str::<Value>(&text).unwrap();
    let own = ["/.well-known/openid-configuration", "/openid/v1/jwks"]
        .map(|path| json(tenant.kubectl(&["get", "--raw", path])));

    let secret = format!("vc-{}", trial.home.field(&trial.object(), ".status.clusterNamespace"));
    let tls = json(secret_file(&lab.argo_cd, &secret, "config"))["tlsClientConfig"].take();
    let as_argo_cd = json!({
        "clusters": [{"name": "a", "cluster": {"server": secret_file(&lab.argo_cd, &secret, "server"), "certificate-authority-data": tls["caData"]}}],
        "users": [{"name": "a", "user": {"client-certificate-data": tls["certData"], "client-key-data": tls["keyData"]}}],
        "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}], "current-context": "a",
    });
    fs::write(trial.folder.path().join("argo"), as_argo_cd.to_string()).unwrap();
    Cluster::from_kubeconfig(trial.folder.path().join("argo")).kubectl(&["create", "namespace", "delivered"]);
    assert!(tenant.exists("namespace/delivered"));
    for wanted in [false, true] {
        trial.patch_spec(json!({"argoCD": wanted}));
        eventually_eq("the Secret to follow", wanted, || lab.argo_cd.exists(&format!("secret/{secret}")));
    }

    trial.vc("sleep", &[]).succeeds();
    // In place of the operator's Ingress.
    let service = format!("http://{}", host().within(SYSTEM_NAMESPACE).field("service/vc-issuers", ".spec.clusterIP"));
    let fetch =
        |url: &str| host().program("curl").args(["-sSf", &url.replace("https://issuers.example", &service)]).attempt();
    let discovery = json(fetch(&format!("{issuer}/.well-known/openid-configuration")).unwrap());
    let keys = json(fetch(discovery["jwks_uri"].as_str().unwrap()).unwrap());
    assert_eq!(keys["keys"][0]["kid"], token_part(&token, 0)["kid"]);
    assert_eq!([discovery, keys], own);
    assert_eq!(trial.root().kubectl(&["get", "pods", "-oname"]), "");

    trial.vc("delete", &[]).succeeds();
    assert_contains(&fetch(&format!("{issuer}/openid/v1/jwks")).unwrap_err(), "404");
    eventually_eq("the Secret to go", false, || lab.argo_cd.exists(&format!("secret/{secret}")));
}
