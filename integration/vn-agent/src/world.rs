//! A super cluster that is only a real apiserver. No controller runs, so a test writes each tenant's status itself.

use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use serde_json::{Value, json};
use tempfile::TempDir;
use vc_harness::{Cluster, Run, eventually, lab};
use vc_tenancy::{Owner, Pin, Purpose, keys, names};

use crate::{Authority, Identity, Process, free_port};

pub const NODE: &str = "stand-in";

pub struct World {
    pub cluster: Cluster,
    pub authority: Authority,
    pub apiserver: Option<Process>,
    _etcd: Process,
    folder: TempDir,
}

/// A tenant with the pod `shop/web`, whose container is `app`.
pub struct Guest {
    pub name: String,
    pub identity: Identity,
    pub cluster_key: String,
    pub super_namespace: String,
    uid: String,
}

impl World {
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<World> = LazyLock::new(|| World::start(&lab::folder()));
        &SHARED
    }

    pub fn start(parent: &Path) -> Self {
        let folder = tempfile::tempdir_in(parent).expect("a writable folder");
        let path = |name: &str| folder.path().join(name).display().to_string();
        let write = |name: &str, text: &str| fs::write(path(name), text).expect("a writable folder");
        let start = |program: &str, flags: String| {
            let flags: Vec<_> = flags.split(" --").map(|flag| format!("--{flag}")).collect();
            Process::start(program, &flags, Path::new(&path(&format!("{program}.log"))))
        };
        let authority = Authority::generate();
        let serving = authority.issue("apiserver").save(folder.path(), "apiserver.pem").display().to_string();
        write("ca.pem", &authority.pem());
        write("tokens", "agent-token,agent,1,system:masters\n");

        let [etcd, peer] = [free_port(), free_port()].map(|port| format!("http://127.0.0.1:{port}"));
        let flags = format!("data-dir={} --listen-peer-urls={peer}", path("etcd"));
        let _etcd = start("etcd", format!("{flags} --listen-client-urls={etcd} --advertise-client-urls={etcd}"));
        let (port, tokens) = (free_port(), path("tokens"));
        let flags = format!(
            "etcd-servers={etcd} --bind-address=127.0.0.1 --secure-port={port} --advertise-address={} \
             --tls-cert-file={serving} --tls-private-key-file={serving} --token-auth-file={tokens} \
             --service-account-issuer=none --service-account-key-file={serving} --service-account-signing-key-file={serving} \
             --disable-admission-plugins=ServiceAccount --service-cluster-ip-range=10.0.0.0/24",
            lab::NODES[0].address
        );
        let apiserver = Some(start("kube-apiserver", flags));
        let kubeconfig = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "c",
            "clusters": [{"name": "c", "cluster": {"server": format!("https://127.0.0.1:{port}"), "certificate-authority": path("ca.pem")}}],
            "users": [{"name": "c", "user": {"token": "agent-token"}}],
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "c"}}],
        });
        write("kubeconfig", &kubeconfig.to_string());
        let cluster = Cluster::from_kubeconfig(path("kubeconfig"));
        let definition = fs::read_to_string(lab::integration().join("../deploy/chart/crds/virtualclusters.yaml"));
        eventually("the private apiserver", || cluster.try_kubectl(&["get", "--raw=/readyz"]));
        cluster.apply(definition.expect("the CRD"));
        eventually("the CRD", || cluster.try_get("virtualclusters"));
        Self { cluster, authority, apiserver, _etcd, folder }
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// Returns the new object's UID.
    pub fn create(&self, object: &Value) -> String {
        let create = ["create", "--filename=-", "--validate=false", "--output=jsonpath={.metadata.uid}"];
        self.cluster.command(&create).input(object.to_string()).succeeds()
    }

    pub fn guest(&self, name: &str) -> Guest {
        let uid = self.create(&json!({
            "apiVersion": "tenancy.x-k8s.io/v1alpha1", "kind": "VirtualCluster",
            "metadata": {"name": name}, "spec": {"clusterVersionName": "none"},
        }));
        let cluster_key = names::cluster_key("default", name, &uid);
        let super_namespace = names::super_namespace(&cluster_key, "shop");
        let guest = Guest {
            name: name.into(),
            identity: self.authority.issue(&cluster_key),
            cluster_key,
            super_namespace,
            uid,
        };
        self.pin(&guest, &[&guest.identity]);
        let items = [guest.namespace("shop"), guest.pod("shop", "web")];
        self.create(&json!({"apiVersion": "v1", "kind": "List", "items": items}));
        guest
    }

    pub fn pin(&self, guest: &Guest, identities: &[&Identity]) {
        let pins: Vec<_> = identities.iter().map(|identity| Pin::of_certificate(&identity.chain()[0])).collect();
        let status =
            json!({"phase": "Running", "clusterNamespace": guest.cluster_key, "kubeletClientCertificateHashes": pins});
        let patch = format!("--patch={}", json!({ "status": status }));
        self.cluster.kubectl(&["patch", "virtualcluster", &guest.name, "--subresource=status", "--type=merge", &patch]);
    }
}

impl Guest {
    /// The super namespace that the syncer would make.
    pub fn namespace(&self, namespace: &str) -> Value {
        let purpose =
            Purpose::Tenant { cluster_key: self.cluster_key.clone(), namespace: namespace.into(), uid: "n".into() };
        let owner =
            Owner { vc_uid: self.uid.clone(), vc_namespace: "default".into(), vc_name: self.name.clone(), purpose };
        let name = names::super_namespace(&self.cluster_key, namespace);
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "annotations": owner.annotations()}})
    }

    /// The super pod that the syncer would make, with a container `injected` that the tenant did not ask for.
    pub fn pod(&self, namespace: &str, name: &str) -> Value {
        let annotations = json!({
            keys::CLUSTER: self.cluster_key, keys::NAMESPACE: namespace, keys::UID: "tenant-uid", keys::CONTAINERS: "app",
        });
        json!({
            "apiVersion": "v1", "kind": "Pod",
            "metadata": {"name": name, "namespace": names::super_namespace(&self.cluster_key, namespace), "annotations": annotations},
            "spec": {"nodeName": NODE, "containers": [{"name": "app", "image": "x"}, {"name": "injected", "image": "x"}]},
        })
    }
}
