//! Gives the firewall this node's sandboxes, and passes on what it reports.

mod findings;
mod metrics;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use kata_routes_firewall::{Finding, Firewall, Mode, Pod, Sandbox};
use prometheus_client::registry::Registry;
use tokio::sync::Notify;
use tokio::time::Instant;
use vc_daemon::Readiness;

use self::findings::Findings;
use self::metrics::Metrics;
use crate::guests::{Node, sandboxes};
use crate::routing::Key;

/// The CRI has no watch. It is asked whenever a pod here changes, often while one has no sandbox, and seldom otherwise.
const EAGER_POLL: Duration = Duration::from_millis(100);
const IDLE_POLL: Duration = Duration::from_secs(2);
const REPORT_INTERVAL: Duration = Duration::from_secs(1);

pub struct Keeper {
    pub firewall: Arc<Firewall>,
    pod_changed: Notify,
    metrics: Metrics,
}

impl Keeper {
    pub fn new(firewall: Arc<Firewall>, registry: &mut Registry) -> Arc<Self> {
        Arc::new(Self { firewall, pod_changed: Notify::new(), metrics: Metrics::register(registry) })
    }

    pub fn set_pod(&self, key: Key, pod: Option<Pod>) {
        self.firewall.change(|cluster| {
            let addresses = |pod: Option<&Pod>| pod.filter(|pod| pod.is_local()).map(|pod| pod.addresses.clone());
            if addresses(cluster.pod(&key)) != addresses(pod.as_ref()) {
                self.pod_changed.notify_one();
            }
            cluster.set_pod(key, pod);
        });
    }

    /// Call it once the cluster has been listed. Rules that are there stay until then.
    pub async fn run(&self, node: &Node, readiness: &Readiness) {
        let (runtime_error, latest) = tokio::sync::watch::channel(None);
        let poll = async {
            let (mut known, mut changed) = (None::<Vec<Sandbox>>, Instant::now());
            loop {
                let listed = self.list_sandboxes(node, known.as_deref().unwrap_or_default()).await;
                runtime_error.send_replace(listed.as_ref().err().map(|error| format!("{error:#}")));
                if let Some(sandboxes) = listed.ok().filter(|sandboxes| Some(sandboxes) != known.as_ref()) {
                    self.firewall.set_sandboxes(known.insert(sandboxes).clone());
                }
                let is_complete = known.as_deref().is_some_and(|known| self.has_every_pod(known));
                let pause = if is_complete { IDLE_POLL } else { (changed.elapsed() / 10).clamp(EAGER_POLL, IDLE_POLL) };
                if tokio::time::timeout(pause, self.pod_changed.notified()).await.is_ok() {
                    changed = Instant::now();
                }
            }
        };
        let report = async {
            let mut findings = Findings::default();
            loop {
                let firewall = self.firewall.clone();
                let mut report = tokio::task::spawn_blocking(move || firewall.take_report()).await.unwrap_or_default();
                let runtime_error = latest.borrow().clone();
                report.findings.extend(self.unguardable(runtime_error));
                readiness.set(report.is_ready);
                self.metrics.record(&report, &node.catalog.lock());
                findings.tell(node, report.findings).await;
                tokio::time::sleep(if report.is_ready { REPORT_INTERVAL } else { EAGER_POLL }).await;
            }
        };
        tokio::join!(poll, report);
    }

    /// A sandbox's network never changes, so the runtime is asked for it once.
    async fn list_sandboxes(&self, node: &Node, known: &[Sandbox]) -> anyhow::Result<Vec<Sandbox>> {
        let known: HashMap<_, _> = known.iter().filter(|it| it.network.is_ok()).map(|it| (&it.id, it)).collect();
        let mut all = Vec::new();
        for listed in sandboxes::ready(&node.cri_socket).await? {
            let metadata = listed.metadata.unwrap_or_default();
            let pod = Key::new(&metadata.namespace, &metadata.name);
            let needs_guard = self.firewall.read(|cluster| {
                cluster.tenant_of(&pod.namespace).is_some() && !cluster.pod(&pod).is_some_and(|pod| pod.host_network)
            });
            if let Some(sandbox) = known.get(&listed.id) {
                all.push((*sandbox).clone());
            } else if needs_guard {
                let network = sandboxes::network(&node.cri_socket, &listed.id).await.map_err(|it| format!("{it:#}"));
                let (id, runtime_handler) = (listed.id, listed.runtime_handler);
                all.push(Sandbox {
                    id,
                    pod,
                    pod_uid: metadata.uid,
                    runtime_handler,
                    is_later: metadata.attempt > 0,
                    network,
                });
            }
        }
        Ok(all)
    }

    fn has_every_pod(&self, sandboxes: &[Sandbox]) -> bool {
        let found: HashSet<_> = sandboxes.iter().map(|sandbox| sandbox.pod_uid.as_str()).collect();
        self.firewall.read(|cluster| cluster.local_pods().all(|(_, pod)| pod.host_network || found.contains(&*pod.uid)))
    }

    /// The pods that the firewall never hears of.
    fn unguardable(&self, runtime_error: Option<String>) -> Vec<Finding> {
        let on_host = "it shares its node's network (hostNetwork), to which no NetworkPolicy applies";
        self.firewall.read(|cluster| {
            let pods = cluster.local_pods().filter(|_| self.firewall.mode != Mode::Off);
            let findings = pods.filter_map(|(key, pod)| {
                let cause = if pod.host_network { on_host.to_owned() } else { runtime_error.clone()? };
                Some(Finding { pod: key.clone(), pod_uid: pod.uid.to_string(), cause })
            });
            findings.collect()
        })
    }
}
