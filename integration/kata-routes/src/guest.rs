//! A guest: a network namespace behind a sandbox on the site's bridge, with a pod, a stand-in shim and the real guest
//! daemon.

use std::fs;
use std::ops::Deref;
use std::time::Duration;

use serde_json::{Value, json};
use stand_in_shim::{POD_UID, Sandbox};
use tokio_util::task::AbortOnDropHandle;
use vc_harness::{Background, eventually, eventually_eq};

use crate::{Host, Node, Site, Tenant, backend, endpoints, start, wiring};

pub struct Guest {
    pub pod: String,
    pub sandbox: Sandbox,
    pub daemon: Option<Background>,
    host: Host,
    _shim: AbortOnDropHandle<()>,
}

impl Guest {
    /// A sandbox with no pod and no daemon.
    pub fn sandbox(node: &Node) -> Self {
        let (site, host) = (Site::get(), wiring::behind_tcfilter(Host::create()));
        let pod = format!("pod-{}", site.number());
        let folder = node.folder.join("go").join(&pod);
        fs::create_dir(&folder).expect("a folder");
        let sandbox = Sandbox { folder, network_namespace: host.network.path(), agent_url: None };
        let serve = sandbox.clone().serve();
        let shim = AbortOnDropHandle::new(site.runtime.spawn(async { serve.await.expect("the shim serves") }));
        Self { pod, sandbox, daemon: None, host, _shim: shim }
    }

    /// Makes the pod, after which the node's daemon finds the sandbox.
    pub fn schedule(&self, node: &Node, tenant: &Tenant, class: &str) {
        // The UID is known only afterwards, which is also when a real runtime hears of the pod.
        fs::write(self.sandbox.folder.join(POD_UID), tenant.pod(&self.pod, node, class)).expect("room for it");
    }

    /// A pod of the RuntimeClass `kata`, or of `stock`, which has no daemon.
    pub fn boot(node: &Node, tenant: &Tenant, class: &str) -> Self {
        let mut guest = Self::sandbox(node);
        if class == "kata" {
            guest.start_daemon("ca.crt");
        }
        guest.schedule(node, tenant, class);
        guest
    }

    /// Kills the one that runs. `ca` is a file of the site.
    pub fn start_daemon(&mut self, ca: &str) {
        self.daemon = None;
        let words = self.sandbox.guest_daemon(&Site::get().folder.join(ca));
        self.daemon = Some(start(&words, &self.sandbox.folder.join("log")));
    }

    pub fn status(&self, node: &Node) -> Value {
        node.status().into_iter().find(|guest| guest["pod"] == self.pod).unwrap_or_default()
    }

    /// Waits until the guest has every earlier change. Watches keep their order, so a newer Service proves it.
    pub fn settle(&self, node: &Node, tenant: &Tenant) {
        let marker = tenant.service(&format!("marker-{}", Site::get().number()), json!({}), endpoints([1]));
        eventually("the guest to catch up", || {
            let connection = self.connect_within(Duration::from_millis(100), marker.port(80));
            connection.map(|it| assert_eq!(it.backend, backend(1))).map_err(|_| self.status(node))
        });
        eventually_eq("the acknowledgement", "synced", || self.status(node)["state"].take());
    }
}

impl Deref for Guest {
    type Target = Host;

    fn deref(&self) -> &Host {
        &self.host
    }
}

impl Drop for Guest {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}:\n{}", self.pod, fs::read_to_string(self.sandbox.folder.join("log")).unwrap_or_default());
        }
    }
}
