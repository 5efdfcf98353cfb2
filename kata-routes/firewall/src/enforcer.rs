//! Keeps each pod's table in the kernel, from a thread of its own.

mod all_clear;
mod guard;
mod inputs;
mod links;
mod node;
mod reports;
mod table;
mod wiring;

use std::io;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use kata_routes_kernel::NetworkNamespace;
use kata_routes_table::Key;

use self::inputs::Inputs;
pub use self::inputs::{Mode, Network, Sandbox, Settings};
use self::node::Node;
pub use self::reports::{Finding, Installed, Refused, Report};
use crate::compiler::Cluster;

/// It touches the kernel only once it has been given the sandboxes, which is when the cluster must be whole.
/// Dropping it, or the death of its process, leaves the rules as they are.
pub struct Firewall {
    pub mode: Mode,
    inputs: Mutex<Inputs>,
    changed: Condvar,
    node: Mutex<Node>,
}

impl Firewall {
    pub fn start(settings: Settings) -> io::Result<Arc<Self>> {
        let (mode, node) = (settings.mode, Mutex::new(Node::new(settings)?));
        let firewall = Arc::new(Self { mode, inputs: Mutex::default(), changed: Condvar::new(), node });
        let own = firewall.clone();
        std::thread::Builder::new().name("firewall".to_owned()).spawn(move || own.run())?;
        Ok(firewall)
    }

    pub fn change(&self, change: impl FnOnce(&mut Cluster)) {
        let mut inputs = lock(&self.inputs);
        change(&mut inputs.cluster);
        if inputs.has_news() {
            self.changed.notify_one();
        }
    }

    pub fn read<T>(&self, read: impl FnOnce(&Cluster) -> T) -> T {
        read(&lock(&self.inputs).cluster)
    }

    /// All ready sandboxes of tenants' pods on this node.
    pub fn set_sandboxes(&self, sandboxes: Vec<Sandbox>) {
        lock(&self.inputs).sandboxes = Some(sandboxes);
        self.changed.notify_one();
    }

    /// Its counts are those since the last one. Like those below, it blocks while rules are being written.
    pub fn take_report(&self) -> Report {
        lock(&self.node).take_report()
    }

    /// Reads the kernel. `None` if the pod has no guarded sandbox here.
    pub fn inspect(&self, pod: &Key) -> Option<Installed> {
        lock(&self.node).inspect(pod)
    }

    /// The flows that were lately refused to the pods that `wanted` picks.
    pub fn refused(&self, wanted: impl Fn(&Key) -> bool) -> io::Result<Vec<Refused>> {
        lock(&self.node).refused(wanted)
    }

    /// Where a pod's containers are. `None` for a guest, whose are out of reach.
    pub fn namespace_of(&self, pod: &Key) -> Option<NetworkNamespace> {
        lock(&self.node).namespace_of(pod)
    }

    /// A panic here would leave a daemon that looks well and enforces yesterday's policies.
    fn run(&self) {
        let _ = std::panic::catch_unwind(|| {
            let mut pause = Duration::MAX;
            loop {
                drop(self.changed.wait_timeout_while(lock(&self.inputs), pause, |inputs| !inputs.has_news()));
                let mut node = lock(&self.node);
                let deltas = node.decide(&mut lock(&self.inputs));
                pause = node.act(&deltas);
            }
        });
        std::process::abort();
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
