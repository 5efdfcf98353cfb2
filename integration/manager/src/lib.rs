//! What the end-to-end tests of the manager and kubectl-vc share.

mod bare;
mod syncer;
mod token;
mod witness;

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;
pub use vc_harness::assert_contains;
use vc_harness::{Cluster, Namespace, Run, SYSTEM_NAMESPACE, eventually, lab};

pub use crate::bare::BareControlPlane;
pub use crate::syncer::SyncerOutage;
pub use crate::token::token_part;
pub use crate::witness::{Witness, throughout};

/// A VirtualCluster of one test, in a namespace of its own, which takes it along when the test has passed.
pub struct Trial {
    pub name: String,
    pub home: Namespace,
    pub folder: TempDir,
}

impl Trial {
    pub fn new(name: &str) -> Self {
        let home = Cluster::super_cluster().fresh_namespace("trial");
        Self { name: name.into(), home, folder: TempDir::new().expect("a temporary folder") }
    }

    /// A trial whose tenant has been made by `kubectl vc create` with these arguments.
    #[track_caller]
    pub fn running(name: &str, arguments: &[&str]) -> Self {
        let trial = Self::new(name);
        trial.create(&[name]).args(arguments).succeeds();
        trial
    }

    /// `kubectl vc VERB NAME` with these arguments.
    pub fn vc(&self, verb: &str, arguments: &[&str]) -> Command {
        let mut command = self.home.command(&["vc", verb, &self.name]);
        command.args(arguments);
        command
    }

    /// `kubectl vc import`, with this kubelet client certificate.
    pub fn import(&self, kubeconfig: &Path, certificate: &Path, key: &Path) -> Command {
        let mut command = self.vc("import", &["--tenant-kubeconfig"]);
        command
            .arg(kubeconfig)
            .arg("--kubelet-client-certificate")
            .arg(certificate)
            .arg("--kubelet-client-key")
            .arg(key);
        command
    }

    pub fn import_plane(&self, plane: &BareControlPlane) -> Command {
        let [certificate, key] =
            ["crt", "key"].map(|extension| plane.file(&format!("apiserver-kubelet-client.{extension}")));
        self.import(plane.cluster().kubeconfig(), &certificate, &key)
    }

    /// The super cluster, aimed at the copies from one of the tenant's namespaces.
    pub fn copies(&self, namespace: &str) -> Cluster {
        self.home.within(&format!("{}-{namespace}", self.home.field(&self.object(), ".status.clusterNamespace")))
    }

    /// Brings on the pass that the manager would make within a minute.
    pub fn poke(&self) {
        let note = format!("tenancy.x-k8s.io/request={:?}", std::time::SystemTime::now());
        self.home.kubectl(&["annotate", "--overwrite", &self.object(), &note]);
    }

    /// Whom the tenant's apiserver takes this token for.
    pub fn whoami_by_token(&self, token: &str) -> String {
        let review = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenReview", "spec": {"token": token}});
        let mut command =
            self.tenant().command(&["create", "--filename=-", "--output=jsonpath={.status.user.username}"]);
        command.input(review.to_string()).succeeds()
    }

    pub fn object(&self) -> String {
        format!("virtualcluster/{}", self.name)
    }

    pub fn manifest(&self, spec: Value) -> Value {
        let metadata = json!({"name": self.name});
        json!({"apiVersion": "tenancy.x-k8s.io/v1alpha1", "kind": "VirtualCluster", "metadata": metadata, "spec": spec})
    }

    /// `kubectl vc create -f`, with the chart's default ClusterVersion unless `spec` names another.
    pub fn create_with(&self, mut spec: Value) -> Command {
        if spec["clusterVersionName"].is_null() {
            spec["clusterVersionName"] = "default".into();
        }
        let mut command = self.create(&["-f", "-"]);
        command.input(self.manifest(spec).to_string());
        command
    }

    #[track_caller]
    pub fn patch_spec(&self, changes: Value) {
        self.home.kubectl(&["patch", &self.object(), "--type=merge", "-p", &json!({"spec": changes}).to_string()]);
    }

    /// `NAMESPACE/NAME`
    pub fn reference(&self) -> String {
        format!("{}/{}", self.home.name(), self.name)
    }

    pub fn kubeconfig(&self) -> PathBuf {
        self.folder.path().join("kubeconfig")
    }

    /// `kubectl vc create` with these arguments, writing to [`Self::kubeconfig`].
    pub fn create(&self, arguments: &[&str]) -> Command {
        let mut command = self.home.command(&["vc", "create"]);
        command.args(arguments).arg("-o").arg(self.kubeconfig());
        command
    }

    pub fn tenant(&self) -> Cluster {
        Cluster::from_kubeconfig(self.kubeconfig())
    }

