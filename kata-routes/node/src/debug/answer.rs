//! What the daemon answers.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Context, bail};
use kata_routes_table::{Action, Installed, Route, Table};
use serde_json::value::{RawValue, to_raw_value};

use super::report::{Difference, Differences, Holdings, Place, PodName, Question, Rule};
use super::trace::trace;
use crate::guests::{Fleet, Guest, Link, status_of};
use crate::routing::{Catalog, sentinel};

pub async fn answer(fleet: &Fleet, question: Question) -> anyhow::Result<Box<RawValue>> {
    let node = fleet.node();
    Ok(match question {
        Question::Status(place) => {
            to_raw_value(&guests_in(fleet, &place).iter().map(|guest| status_of(node, guest)).collect::<Vec<_>>())
        }
        Question::Show(pod) => to_raw_value(&Reading::take(fleet, &pod).await?.holdings(&mut node.catalog.lock())),
        Question::Diff(pod) => to_raw_value(&Reading::take(fleet, &pod).await?.differences(&mut node.catalog.lock())),
        Question::Trace(pod, target) => {
            let target = target.parse()?;
            to_raw_value(&trace(node, &Reading::take(fleet, &pod).await?, &target).await?)
        }
    }?)
}

fn guests_in(fleet: &Fleet, place: &Place) -> Vec<Arc<Guest>> {
    let mut guests = fleet.guests();
    let catalog = fleet.node().catalog.lock();
    guests.retain(|guest| {
        let is_theirs = catalog.tenant_name(&guest.scope).is_some_and(|vc| place.names_tenant(&vc.namespace, &vc.name));
        let key = if is_theirs { catalog.own_name(&guest.pod.key) } else { guest.pod.key.clone() };
        (is_theirs || place.tenant.is_none()) && place.namespace.as_ref().is_none_or(|it| **it == *key.namespace)
    });
    guests
}

/// What a guest's kernel holds, beside what it should.
pub struct Reading {
    pub guest: Arc<Guest>,
    pub link: Link,
    pub wanted: Table,
    pub installed: Installed,
}

impl Reading {
    async fn take(fleet: &Fleet, pod: &PodName) -> anyhow::Result<Self> {
        let (node, mut guests) = (fleet.node(), guests_in(fleet, &pod.place));
        guests.retain(|guest| *guest.pod.key.name == pod.name);
        let guest = match &guests[..] {
            [guest] => guest.clone(),
            [] => bail!("{} has no Kata sandbox of a pod {:?} in that namespace", node.name, pod.name),
            _ => bail!("several tenants have that name: give it as NAMESPACE/NAME"),
        };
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

    fn holdings(self, catalog: &mut Catalog) -> Holdings {
        let rules = self.installed.table.routes().map(|route| self.rule(catalog, route)).collect();
        Holdings { rules, faults: self.installed.faults }
    }

    fn differences(self, catalog: &mut Catalog) -> Differences {
        let tables = [&self.wanted, &self.installed.table];
        let destinations: BTreeSet<_> = tables.iter().flat_map(|it| it.routes()).map(|it| it.destination).collect();
        let pairs = destinations.into_iter().map(|destination| tables.map(|table| table.get(destination)));
        let differences = pairs.filter(|[wanted, installed]| wanted != installed).map(|pair| {
            let [wanted, installed] = pair.map(|route| route.map(|route| self.rule(catalog, route)));
            Difference { wanted, installed }
        });
        Differences { differences: differences.collect(), faults: self.installed.faults }
    }
}
