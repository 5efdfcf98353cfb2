//! A control plane as plain processes on node-1, with kubeadm's certificates and default flags.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use tempfile::TempDir;
use vc_harness::{Background, Cluster, DEADLINE, Run, free_port, lab};

/// The lab's.
const SERVICE_RANGE: &str = "10.96.0.0/16";
const ADDRESS: &str = lab::NODES[0].address;

pub struct BareControlPlane {
    processes: Vec<Background>,
    folder: TempDir,
    port: u16,
    /// `GOGC` for the programs that are started from now on, in place of the lab's.
    pub go_gc: Option<String>,
}

impl BareControlPlane {
    /// Makes its certificates, and starts nothing.
    pub fn prepare() -> Self {
        let folder = TempDir::new_in(lab::folder()).expect("a temporary folder");
        let plane = Self { processes: Vec::new(), folder, port: free_port(), go_gc: None };
        let common = format!("--cert-dir=. --kubernetes-version=1.34.3 --apiserver-advertise-address={ADDRESS}");
        let kubeconfig = format!("{common} --kubeconfig-dir=. --apiserver-bind-port={}", plane.port);
        let here = format!("dir={}", plane.folder.path().display());
        for phase in [format!("certs all {common}"), format!("kubeconfig super-admin {kubeconfig}")] {
            let words = phase.split(' ').map(|word| word.replace("dir=.", &here));
            Command::new("kubeadm").args(["init", "phase"]).args(words).succeeds();
        }
        let admin = Cluster::from_kubeconfig(plane.file("super-admin.conf"));
        for (field, file) in [("client-certificate-data", "admin.crt"), ("client-key-data", "admin.key")] {
            let template = format!("--output=go-template={{{{index (index .users 0).user {field:?} | base64decode}}}}");
            fs::write(plane.file(file), admin.kubectl(&["config", "view", "--raw", &template]))
                .expect("a writable folder");
        }
        plane
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn cluster(&self) -> Cluster {
        Cluster::from_kubeconfig(self.file("super-admin.conf"))
    }

    /// Returns once pods can be created. `flags` are for the apiserver.
    pub fn start(&mut self, flags: &str) {
        self.start_api_server(flags);
        self.launch(
            "kube-controller-manager --kubeconfig=super-admin.conf --secure-port=0 --root-ca-file=ca.crt \
             --service-account-private-key-file=sa.key --use-service-account-credentials --flex-volume-plugin-dir=plugins",
        );
        self.await_path("/api/v1/namespaces/default/serviceaccounts/default");
    }

    /// And its etcd, whose data is in `default.etcd`. Returns once it is ready.
    pub fn start_api_server(&mut self, flags: &str) {
        let (etcd, peers) = (format!("http://127.0.0.1:{}", free_port()), free_port());
        self.launch(&format!(
            "etcd --listen-client-urls={etcd} --advertise-client-urls={etcd} --listen-peer-urls=http://127.0.0.1:{peers}"
        ));
        self.launch(&format!(
            "kube-apiserver --etcd-servers={etcd} --secure-port={} --advertise-address={ADDRESS} \
             --service-cluster-ip-range={SERVICE_RANGE} --authorization-mode=RBAC --client-ca-file=ca.crt \
             --tls-cert-file=apiserver.crt --tls-private-key-file=apiserver.key --service-account-issuer=bare \
             --service-account-key-file=sa.pub --service-account-signing-key-file=sa.key \
             --kubelet-client-certificate=apiserver-kubelet-client.crt --kubelet-client-key=apiserver-kubelet-client.key \
             --requestheader-client-ca-file=front-proxy-ca.crt --requestheader-username-headers=X-Remote-User \
             --proxy-client-cert-file=front-proxy-client.crt --proxy-client-key-file=front-proxy-client.key {flags}",
            self.port
        ));
        self.await_path("/readyz");
    }

    /// Starts one more program, in the folder of the certificates.
    pub fn launch(&mut self, line: &str) {
        let words: Vec<_> = line.split_whitespace().collect();
        let log = File::create(self.file(&format!("{}.log", words[0]))).expect("a writable folder");
        let mut command = Command::new(words[0]);
        command.envs(self.go_gc.iter().map(|percent| ("GOGC", percent)));
        self.processes
            .push(command.args(&words[1..]).current_dir(&self.folder).stdout(Stdio::null()).stderr(log).background());
    }

    pub fn stop_last(&mut self) {
        self.processes.pop();
    }

    pub fn pids(&self) -> impl Iterator<Item = u32> {
        self.processes.iter().map(|process| process.id())
    }

    /// Asks often and cheaply, because the benchmark times this.
    fn await_path(&self, path: &str) {
        let (start, url) = (Instant::now(), format!("https://{ADDRESS}:{}{path}", self.port));
        let tls = "-sSf --cacert ca.crt --cert admin.crt --key admin.key";
        while let Err(error) = Command::new("curl").args(tls.split(' ')).arg(&url).current_dir(&self.folder).attempt() {
            assert!(start.elapsed() < DEADLINE, "{error}");
            sleep(Duration::from_millis(200));
        }
    }
}
