//! A tenant's CA and its key for tokens are replaced while it is in use.

use std::fs;
use std::time::Duration;

use manager_integration::{Trial, Witness, assert_contains, secret_file, throughout, token_part};
use serde_json::json;
use vc_harness::{Cluster, KUBECTL_IMAGE, Run, eventually, eventually_eq, eventually_within};

const ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

#[test]
#[ignore = "slow: replaces an apiserver three times, and waits for kubelets"]
fn old_credentials_work_through_the_overlap_and_then_not_and_pods_never_notice() {
    let trial = Trial::running("rotated", &[]);
    let (old, witness, snapshot) = (trial.tenant(), Witness::new(trial.tenant()), trial.folder.path().join("snapshot"));
    // Like most programs, it reads its CA once and its token again and again.
    old.pod(
        "client",
        &format!("cp {ACCOUNT}/ca.crt /tmp; sleep 10000"),
        json!({"containers": [{"name": "client", "image": KUBECTL_IMAGE}]}),
    );
    let ask = format!(
        "kubectl -s https://kubernetes.default --certificate-authority=/tmp/ca.crt --token=$(cat {ACCOUNT}/token) auth whoami"
    );
    let token = old.kubectl(&["create", "token", "default"]);
    let dns = |tenant: &Cluster| {
        tenant.within("kube-system").field("pods", ".items[*].status.containerStatuses[*].containerID")
    };
    let first_dns = dns(&old);
    trial.vc("snapshot", &["-o"]).arg(&snapshot).succeeds();
    assert_contains(&trial.vc("rotate", &["--overlap=1s"]).fails(), "10m or more");

    let rotate = || drop(trial.vc("rotate", &["--overlap=1h", "--timeout=10m"]).succeeds());
    let failures: Vec<_> = throughout(rotate, || old.try_kubectl(&["get", "configmap/witness"]))
        .into_iter()
        .filter_map(Result::err)
        .collect();
    assert!(failures.is_empty(), "{failures:#?}");
    assert_eq!(trial.whoami_by_token(&token), "system:serviceaccount:default:default");
    witness.testify();
    let key_of = |token: &str| token_part(token, 0)["kid"].clone();
    eventually("the pod's new token", || {
        old.exec("client", &format!("cat {ACCOUNT}/token"))
            .and_then(|new| (key_of(&new) != key_of(&token)).then_some(()).ok_or("not yet".into()))
    });

    // A stand-in for the passing of the hour. The manager still gives pods five minutes of a running syncer.
    let earlier = json!({"status": {"rotation": {"since": "2020-01-01T00:00:00Z"}}}).to_string();
    trial.home.kubectl(&["patch", &trial.object(), "--subresource=status", "--type=merge", "-p", &earlier]);
    eventually_within(Duration::from_mins(8), "the old kubeconfig to be refused", || {
        match old.try_kubectl(&["get", "--raw=/api"]) {
            Err(refusal) if refusal.contains("Unauthorized") || refusal.contains("provide credentials") => Ok(()),
            other => Err(format!("{other:?}")),
        }
    });
    trial.create(&["rotated"]).succeeds();
    let new = trial.tenant();
    assert_eq!(trial.whoami_by_token(&token), "");
    assert_contains(&new.exec("client", &ask).unwrap(), "system:serviceaccount:default:default");
    new.kubectl(&["create", "service", "clusterip", "since", "--tcp=80"]);
    eventually("DNS to know a new Service", || new.exec("witness", "nslookup -type=a since.default.svc.cluster.local"));
    assert_eq!(dns(&new), first_dns);
    let published = trial.folder.path().join("published");
    fs::write(&published, secret_file(&trial.home, "rotated-kubeconfig", "value")).unwrap();
    Cluster::from_kubeconfig(published).kubectl(&["get", "configmap/witness"]);

    assert_contains(&trial.vc("restore", &["-f"]).arg(&snapshot).succeeds(), "keeps its present CA");
    assert_eq!(trial.whoami_by_token(&token), "");
    witness.testify();
}

#[test]
#[ignore = "slow: starts a control plane twice"]
fn doctor_tells_when_keys_were_replaced_by_hand_and_dns_has_lost_its_apiserver() {
    let trial = Trial::running("rekeyed", &[]);
    let (root, authority) = (trial.root(), || trial.home.field(&trial.object(), ".status.issuer.publicKeys"));
    let before = authority();
    trial.vc("pause", &[]).succeeds();
    root.kubectl(&["delete", "secrets", "--all"]);
    trial.vc("resume", &[]).succeeds();
    eventually_eq("new keys", false, || authority() == before);
    assert_contains(&trial.vc("doctor", &[]).attempt().unwrap_err(), "FAIL  cluster DNS");
    trial.vc("exec", &["--", "kubectl", "-n", "kube-system", "rollout", "restart", "deployment/coredns"]).succeeds();
    eventually("the cure to work", || trial.vc("doctor", &[]).attempt());
}
