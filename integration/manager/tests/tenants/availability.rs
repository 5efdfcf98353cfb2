//! The ClusterVersion `default-ha`.

use manager_integration::{Trial, Witness};
use vc_harness::{DEADLINE, Run, eventually, eventually_within};

#[test]
#[ignore = "slow: starts seven pods, and replaces each"]
fn three_members_and_two_apiservers_survive_the_loss_of_any_one_pod_or_volume() {
    let trial = Trial::running("available", &["--cluster-version=default-ha"]);
    let (tenant, root, witness) = (trial.tenant(), trial.root(), Witness::new(trial.tenant()));
    assert_eq!(root.field("poddisruptionbudgets", ".items[*].spec.maxUnavailable"), "1 1 1");
    let pods = root.field("pods", ".items[*].metadata.name");
    assert_eq!(pods, "apiserver-0 apiserver-1 controller-manager-0 controller-manager-1 etcd-0 etcd-1 etcd-2");

    for pod in pods.split(' ') {
        // A quota keeps the successor out, so it is the others that answer.
        root.kubectl(&["create", "quota", "no-more", "--hard=pods=0"]);
        root.kubectl(&["delete", "pod", pod, "--grace-period=1"]);
        let namespace = tenant.within(&format!("without-{pod}"));
        let manifest = format!("{{apiVersion: v1, kind: Namespace, metadata: {{name: without-{pod}}}}}");
        eventually("a write", || tenant.try_apply(format!("---\n{manifest}")));
        eventually("a controller's work", || namespace.try_get("serviceaccount/default"));
        witness.testify();
        assert!(!root.exists(&format!("pod/{pod}")));
        root.kubectl(&["delete", "quota", "no-more"]);
        // Any change ends the StatefulSet controller's back-off.
        root.kubectl(&["annotate", "statefulsets", "--all", "--overwrite", &format!("lost={pod}")]);
        root.await_condition(&format!("pod/{pod}"), "Ready");
    }

    // The second loss leaves a majority only if the first new member has really joined.
    for member in ["etcd-0", "etcd-2"] {
        let (pod, claim) = (format!("pod/{member}"), format!("pvc/data-{member}"));
        root.kubectl(&["delete", &claim, &pod, "--grace-period=1", "--timeout=180s"]);
        eventually_within(3 * DEADLINE, "a new member", || {
            let log = root.try_kubectl(&[
                "exec",
                &pod,
                "--",
                "etcdctl",
                "--endpoints=https://127.0.0.1:2379",
                "--cacert=/pki/ca.crt",
                "--cert=/pki/tls.crt",
                "--key=/pki/tls.key",
                "get",
                "/registry/configmaps/default/witness",
                "--keys-only",
            ])?;
            log.contains("witness").then_some(()).ok_or(log)
        });
        witness.testify();
    }
    trial.create(&["available"]).succeeds();

    let file = trial.folder.path().join("snapshot");
    trial.vc("snapshot", &["-o"]).arg(&file).succeeds();
    tenant.kubectl(&["delete", "configmap", "witness"]);
    trial.vc("restore", &["-f"]).arg(&file).succeeds();
    witness.testify();
}
