//! A tenant gets nothing that belongs to the super cluster or to a neighbour.

use isolation_integration::{Site, list, object, pending_pod, pod};
use serde_json::{Value, json};
use vc_harness::{Cluster, Run, Tenant, eventually};

use crate::forbidden::claim_spec;
use crate::{HOSTILE, assert_refused};

fn is_authenticated(cluster: &Cluster, token: &str, audiences: &[&str]) -> bool {
    let review = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenReview", "spec": {"token": token, "audiences": audiences}});
    let arguments = ["create", "--validate=false", "--filename=-", "--output=jsonpath={.status.authenticated}"];
    cluster.command(&arguments).input(review.to_string()).succeeds() == "true"
}

#[test]
fn every_token_is_the_tenants_own() {
    let site = Site::new("beta", "tokens");
    let volumes = json!([
        {"name": "own", "projected": {"sources": [{"serviceAccountToken": {"path": "token", "audience": "vault"}}]}},
    ]);
    site.apply(pod("p", json!({"volumeMounts": [{"name": "own", "mountPath": "/own"}]}), json!({"volumes": volumes})));
    // The name of this volume made the Go original panic.
    site.apply(pending_pod("odd", json!({}), json!({"volumes": [{"name": "kube-api-access-x", "emptyDir": {}}]})));
    site.copy("pod/odd");
    site.await_condition("pod/p", "Ready");

    let spec = site.copy("pod/p")["spec"].take();
    assert_eq!(spec["automountServiceAccountToken"], false);
    assert!(!spec.to_string().contains("serviceAccountToken"), "{spec}");
    for (file, audiences) in
        [("/own/token", &["vault"][..]), ("/var/run/secrets/kubernetes.io/serviceaccount/token", &[])]
    {
        let token = site.below.exec("p", &format!("cat {file}")).unwrap();
        let clusters = [&*site.tenant, &Cluster::super_cluster(), &Tenant::shared(HOSTILE)];
        assert_eq!(
            clusters.map(|cluster| is_authenticated(cluster, &token, audiences)),
            [true, false, false],
            "{file}"
        );
    }
}

#[test]
fn a_token_secret_is_not_filled_in_by_the_super_cluster() {
    let site = Site::new("beta", "legacy");
    let metadata = json!({"annotations": {"kubernetes.io/service-account.name": "default"}});
    site.apply(object("Secret", "t", json!({"metadata": metadata, "type": "kubernetes.io/service-account-token"})));
    site.apply(pending_pod("user", json!({}), json!({"volumes": [{"name": "t", "secret": {"secretName": "t"}}]})));
    let token = eventually("the token", || match site.copy("secret/t")["data"]["token"].take() {
        Value::String(token) => Ok(token),
        _ => Err("it is empty"),
    });
    assert_eq!(token, site.field("secret/t", ".data.token"));
    assert_eq!(site.copy("secret/t")["type"], "Opaque");
}

#[test]
fn a_neighbours_pods_and_volumes_are_out_of_sight() {
    let (site, neighbour) = (Site::new("beta", "curious"), Site::new(HOSTILE, "private"));
    let claim =
        object("PersistentVolumeClaim", "data", json!({"spec": claim_spec(json!({"storageClassName": "immediate"}))}));
    let node = vc_harness::lab::NODES[0];
    for (site, name) in [(&site, "own"), (&neighbour, "neighbours-secret")] {
        site.apply(list([claim.clone(), pod(name, json!({}), node.selector())]));
    }
    site.await_condition("pod/own", "Ready");
    neighbour.await_condition("pod/neighbours-secret", "Ready");
    let [own, foreign] = [&site, &neighbour].map(|site| {
        eventually("a volume", || {
            Some(site.field("pvc/data", ".spec.volumeName")).filter(|it| !it.is_empty()).ok_or("none")
        })
    });
    let volumes = site.get("persistentvolumes").to_string();
    assert!(volumes.contains(&own) && !volumes.contains(&foreign), "{volumes}");
    assert!(!volumes.contains(&*vc_harness::lab::folder().to_string_lossy()), "its source shows: {volumes}");
    let thief = object("PersistentVolumeClaim", "thief", json!({"spec": claim_spec(json!({"volumeName": foreign}))}));
    assert_refused(site.try_apply(thief), "volumeName");

    let kubelet =
        |path: &str| site.try_kubectl(&["get", "--raw", &format!("/api/v1/nodes/{}/proxy/{path}", node.name)]);
    let pods = eventually("the node's pods", || kubelet("pods"));
    assert!(pods.contains(site.name()) && !pods.contains("neighbours-secret") && !pods.contains("vc-system"), "{pods}");
    assert!(kubelet("logs/").is_err());
    assert!(kubelet(&format!("containerLogs/{}/neighbours-secret/main", neighbour.super_name)).is_err());
}
