//! Certificates are replaced under a tenant that is in use.

use std::process::Command;

use manager_integration::{Trial, Witness, secret_file, x509};
use vc_harness::{Run, eventually, eventually_eq};

const LEAVES: [&str; 7] = [
    "kubelet-client",
    "apiserver-serving",
    "etcd-server",
    "etcd-client",
    "front-proxy-client",
    "controller-manager-kubeconfig",
    "admin-kubeconfig",
];

#[test]
fn certificates_are_renewed_with_no_failed_exec_and_the_keys_that_sign_are_kept() {
    let trial = Trial::running("renewed", &[]);
    let (root, witness) = (trial.root(), Witness::new(trial.tenant()));
    let signing_keys = || ["root-ca", "serviceaccount-rsa"].map(|secret| secret_file(&root, secret, "tls.key"));
    let contents = || LEAVES.map(|secret| root.field(&format!("secret/{secret}"), ".data"));
    let pins = || trial.home.get(&trial.object())["status"]["kubeletClientCertificateHashes"].clone();
    let etcd = || root.field("pod/etcd-0", ".status.containerStatuses[0].containerID");
    let before = (signing_keys(), contents(), pins(), etcd());
    let token = trial.tenant().kubectl(&["create", "token", "default"]);

    witness.execs_throughout(|| {
        // A stand-in for the passing of eight months: the date that the manager noted for renewal is now.
        root.command(&["annotate", "--overwrite", "secrets"])
            .args(LEAVES)
            .arg("tenancy.x-k8s.io/renew-after=1")
            .succeeds();
        trial.poke();
        eventually("one new pin", || match pins() {
            pins if pins[0] != before.2[0] && pins[1].is_null() => Ok(()),
            pins => Err(pins),
        });
        trial.home.await_condition(&trial.object(), "UpToDate");
    });
    assert!(contents().iter().zip(&before.1).all(|(new, old)| new != old));
    assert!(signing_keys() == before.0);
    assert_eq!(trial.whoami_by_token(&token), "system:serviceaccount:default:default");

    let address = format!("{}:2379", root.field("service/etcd", ".spec.clusterIP"));
    let served = || {
        let handshake = Command::new("openssl").args(["s_client", "-connect", &address]).input("").output().unwrap();
        x509(str::from_utf8(&handshake.stdout).unwrap(), &["-serial"])
    };
    eventually_eq("etcd's new certificate", x509(&secret_file(&root, "etcd-server", "tls.crt"), &["-serial"]), served);
    assert_eq!(etcd(), before.3);

    root.kubectl(&["delete", "secret", "serviceaccount-rsa"]);
    trial.poke();
    trial.await_status("Running", "KeyMissing", "serviceaccount-rsa");
    assert!(!root.exists("secret/serviceaccount-rsa"));
}
