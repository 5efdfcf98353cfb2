//! The pod that a question is about.

use std::sync::Arc;

use anyhow::{Context, bail};
use kata_routes_firewall::Firewall;
use kata_routes_kernel::NetworkNamespace;
use kata_routes_table::{Action, Frontend, Installed, Route, Table};
use vc_proto::ProbeReply;

use super::report::{Place, PodName, Rule};
use crate::guests::{Fleet, Guest, Link, Node};
use crate::routing::{Catalog, Key, Scope, sentinel};

/// The parts of the node daemon that can be asked.
#[derive(Clone)]
pub struct Daemon {
    pub fleet: Arc<Fleet>,
    pub firewall: Arc<Firewall>,
}

impl Daemon {
    /// For what waits while the firewall writes its rules.
    pub async fn ask_firewall<T: Send + 'static>(
        &self,
        ask: impl FnOnce(&Firewall) -> T + Send + 'static,
    ) -> anyhow::Result<T> {
        let firewall = self.firewall.clone();
        Ok(tokio::task::spawn_blocking(move || ask(&firewall)).await?)
    }

    /// Guests, and all of tenants' pods.
    pub fn pods_in(&self, place: &Place, name: Option<&str>) -> Vec<Key> {
        let mut pods: Vec<_> = self.firewall.read(|cluster| cluster.local_pods().map(|(key, _)| key.clone()).collect());
        pods.extend(self.fleet.guests().iter().map(|guest| guest.pod.key.clone()));
        pods.sort_unstable();
        pods.dedup();
        let catalog = self.fleet.node().catalog.lock();
        pods.retain(|pod| name.is_none_or(|name| *pod.name == *name) && is_in(&catalog, place, pod));
        pods
    }
}

fn is_in(catalog: &Catalog, place: &Place, pod: &Key) -> bool {
    let tenant = catalog.scope_of(&pod.namespace).and_then(|scope| catalog.tenant_name(&scope).cloned());
    let is_theirs = tenant.is_some_and(|vc| place.names_tenant(&vc.namespace, &vc.name));
    let key = if is_theirs { catalog.own_name(pod) } else { pod.clone() };
    (is_theirs || place.tenant.is_none()) && place.namespace.as_ref().is_none_or(|it| **it == *key.namespace)
}

pub struct Source {
    pub pod: Key,
    pub scope: Scope,
    /// If it is a guest that gets routes.
    pub guest: Option<Reading>,
    /// If it is no guest.
    namespace: Option<NetworkNamespace>,
}

impl Source {
    pub async fn find(daemon: &Daemon, name: &PodName) -> anyhow::Result<Self> {
        let node = daemon.fleet.node();
        let pod = match &daemon.pods_in(&name.place, Some(&name.name))[..] {
            [pod] => pod.clone(),
            [] => {
                bail!("{} has no Kata sandbox and no tenant's pod named {:?} in that namespace", node.name, name.name)
            }
            _ => bail!("several tenants have that name: give it as NAMESPACE/NAME"),
        };
        let scope = node.catalog.lock().scope_of(&pod.namespace).context("the pod's namespace has gone")?;
        let guest = match daemon.fleet.guests().into_iter().find(|guest| guest.pod.key == pod) {
            Some(guest) => Some(Reading::take(node, guest).await?),
            None => None,
        };
        let key = pod.clone();
        let namespace = daemon.ask_firewall(move |firewall| firewall.namespace_of(&key)).await?;
        Ok(Self { pod, scope, guest, namespace })
    }

    /// `None` if there is nothing in the pod that could send one.
    pub async fn probe(&self, target: Frontend) -> anyhow::Result<Option<ProbeReply>> {
        Ok(match (&self.guest, &self.namespace) {
            (Some(guest), _) => guest.link.probe(target).await?,
            (None, Some(namespace)) => {
                let outcome = kata_routes_kernel::probe(Some(namespace), target).await.into();
                Some(ProbeReply { outcome, ip_route: String::new() })
            }
            (None, None) => None,
        })
    }
}

/// What a guest's kernel holds, beside what it should.
pub struct Reading {
    guest: Arc<Guest>,
    link: Link,
    pub wanted: Table,
    pub installed: Installed,
}

impl Reading {
    async fn take(node: &Node, guest: Arc<Guest>) -> anyhow::Result<Self> {
        let state = guest.state().clone();
        let cause = state.last_error.unwrap_or_else(|| "it is still being set up".to_owned());
        let link = state.link.with_context(|| format!("the guest is not connected: {cause}"))?;
        let wanted = link.installable(node.catalog.lock().view(&guest.scope).table());
        let installed = link.inspect(&wanted).await.context("can't read the guest's rules")?;
        Ok(Self { guest, link, wanted, installed })
    }

    pub fn rule(&self, catalog: &mut Catalog, route: &Route) -> Rule {
        let service = catalog.view(&self.guest.scope).service_of(route.destination).cloned();
        let gate = (route.destination == sentinel().destination).then(|| "(start gate)".to_owned());
        let (action, affinity) = match route.action {
            Action::Forward { affinity, .. } => ("forward", affinity),
            Action::Reject => ("reject", None),
            Action::Drop => ("drop", None),
        };
        Rule {
            destination: route.destination.to_string(),
            service: service.map(|key| catalog.own_name(&key).to_string()).or(gate),
            action: action.to_owned(),
            endpoints: route.backends().to_vec(),
            affinity_seconds: affinity.map(|affinity| affinity.seconds),
        }
    }
}