    /// The super cluster, aimed at the root namespace.
    pub fn root(&self) -> Cluster {
        self.home.within(&self.home.field(&self.object(), ".status.clusterNamespace"))
    }

    /// A stand-in for a cloud: it reports an address for this Service, which kube-proxy then serves within the lab.
    #[track_caller]
    pub fn give_load_balancer_address(&self, service: &str, address: &str) {
        let status = json!({"status": {"loadBalancer": {"ingress": [{"ip": address}]}}}).to_string();
        self.root().kubectl(&["patch", "service", service, "--subresource=status", "--type=merge", "-p", &status]);
    }

    /// Waits until the status has this phase and reason, and a message with `words`.
    #[track_caller]
    pub fn await_status(&self, phase: &str, reason: &str, words: &str) {
        eventually(&format!("{phase}, {reason}, {words:?}"), || {
            let status = &self.home.try_get(&self.object())?["status"];
            let says_it = status["message"].as_str().is_some_and(|message| message.contains(words));
            (status["phase"] == phase && status["reason"] == reason && says_it).then_some(()).ok_or(status.to_string())
        });
    }

    /// Creates or replaces a ClusterVersion that is named like this trial's namespace: the chart's, after `edit`.
    pub fn cluster_version(&self, edit: impl FnOnce(&mut Value)) -> String {
        self.named_cluster_version("", edit)
    }

    /// The same, with a name that ends in `suffix`. Returns the name.
    pub fn named_cluster_version(&self, suffix: &str, edit: impl FnOnce(&mut Value)) -> String {
        let name = format!("{}{suffix}", self.home.name());
        let mut version = self.home.get("clusterversion/default");
        let owner = self.home.field(&format!("namespace/{}", self.home.name()), ".metadata.uid");
        let owner = json!({"apiVersion": "v1", "kind": "Namespace", "name": self.home.name(), "uid": owner});
        version["metadata"] = json!({"name": name, "ownerReferences": [owner]});
        edit(&mut version["spec"]);
        self.home.apply(version);
        name
    }
}

/// A component's container in a ClusterVersion's spec.
pub fn container<'a>(spec: &'a mut Value, component: &str) -> &'a mut Value {
    &mut spec[component]["statefulset"]["spec"]["template"]["spec"]["containers"][0]
}

pub fn secret_file(namespace: &Cluster, secret: &str, file: &str) -> String {
    let template = format!("--output=go-template={{{{index .data {file:?} | base64decode}}}}");
    namespace.kubectl(&["get", "secret", secret, &template])
}

/// `openssl x509` with these arguments, on a certificate in PEM.
pub fn x509(certificate: &str, arguments: &[&str]) -> Result<String, String> {
    Command::new("openssl").args(["x509", "-noout"]).args(arguments).input(certificate).attempt()
}

/// The path of a program that `integration/manager/tool` knows.
#[track_caller]
pub fn tool(name: &str) -> String {
    Command::new(lab::integration().join("manager/tool")).arg(name).succeeds()
}

/// What all pods of a daemon export on this port.
pub fn metrics_of(daemon: &str, port: u16) -> Result<String, String> {
    let system = Cluster::super_cluster().within(SYSTEM_NAMESPACE);
    let pods =
        system.try_kubectl(&["get", "pods", &format!("--selector=app.kubernetes.io/name={daemon}"), "-oname"])?;
    let path = |pod: &str| {
        format!("/api/v1/namespaces/{SYSTEM_NAMESPACE}/pods/{}:{port}/proxy/metrics", pod.trim_start_matches("pod/"))
    };
    pods.lines().map(|pod| system.try_kubectl(&["get", "--raw", &path(pod)]).map(|text| text + "\n")).collect()
}

/// The sum of the series that start like this.
pub fn sum_of(metrics: &str, series: &str) -> Option<f64> {
    let values = metrics
        .lines()
        .filter(|line| line.starts_with(series))
        .filter_map(|line| line.rsplit(' ').next()?.parse().ok());
    values.reduce(|sum: f64, value| sum + value)
}

/// A StatefulSet whose pod `NAME-0` has the claim `data-NAME-0` at `/data`.
pub fn stateful(name: &str, class: &str) -> Value {
    let labels = json!({"app": name});
    let container = json!({
        "name": "main", "image": vc_harness::BUSYBOX, "command": ["sleep", "10000"], "resources": vc_harness::some_cpu(),
        "volumeMounts": [{"name": "data", "mountPath": "/data"}],
    });
    let claim = json!({"storageClassName": class, "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}});
    json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"name": name}, "spec": {
        "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels}, "spec": {"containers": [container], "terminationGracePeriodSeconds": 1}},
        "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": claim}],
    }})
}
