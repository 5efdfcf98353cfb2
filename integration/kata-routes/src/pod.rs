//! A dual-stack pod on a node with a network of its own. This plays the kubelet, the runtime and the network plugin.

use std::fs;
use std::net::IpAddr;
use std::ops::Deref;
use std::path::PathBuf;
use std::process::Stdio;
use std::thread::sleep;
use std::time::{Duration, Instant, UNIX_EPOCH};

use serde_json::{Value, json};
use stand_in_shim::{Description, GUEST_SOCKET, Sandbox};
use tokio_util::task::AbortOnDropHandle;
use vc_harness::{Background, DEADLINE, Run, eventually};
use vc_tenancy::gate::{self, Wait};

use crate::{Host, Node, Site, Tenant, Wiring, start};

pub struct Pod {
    pub name: String,
    /// The super namespace, once it is scheduled.
    pub namespace: String,
    pub wiring: Wiring,
    /// Its sandbox's, for the shim and the runtime.
    pub folder: PathBuf,
    node: String,
    /// The real guest daemon and the stand-in shim.
    guest: Option<(Background, AbortOnDropHandle<()>)>,
    host: Host,
}

impl Pod {
    /// Its network, of which neither the apiserver nor the runtime knows yet.
    pub fn wire(node: &Node, wiring: Wiring) -> Self {
        Self::wire_as(node, wiring, Site::get().number())
    }

    /// With the addresses that the pod of this number has given up.
    pub fn wire_as(node: &Node, wiring: Wiring, number: u16) -> Self {
        let (site, host) = (Site::get(), node.attach(wiring, number));
        let name = format!("pod-{}", site.number());
        let folder = node.folder.join("go").join(&name);
        fs::create_dir(&folder).expect("a folder");
        let guest = matches!(wiring, Wiring::Tcfilter | Wiring::Passthrough).then(|| {
            let sandbox = Sandbox { folder: folder.clone(), network_namespace: host.network.path(), agent_url: None };
            let daemon = start(&sandbox.guest_daemon(&site.folder.join("ca.crt")), &folder.join("log"));
            let shim = site.runtime.spawn(async { sandbox.serve().await.expect("the shim serves") });
            eventually("the guest daemon", || fs::metadata(folder.join(GUEST_SOCKET)));
            (daemon, AbortOnDropHandle::new(shim))
        });
        Self { name, namespace: String::new(), wiring, folder, node: node.name.clone(), guest, host }
    }

    /// A tenant's pod that has passed its gate.
    pub fn start(node: &Node, wiring: Wiring, tenant: &Tenant, labels: Value) -> Self {
        let mut pod = Self::wire(node, wiring);
        pod.schedule(tenant, labels);
        pod.pass_gate(pod.gate());
        pod
    }

    pub fn schedule(&mut self, tenant: &Tenant, labels: Value) {
        self.create(tenant, labels, json!([]));
        self.report_addresses();
    }

    /// Makes its object and its sandbox, with these container ports. Only a tenant's pod has a gate.
    pub fn create(&mut self, tenant: &Tenant, labels: Value, ports: Value) {
        let mut spec = json!({"nodeName": self.node, "containers": [{"name": "c", "image": "i", "ports": ports}]});
        if self.wiring.is_kata() {
            spec["runtimeClassName"] = json!("kata");
        }
        if !tenant.name.is_empty() {
            spec["initContainers"] = json!([{"name": gate::CONTAINER, "image": "i", "command": self.gate_command()}]);
        }
        self.namespace.clone_from(&tenant.namespace);
        let object = json!({"metadata": {"name": self.name, "labels": labels}, "spec": spec});
        let object = Site::get().request("POST", &format!("/api/v1/namespaces/{}/pods", self.namespace), object);
        let description = Description {
            uid: object["metadata"]["uid"].as_str().expect("a UID"),
            namespace: &self.namespace,
            name: &self.name,
            runtime_handler: if self.wiring.is_kata() { "kata" } else { "" },
            addresses: &self.addresses(),
            network_namespace: &self.sandbox_network().path(),
        };
        description.publish(&self.folder).expect("room for it");
    }

    pub fn report_addresses(&self) {
        let mut status = pod_addresses(self.addresses());
        // Real sandboxes that have one address in turn are made seconds apart.
        let made = humantime::format_rfc3339(UNIX_EPOCH + Duration::from_secs(Site::get().number().into()));
        let condition =
            json!({"type": "PodReadyToStartContainers", "status": "True", "lastTransitionTime": made.to_string()});
        status["conditions"] = json!([condition]);
        self.set_status(status);
    }

    /// Says that the gate has ended.
    pub fn report_running(&self) {
        let state = json!({"terminated": {"exitCode": 0, "reason": "Completed"}});
        let gate = json!({"name": gate::CONTAINER, "image": "i", "ready": true, "state": state});
        self.set_status(json!({"phase": "Running", "initContainerStatuses": [gate]}));
    }

    pub fn set_status(&self, status: Value) {
        Site::get().request("PATCH", &(self.path() + "/status"), json!({ "status": status }));
    }

    /// A label whose value is null is removed.
    pub fn relabel(&self, labels: Value) {
        Site::get().request("PATCH", &self.path(), json!({"metadata": {"labels": labels}}));
    }

    /// Starts the real gate.
    pub fn gate(&self) -> Background {
        self.network.command(&self.gate_command()).stdout(Stdio::null()).background()
    }

    /// Returns as soon as the gate has ended, as a kubelet would start the next container.
    #[track_caller]
    pub fn await_gate(&self, mut gate: Background) {
        let started = Instant::now();
        while gate.try_wait().expect("our child").is_none() {
            assert!(started.elapsed() < DEADLINE, "the gate of {} ({:?}) stays shut", self.name, self.wiring);
            sleep(Duration::from_millis(1));
        }
        assert!(gate.wait().expect("our child").success());
    }

    #[track_caller]
    pub fn pass_gate(&self, gate: Background) {
        self.await_gate(gate);
        self.report_running();
    }

    /// Frees its addresses, and leaves its object as it is.
    pub fn remove_sandbox(&mut self) {
        self.guest = None;
        fs::remove_dir_all(&self.folder).expect("its folder");
        self.sandbox_network().shell("ip link delete eth0");
    }

    pub fn delete(&self) {
        Site::get().request("DELETE", &self.path(), json!({"gracePeriodSeconds": 0}));
    }

    fn gate_command(&self) -> Vec<&'static str> {
        gate::command(Wait { routes: self.wiring.is_kata(), firewall: true }).expect("something to wait for")
    }

    fn path(&self) -> String {
        format!("/api/v1/namespaces/{}/pods/{}", self.namespace, self.name)
    }
}

impl Deref for Pod {
    type Target = Host;

    fn deref(&self) -> &Host {
        &self.host
    }
}

/// The part of a pod's status that gives its addresses.
pub fn pod_addresses(addresses: [IpAddr; 2]) -> Value {
    json!({"podIP": addresses[0], "podIPs": addresses.map(|ip| json!({ "ip": ip }))})
}
