//! Matches this node's Kata pods with their sandboxes, and runs a session for each.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use k8s_openapi::api::core::v1 as core;
use kube::ResourceExt;
use tokio::sync::Notify;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::session::Pod;
use super::status::{Health, status_of};
use super::{Guest, Node, sandboxes};
use crate::routing::Key;

/// The CRI has no watch. It is asked often while a new pod has no sandbox, and seldom otherwise.
const EAGER_POLL: Duration = Duration::from_millis(100);
const IDLE_POLL: Duration = Duration::from_secs(2);
/// On a mirror pod: the UID by which the runtime knows the static pod.
const MIRROR: &str = "kubernetes.io/config.mirror";

struct Member {
    pod: Pod,
    seen: Instant,
    session: Option<(Arc<Guest>, AbortOnDropHandle<()>)>,
}

pub struct Fleet {
    node: Arc<Node>,
    members: Mutex<BTreeMap<Key, Member>>,
    changed: Notify,
}

impl Fleet {
    pub fn new(node: Arc<Node>) -> Self {
        Self { node, members: Mutex::default(), changed: Notify::new() }
    }

    pub fn node(&self) -> &Arc<Node> {
        &self.node
    }

    pub fn guests(&self) -> Vec<Arc<Guest>> {
        self.members().values().filter_map(|member| Some(member.session.as_ref()?.0.clone())).collect()
    }

    /// A pod that is a guest, whether or not it has a sandbox yet.
    pub fn pod(&self, uid: &str) -> Option<Pod> {
        self.members().values().find(|member| member.pod.uid == uid).map(|member| member.pod.clone())
    }

    pub fn guest(&self, uid: &str) -> Option<Arc<Guest>> {
        Some(self.members().values().find(|member| member.pod.uid == uid)?.session.as_ref()?.0.clone())
    }

    pub fn set_pod(&self, key: Key, pod: Option<core::Pod>) {
        let pod = pod.and_then(|pod| self.read(key.clone(), &pod));
        let mut members = self.members();
        if members.get(&key).map(|member| &member.pod) != pod.as_ref() {
            match pod {
                Some(pod) => members.insert(key, Member { pod, seen: Instant::now(), session: None }),
                None => members.remove(&key),
            };
            self.changed.notify_one();
        }
    }

    pub async fn run(&self) {
        loop {
            let asked = Instant::now();
            if !self.members().is_empty() {
                self.pair(sandboxes::list(&self.node.cri_socket).await.map_err(|error| format!("{error:#}")));
            }
            self.node.catalog.lock().drop_unused_views();
            self.count();
            let waits = self.members().values().filter(|it| it.session.is_none()).map(|it| it.seen.elapsed()).min();
            let pause = waits.map_or(IDLE_POLL, |waited| (waited / 20).clamp(EAGER_POLL, IDLE_POLL));
            let _ = tokio::time::timeout_at(asked + pause, self.changed.notified()).await;
        }
    }

    /// `None` for a pod that needs no rules. One that is being deleted needs them until it has stopped.
    fn read(&self, key: Key, pod: &core::Pod) -> Option<Pod> {
        let spec = pod.spec.as_ref().filter(|spec| spec.host_network != Some(true))?;
        let driver = *self.node.drivers.get(spec.runtime_class_name.as_ref()?)?;
        let (uid, phase) = (pod.uid()?, pod.status.as_ref().and_then(|status| status.phase.as_deref()));
        let is_static = pod.owner_references().iter().any(|owner| owner.kind == "Node");
        let runtime_uid = pod.annotations().get(MIRROR).filter(|_| is_static).unwrap_or(&uid).clone();
        (!matches!(phase, Some("Succeeded" | "Failed"))).then_some(Pod { key, uid, runtime_uid, driver })
    }

    fn pair(&self, sandboxes: Result<HashMap<String, String>, String>) {
        for member in self.members().values_mut() {
            let current = member.session.as_ref().map(|(guest, _)| guest);
            let sandbox = match &sandboxes {
                Ok(sandboxes) => sandboxes.get(&member.pod.runtime_uid).cloned().map(Ok),
                // Guests outlive a restart of the runtime. For a new pod, the session tells its owner.
                Err(cause) => Some(current.map_or_else(|| Err(cause.clone()), |guest| guest.sandbox.clone())),
            };
            let wanted = self.node.catalog.lock().scope_of(&member.pod.key.namespace).zip(sandbox);
            if current.map(|guest| (&guest.scope, &guest.sandbox)) != wanted.as_ref().map(|(scope, id)| (scope, id)) {
                member.session = wanted.map(|(scope, sandbox)| {
                    let guest = Arc::new(Guest::new(member.pod.clone(), scope, sandbox));
                    (guest.clone(), AbortOnDropHandle::new(tokio::spawn(guest.keep_current(self.node.clone()))))
                });
            }
        }
    }

    fn count(&self) {
        let states: Vec<_> = self.guests().iter().map(|guest| status_of(&self.node, guest).state).collect();
        for state in Health::ALL {
            let count = states.iter().filter(|it| **it == state).count();
            self.node.metrics.guests.get_or_create(&[("state", state.name())]).set(count as i64);
        }
    }

    fn members(&self) -> MutexGuard<'_, BTreeMap<Key, Member>> {
        self.members.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
