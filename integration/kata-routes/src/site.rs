//! The network that guests hang on: a bridge, a dual-stack apiserver with no controllers, and backends.

use std::fs;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU16, Ordering};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, UdpSocket};
use tokio::runtime::{Builder, Runtime};
use vc_harness::{Background, Run, eventually, lab};

use crate::Api;
use crate::namespace::{NetworkNamespace, move_thread, start};

/// Backends answer on these ports: all of them over TCP and IPv4, and the first few over UDP and IPv6 too.
const PORTS: [u16; 2] = [8080, 8081];
const FULL_BACKENDS: u16 = 5;

pub fn backend(number: u16) -> SocketAddr {
    (Ipv4Addr::from_bits(0x0ac8_0000 + u32::from(number)), PORTS[0]).into()
}

pub fn backend6(number: u16) -> SocketAddr {
    (Ipv6Addr::new(0xfd00, 0x200, 0, 0, 0, 0, 0, number), PORTS[0]).into()
}

pub struct Site {
    pub network: NetworkNamespace,
    /// Holds `kubeconfig`, `ca.crt`, `tls.crt`, `tls.key` and the logs.
    pub folder: PathBuf,
    /// Its threads are in the site's namespace.
    pub runtime: Runtime,
    pub api: Api,
    numbers: AtomicU16,
    _daemons: [Background; 2],
}

impl Site {
    pub fn get() -> &'static Self {
        static SITE: LazyLock<Site> = LazyLock::new(Site::start);
        &SITE
    }

    fn start() -> Self {
        // Probes between all pairs of pods are open at once.
        let files = getrlimit(Resource::Nofile);
        setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }).expect("the hard limit");
        // In memory, so that etcd's disk is no part of a measurement.
        let folder = tempfile::Builder::new().prefix("kata-").tempdir_in("/dev/shm").expect("a folder").keep();
        let network = NetworkNamespace::new(&format!("sleep 1; rm -rf {}", folder.display()));
        network.shell(&format!(
            "echo 0 >/proc/sys/net/ipv4/ip_forward; ip link set lo up
             ip link add vpc address 02:00:00:00:00:01 type bridge mcast_snooping 0; ip link set vpc up
             ip address add 10.201.0.1/16 dev vpc; ip address add fd00:201::1/64 dev vpc
             ip route add local 10.200.0.0/16 dev lo
             for n in $(seq {FULL_BACKENDS}); do ip address add fd00:200::$n dev lo; done"
        ));
        make_credentials(&folder);
        let at = folder.display();
        let etcd = format!("etcd --data-dir {at}/etcd");
        let apiserver = format!(
            "kube-apiserver --etcd-servers http://127.0.0.1:2379 --advertise-address 10.201.0.1 --cert-dir {at}
             --service-cluster-ip-range 10.96.0.0/16,fd00:96::/112 --token-auth-file {at}/tokens
             --service-account-issuer rig --service-account-key-file {at}/ca.key
             --service-account-signing-key-file {at}/ca.key --disable-admission-plugins ServiceAccount,RuntimeClass"
        );
        let log = folder.join("control-plane.log");
        let daemons = [etcd, apiserver].map(|line| start(&network.words(line.split_whitespace()), &log));
        let (kubeconfig, crd) = (folder.join("kubeconfig"), lab::integration().join("../deploy/chart/crds"));
        let kubectl = |arguments: &[&str]| {
            let mut command = network.command(&["kubectl"]);
            command.env("KUBECONFIG", &kubeconfig).env("KUBECACHEDIR", folder.join("cache")).args(arguments).attempt()
        };
        eventually("the rig's apiserver", || kubectl(&["get", "--raw=/readyz"]));
        eventually("the CRDs", || kubectl(&["apply", "--server-side", "-f", &crd.to_string_lossy()]));
        eventually("the CRDs to be served", || {
            kubectl(&["get", "--raw=/apis/tenancy.x-k8s.io/v1alpha1/virtualclusters"])
        });

        let path = network.path();
        let runtime = Builder::new_multi_thread().enable_all().on_thread_start(move || move_thread(&path)).build();
        let runtime = runtime.expect("a runtime");
        let api = Api::connect(&kubeconfig, &runtime);
        runtime.block_on(runtime.spawn(serve_backends())).expect("the backends start");
        Self { network, folder, runtime, api, numbers: AtomicU16::new(2), _daemons: daemons }
    }

    /// A number that nobody else gets.
    pub fn number(&self) -> u16 {
        self.numbers.fetch_add(1, Ordering::Relaxed)
    }

    #[track_caller]
    pub fn request(&self, method: &str, path: &str, body: Value) -> Value {
        self.api.request(method, path, body)
    }

    #[track_caller]
    pub fn requests(&self, method: &str, all: impl IntoIterator<Item = (String, Value)>) -> Vec<Value> {
        self.api.requests(method, all)
    }
}

/// RSA, as the chart's are.
fn make_credentials(folder: &Path) {
    let script = "new='openssl req -x509 -config /dev/null -newkey rsa:2048 -noenc -days 2'
        $new -subj /CN=ca -addext basicConstraints=CA:TRUE -keyout ca.key -out ca.crt
        $new -subj /CN=node -addext extendedKeyUsage=clientAuth -CA ca.crt -CAkey ca.key -keyout tls.key -out tls.crt
        $new -subj /CN=other -addext basicConstraints=CA:TRUE -keyout other-ca.key -out other-ca.crt
        echo rig,rig,rig,system:masters >tokens";
    Command::new("sh").args(["-ec", script]).current_dir(folder).succeeds();
    let kubeconfig = json!({
        "apiVersion": "v1", "kind": "Config", "current-context": "rig",
        "clusters": [{"name": "rig", "cluster": {"server": "https://10.201.0.1:6443", "certificate-authority": "apiserver.crt"}}],
        "users": [{"name": "rig", "user": {"token": "rig"}}],
        "contexts": [{"name": "rig", "context": {"cluster": "rig", "user": "rig"}}],
    });
    fs::write(folder.join("kubeconfig"), kubeconfig.to_string()).expect("room for it");
}

/// Each says at which address it was reached. Over TCP it then echoes.
async fn serve_backends() {
    for port in PORTS {
        let listener = TcpListener::bind((Ipv6Addr::UNSPECIFIED, port)).await.expect("a free port");
        tokio::spawn(async move {
            while let Ok((mut stream, _)) = listener.accept().await {
                tokio::spawn(async move {
                    let reached = SocketAddr::new(stream.local_addr()?.ip().to_canonical(), port);
                    stream.write_all(format!("{reached}\n").as_bytes()).await?;
                    let (mut reader, mut writer) = stream.split();
                    tokio::io::copy(&mut reader, &mut writer).await
                });
            }
        });
        for address in (1..=FULL_BACKENDS).flat_map(|number| [backend(number), backend6(number)]) {
            let address = SocketAddr::new(address.ip(), port);
            let socket = UdpSocket::bind(address).await.expect("a free port");
            tokio::spawn(async move {
                while let Ok((_, client)) = socket.recv_from(&mut [0; 1]).await {
                    let _ = socket.send_to(address.to_string().as_bytes(), client).await;
                }
            });
        }
    }
}
