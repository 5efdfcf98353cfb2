//! What the daemon answers.

use std::collections::BTreeSet;

use anyhow::{Context, ensure};
use kata_routes_firewall::{Installed, Mode, Refused};
use serde_json::value::{RawValue, to_raw_value};

use super::report::{Difference, Differences, Holdings, Place, Question, RefusedFlow};
use super::source::{Daemon, Reading, Source};
use super::trace::trace;
use crate::guests::status_of;
use crate::routing::Catalog;

/// The latest, of one node.
const MAX_REFUSED_FLOWS: usize = 1000;

pub async fn answer(daemon: &Daemon, question: Question) -> anyhow::Result<Box<RawValue>> {
    let node = daemon.fleet.node();
    Ok(match question {
        Question::Status(place) => {
            let (pods, mut guests) = (daemon.pods_in(&place, None), daemon.fleet.guests());
            guests.retain(|guest| pods.contains(&guest.pod.key));
            to_raw_value(&guests.iter().map(|guest| status_of(node, guest)).collect::<Vec<_>>())
        }
        Question::Show(pod) => {
            let source = Source::find(daemon, &pod).await?;
            let (firewall, faults) = read_firewall(daemon, &source).await?;
            let rules = source.guest.iter().flat_map(|guest| {
                guest.installed.table.routes().map(|route| guest.rule(&mut node.catalog.lock(), route))
            });
            to_raw_value(&Holdings { rules: rules.collect(), faults, firewall })
        }
        Question::Diff(pod) => {
            let source = Source::find(daemon, &pod).await?;
            let (firewall, faults) = read_firewall(daemon, &source).await?;
            let differences = source.guest.map(|guest| differences(&guest, &mut node.catalog.lock()));
            to_raw_value(&Differences { differences: differences.unwrap_or_default(), faults, firewall })
        }
        Question::Trace(pod, target) => {
            let target = target.parse()?;
            to_raw_value(&trace(daemon, &Source::find(daemon, &pod).await?, &target).await?)
        }
        Question::Drops(place, name) => to_raw_value(&drops(daemon, &place, name.as_deref()).await?),
    }?)
}

/// Also returns its faults, after the guest's.
async fn read_firewall(daemon: &Daemon, source: &Source) -> anyhow::Result<(Option<Installed>, Vec<String>)> {
    let pod = source.pod.clone();
    let firewall = daemon.ask_firewall(move |firewall| firewall.inspect(&pod)).await?;
    let cause = if daemon.firewall.mode == Mode::Off { "the firewall is off" } else { "it has no sandbox of its own" };
    ensure!(firewall.is_some() || source.guest.is_some(), "the pod has no rules, because {cause}");
    let in_guest = source.guest.iter().flat_map(|guest| &guest.installed.faults);
    let faults = in_guest.chain(firewall.iter().flat_map(|it| &it.faults)).cloned().collect();
    Ok((firewall, faults))
}

fn differences(guest: &Reading, catalog: &mut Catalog) -> Vec<Difference> {
    let tables = [&guest.wanted, &guest.installed.table];
    let destinations: BTreeSet<_> = tables.iter().flat_map(|it| it.routes()).map(|it| it.destination).collect();
    let pairs = destinations.into_iter().map(|destination| tables.map(|table| table.get(destination)));
    let differences = pairs.filter(|[wanted, installed]| wanted != installed).map(|pair| {
        let [wanted, installed] = pair.map(|route| route.map(|route| guest.rule(catalog, route)));
        Difference { wanted, installed }
    });
    differences.collect()
}

async fn drops(daemon: &Daemon, place: &Place, name: Option<&str>) -> anyhow::Result<Vec<RefusedFlow>> {
    let (node, pods) = (daemon.fleet.node(), daemon.pods_in(place, name));
    if let Some(name) = name {
        ensure!(!pods.is_empty(), "{} has no tenant's pod named {name:?} in that namespace", node.name);
    }
    let refused = daemon.ask_firewall(move |firewall| firewall.refused(|pod| pods.contains(pod))).await?;
    let mut refused = refused.context("can't read the firewall's record")?;
    refused.sort_by_key(|it| it.age);
    let catalog = node.catalog.lock();
    let flows = refused.into_iter().take(MAX_REFUSED_FLOWS).map(|Refused { pod, flow, age }| RefusedFlow {
        node: node.name.clone(),
        tenant: catalog.scope_of(&pod.namespace).and_then(|scope| catalog.tenant_name(&scope).map(ToString::to_string)),
        namespace: catalog.own_name(&pod).namespace.to_string(),
        pod: pod.name.to_string(),
        direction: flow.direction,
        source: flow.source,
        destination: flow.destination,
        protocol: flow.protocol_name(),
        port: flow.port,
        age_seconds: age.as_secs(),
    });
    Ok(flows.collect())
}
