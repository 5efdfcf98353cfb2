//! Certificate requests: vn-agent's to the manager, and a user's to the tenant.

use std::fs;
use std::process::Command;

use manager_integration::{assert_contains, secret_file, x509};
use serde_json::{Value, json};
use vc_harness::{Cluster, Run, SYSTEM_NAMESPACE, Tenant, eventually, lab};

const VN_AGENT_SIGNER: &str = "tenancy.x-k8s.io/vn-agent-serving";

/// Asks for ten minutes as `jane` at node-1's address, and returns the request's name.
fn request(cluster: &Cluster, signer: &str, usage: &str) -> String {
    let pem = Command::new("openssl")
        .args("req -new -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout - -subj /CN=jane".split(' '))
        .args(["-addext", &format!("subjectAltName=IP:{}", lab::NODES[0].address)])
        .succeeds();
    let pem = &pem[pem.find("-----BEGIN CERTIFICATE REQUEST").expect("a request")..];
    let manifest = json!({
        "apiVersion": "certificates.k8s.io/v1",
        "kind": "CertificateSigningRequest",
        "metadata": {"generateName": "test-"},
        "spec": {
            "request": Command::new("base64").arg("-w0").input(pem).succeeds(),
            "signerName": signer,
            "usages": ["digital signature", usage],
            "expirationSeconds": 600,
        },
    });
    cluster.command(&["create", "--filename=-", "--output=name"]).input(manifest.to_string()).succeeds()
}

fn certificate(cluster: &Cluster, request: &str) -> String {
    eventually("the certificate", || {
        cluster.try_kubectl(&["get", request, "--output=go-template={{.status.certificate | base64decode}}"])
    })
}

#[test]
fn vn_agent_gets_a_certificate_for_its_own_node_alone() {
    let host = Cluster::super_cluster();
    let mut config: Value = serde_json::from_str(&host.kubectl(&["config", "view", "--raw", "-ojson"])).unwrap();
    let user = &mut config["users"][0]["user"];
    user["as"] = "system:serviceaccount:vc-system:vn-agent".into();
    user["as-user-extra"] = json!({"authentication.kubernetes.io/node-name": [lab::NODES[1].name]});
    let kubeconfig = tempfile::NamedTempFile::new().unwrap();
    fs::write(&kubeconfig, config.to_string()).unwrap();

    let name = request(&Cluster::from_kubeconfig(kubeconfig.path()), VN_AGENT_SIGNER, "server auth");
    let certificate = certificate(&host, &name);
    let names = x509(&certificate, &["-ext", "subjectAltName"]).unwrap();
    assert_eq!(names.lines().last().unwrap().trim(), "IP Address:10.99.0.2, DNS:node-2");
    assert!(x509(&certificate, &["-checkend", "660"]).is_err());

    let trusted = secret_file(&host.within(&Tenant::shared("alpha").root_namespace()), "vn-agent-ca", "ca.crt");
    assert_eq!(trusted, secret_file(&host.within(SYSTEM_NAMESPACE), "vn-agent-signer", "tls.crt"));
}

#[test]
fn no_one_else_gets_one() {
    let host = Cluster::super_cluster();
    let status = &host.await_condition(&request(&host, VN_AGENT_SIGNER, "server auth"), "Denied")["status"];
    assert_eq!(status["conditions"][0]["reason"], "NotVnAgent");
    assert_eq!(status["certificate"], Value::Null);
}

#[test]
fn a_tenant_signs_its_users_requests() {
    let tenant = Tenant::shared("alpha");
    let name = request(&tenant, "kubernetes.io/kube-apiserver-client", "client auth");
    tenant.kubectl(&["certificate", "approve", &name]);
    assert_contains(&x509(&certificate(&tenant, &name), &["-issuer"]).unwrap(), "kubernetes");
}
