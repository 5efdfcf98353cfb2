//! The StatefulSets of a control plane.

use std::collections::BTreeMap;

use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::ResourceExt;
use vc_tenancy::{Amounts, VirtualCluster, reasons};

use super::{requests, rollout};
use crate::component::Component;
use crate::diagnosis::{self, Evidence};
use crate::halt::{Cause, Halt};
use crate::root::{self, Root};
use crate::secrets::Secrets;
use crate::status::condition_type;
use crate::template::{Addresses, Templates};
use crate::tenant::{Mode, Tenant};

pub struct Workloads {
    sets: BTreeMap<Component, StatefulSet>,
    /// Read only while something is unsettled.
    evidence: Evidence,
    /// How many tenants are coming up, this one included.
    starting: u32,
}

impl Workloads {
    pub async fn read(root: &Root, starting: u32) -> Result<Self, Halt> {
        let mut live = root.list::<StatefulSet>().await?;
        let sets: BTreeMap<_, _> =
            Component::ALL.into_iter().filter_map(|it| Some((it, live.remove(it.name())?))).collect();
        let mut evidence = Evidence::default();
        if !sets.values().all(diagnosis::is_settled) {
            (evidence.pods, evidence.claims, evidence.events) =
                tokio::try_join!(root.list(), root.list(), root.list())?;
        }
        Ok(Self { sets, evidence, starting })
    }

    pub fn is(&self, component: Component, test: impl Fn(&StatefulSet) -> bool) -> bool {
        self.sets.get(&component).is_some_and(test)
    }

    pub async fn ensure(
        &mut self,
        root: &Root,
        tenant: &Tenant,
        templates: &Templates,
        addresses: Addresses,
        secrets: &Secrets,
        mode: Mode,
    ) -> Result<(), Halt> {
        if !templates.has(Component::Scheduler) {
            self.remove(root, Component::Scheduler).await?;
        }
        let render = templates.iter().map(|template| {
            let live = self.sets.get(&template.component);
            template.statefulset(tenant, addresses, secrets, |hash| rollout::replicas(template, mode, live, hash))
        });
        let manifests: Vec<_> = render.collect();
        if self.sets.is_empty() {
            for manifest in &manifests {
                root.rehearse::<StatefulSet>(manifest).await?;
            }
        }
        for manifest in manifests {
            let live = self.sets.remove(&manifest.component);
            if live.is_some() || manifest.component.previous().is_none_or(|it| self.lets_next_start(it)) {
                self.sets.insert(manifest.component, root.ensure(&manifest, live).await?);
            }
        }

        let budgets: Vec<_> = templates.iter().filter_map(|template| template.disruption_budget(tenant)).collect();
        if !budgets.is_empty() {
            let mut live = root.list::<PodDisruptionBudget>().await?;
            for manifest in budgets {
                root.ensure(&manifest, live.remove(&manifest.name)).await?;
            }
        }
        Ok(())
    }

    /// The StatefulSet goes last, since it is what shows that there is something to remove.
    async fn remove(&mut self, root: &Root, component: Component) -> Result<(), Halt> {
        let Some(set) = self.sets.remove(&component) else { return Ok(()) };
        if let Some(budget) = root.list::<PodDisruptionBudget>().await?.get(component.name()) {
            root::delete(&root.api(), budget).await?;
        }
        root::delete(&root.api(), &set).await
    }

    fn lets_next_start(&self, component: Component) -> bool {
        self.is(component, |set| {
            diagnosis::is_ready(component, set)
                || self.evidence.pods_of(set).any(|pod| rollout::lets_next_start(component, pod, self.starting))
        })
    }

    /// Replaces the pods that crashed for want of a component that has since become ready, once.
    pub async fn cut_back_offs_short(&self, root: &Root, vc: &VirtualCluster) -> Result<(), Halt> {
        for (component, set) in &self.sets {
            let previous = component.previous().and_then(|previous| vc.condition(condition_type(previous)));
            let Some(ready) = previous.filter(|condition| condition.status == "True") else { continue };
            for pod in self.evidence.pods_of(set).filter(|pod| rollout::is_backing_off(pod)) {
                if pod.creation_timestamp().is_some_and(|created| created < ready.last_transition_time) {
                    root::delete(&root.api(), pod).await?;
                }
            }
        }
        Ok(())
    }

    pub fn health(&self, templates: &Templates, mode: Mode) -> BTreeMap<Component, Result<(), Cause>> {
        let health = |component: Component| match mode.runs(component) {
            true => self.evidence.health(component, self.sets.get(&component)),
            false => Err(Cause::new("Stopped", format!("{} is stopped", component.name()))),
        };
        templates.iter().map(|template| (template.component, health(template.component))).collect()
    }

    pub fn requests(&self, templates: &Templates) -> Amounts {
        requests::sum(templates.iter().filter_map(|it| Some((self.sets.get(&it.component)?, it.replicas()))))
    }

    /// An error while pods are being replaced, with a cause if one of them is stuck.
    pub fn progress(&self) -> Result<(), Option<Cause>> {
        let mut unsettled = self.sets.iter().filter(|(_, set)| !diagnosis::is_settled(set)).peekable();
        if unsettled.peek().is_none() {
            return Ok(());
        }
        Err(unsettled.find_map(|(component, set)| self.evidence.obstacle_to_update(*component, set)))
    }

    /// An error while a component runs that this mode has no place for.
    pub fn has_stopped(&self, mode: Mode) -> Result<(), Cause> {
        let is_down = |set: &StatefulSet| diagnosis::replicas(set) == 0 && diagnosis::is_settled(set);
        let running = self.sets.iter().find(|(it, set)| !mode.runs(**it) && !is_down(set));
        running
            .map_or(Ok(()), |(component, _)| Err(Cause::new("Stopping", format!("{} is stopping", component.name()))))
    }

    pub fn obstacle_to_serving(&self) -> Option<Cause> {
        [Component::Etcd, Component::ApiServer]
            .into_iter()
            .find_map(|it| self.evidence.health(it, self.sets.get(&it)).err())
    }

    /// How far a pause, or the preparation for a restore, has come.
    pub fn stopping(&self, mode: Mode) -> Cause {
        if let Err(stopping) = self.has_stopped(mode) {
            return stopping;
        }
        if mode == Mode::Paused {
            return Cause::new(reasons::PAUSED, "the tenant is paused; `kubectl vc resume` starts it again");
        }
        let ready = "the apiserver is off for a restore; if none is running, repeat `kubectl vc restore`";
        let etcd = self.evidence.health(Component::Etcd, self.sets.get(&Component::Etcd));
        etcd.err().unwrap_or_else(|| Cause::new(reasons::READY_FOR_RESTORE, ready))
    }
}
