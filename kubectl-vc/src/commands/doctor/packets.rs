//! Tests a tenant's boundary and its way to outside DNS with real packets.
//!
//! A tenant gets two probes, in a new namespace so that none of its own policies hides a hole in the boundary. They
//! must reach each other, or silence would prove nothing. They must not exchange a connection with a third probe that
//! belongs to no tenant, nor with those of the tenant that was checked before.

use std::net::SocketAddr;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, bail, ensure};
use clap::Args;
use futures::future::{join_all, try_join_all};
use k8s_openapi::api::core::v1::{Namespace, Pod, Service, ServiceAccount};
use kube::{Api, Client, ResourceExt};
use serde_json::json;
use vc_tenancy::{VirtualCluster, names};

use super::classes;
use super::probes::{self, Probe};
use super::report::{Finding, Report};
use super::tenant::Access;
use crate::settings::Settings;
use crate::super_cluster::SuperCluster;

const PROBES: [&str; 2] = ["first", "second"];
/// For a connection that must work. It ends the wait as soon as it does.
const PATIENT_SECONDS: u8 = 20;
/// For one that must not. A lost SYN is sent again within this.
const SILENT_SECONDS: u8 = 3;
/// A DNS server remembers for a few seconds that a name did not exist.
const DNS_PATIENCE: Duration = Duration::from_secs(15);

#[derive(Args)]
#[group(id = "packets")]
pub struct Options {
    /// Start no pods, and so test neither isolation nor outside DNS
    #[arg(long)]
    no_probes: bool,
    /// The name that tenants must get an answer about. That it does not exist is an answer too
    #[arg(long, value_name = "NAME", default_value = "outside.example", value_parser = dns_name)]
    outside_name: String,
    /// The RuntimeClass of each tenant's second probe [default: one of Kata's, if the tenant has one]
    #[arg(long, value_name = "NAME")]
    runtime_class: Option<String>,
}

fn dns_name(text: &str) -> anyhow::Result<String> {
    let name = text.trim_end_matches('.').to_lowercase();
    ensure!(names::is_dns_subdomain(&name), "it is not a DNS name");
    Ok(name)
}

/// Goes from tenant to tenant, and has probes in two at most.
pub struct Survey<'a> {
    cluster: &'a SuperCluster,
    system: &'a str,
    options: Options,
    /// Noted before anything is made, so that an interruption leaves nothing behind.
    current: Option<Visit>,
    /// The last isolated tenant whose probes were shown to work.
    neighbour: Option<(Visit, Vec<Probe>)>,
}

struct Visit {
    /// Of the namespace in the tenant, and of the probe outside.
    name: String,
    tenant: String,
    access: Access,
}

impl<'a> Survey<'a> {
    pub fn new(cluster: &'a SuperCluster, system: &'a str, options: Options) -> Self {
        Self { cluster, system, options, current: None, neighbour: None }
    }

    pub async fn check(&mut self, vc: &VirtualCluster, access: Access, report: &mut Report) -> anyhow::Result<()> {
        if self.options.no_probes {
            return report.weigh("isolation", Ok(Finding::Doubtful("not tested: --no-probes".into())), "").map(drop);
        }
        let tenant = format!("{}/{}", vc.namespace().unwrap_or_default(), vc.name_any());
        let name = format!("vc-doctor-{}", names::short_hash(&format!("{tenant} {:?}", SystemTime::now()), 8));
        self.current = Some(Visit { name, tenant, access });
        let proven = self.examine(self.current.as_ref().context("no visit")?, vc, report).await?;
        let done = match proven {
            Some(probes) => {
                let successor = self.current.take().map(|visit| (visit, probes));
                std::mem::replace(&mut self.neighbour, successor).map(|(visit, _)| visit)
            }
            None => self.current.take(),
        };
        if let Some(visit) = done
            && let Err(fault) = self.leave(&visit).await
        {
            report.add("cleaning up", Err(fault), "the next run deletes it once it is 15 minutes old")?;
        }
        Ok(())
    }

    /// Removes the probes that are left.
    pub async fn finish(self) -> anyhow::Result<()> {
        let visits = self.current.iter().chain(self.neighbour.iter().map(|(visit, _)| visit));
        join_all(visits.map(|visit| self.leave(visit))).await.into_iter().collect()
    }

    async fn leave(&self, visit: &Visit) -> anyhow::Result<()> {
        let namespaces = Api::<Namespace>::all(visit.access.client.clone());
        let pods = Api::<Pod>::namespaced(self.cluster.client.clone(), self.system);
        let (inside, outside) =
            tokio::join!(probes::remove(&namespaces, &visit.name), probes::remove(&pods, &visit.name));
        inside.and(outside).with_context(|| format!("{} of tenant {} is left behind", visit.name, visit.tenant))
    }

    /// Returns the tenant's probes, if they can serve as the next tenant's neighbours.
    async fn examine(
        &self,
        visit: &Visit,
        vc: &VirtualCluster,
        report: &mut Report,
    ) -> anyhow::Result<Option<Vec<Probe>>> {
        let started = async {
            let settings = Settings::read(&self.cluster.client, self.system).await?;
            let (own, outsider) =
                tokio::try_join!(self.start_inside(visit, vc, &settings), self.start_outside(visit, &settings))?;
            tokio::try_join!(connect(&own[0], &own[1]), connect(&own[1], &own[0]), connect(&outsider, &outsider))?;
            anyhow::Ok((settings, own, outsider))
        };
        let fix = "mend what the message names. Nodes must be able to pull the chart's syncer.helperImage without a \
                   Secret, and `kata-routes trace` tells why a connection fails";
        let (settings, own, outsider) = match started.await {
            Ok(started) => started,
            Err(fault) => return report.add("probes", Err(fault), fix).map(|_| None),
        };
        report.add("probes", Ok(format!("{} and {} reach each other", own[0], own[1])), "")?;

        let is_isolated = settings.isolates(vc);
        let isolation = async {
            if !is_isolated {
                return Ok(Finding::Doubtful("the chart's network.isolated is false for this tenant".into()));
            }
            self.isolation(&own, &outsider, settings.admits(vc, self.system)).await.map(Finding::Sound)
        };
        let (isolation, names, dns) =
            tokio::join!(isolation, cluster_dns(visit, vc, &own[0]), self.outside_dns(vc, &own));
        let fix = "set the chart's firewall.mode to enforce; if it is, `kata-routes trace` and `diff` tell more";
        report.weigh("isolation", isolation, fix)?;
        let fix = "if its logs show that the apiserver refuses it, or it the apiserver, run `kubectl -n kube-system \
                   rollout restart deployment/coredns` in the tenant";
        report.add("cluster DNS", names, fix)?;
        let fix = "see the logs of the tenant's CoreDNS, and `kata-routes drops`. If the nodes' resolver knows only \
                   your own names, give one with --outside-name";
        report.add("outside DNS", dns, fix)?;
        Ok(is_isolated.then_some(own))
    }

    async fn start_inside(
        &self,
        visit: &Visit,
        vc: &VirtualCluster,
        settings: &Settings,
    ) -> anyhow::Result<Vec<Probe>> {
        let (Visit { name, tenant, .. }, client) = (visit, &visit.access.client);
        let class = self.second_class(client, settings).await?;
        let namespace = json!({"metadata": {"name": name, "labels": {probes::LABEL: name}}});
        probes::create(&Api::<Namespace>::all(client.clone()), namespace).await?;
        // The default one comes only when the tenant's controllers get to it.
        let accounts = Api::<ServiceAccount>::namespaced(client.clone(), name);
        probes::create(&accounts, json!({"metadata": {"name": "probe"}})).await?;
        for (probe, class) in PROBES.into_iter().zip([None, class.as_deref()]) {
            let mut pod = probes::manifest(probe, name, &settings.image, class);
            pod["spec"]["serviceAccountName"] = json!("probe");
            probes::create(&Api::<Pod>::namespaced(client.clone(), name), pod).await?;
        }
        let copies = names::super_namespace(vc.cluster_key().unwrap_or_default(), name);
        let started = PROBES.map(|probe| self.await_probe((client, name), &copies, probe, tenant));
        try_join_all(started).await
    }

    async fn second_class(&self, tenant: &Client, settings: &Settings) -> anyhow::Result<Option<String>> {
        if self.options.runtime_class.is_some() {
            return Ok(self.options.runtime_class.clone());
        }
        // The tenant has those that it may use, and can make up others.
        let (real, mut classes) =
            tokio::try_join!(classes::of_kata(&self.cluster.client, settings), classes::of_kata(tenant, settings))?;
        classes.retain(|class| real.contains(class));
        Ok(classes.into_iter().min_by_key(|class| !settings.routed_classes.contains(class)))
    }

    async fn start_outside(&self, visit: &Visit, settings: &Settings) -> anyhow::Result<Probe> {
        let (client, name) = (&self.cluster.client, &visit.name);
        let mut pod = probes::manifest(name, name, &settings.image, None);
        pod["spec"]["nodeSelector"][super::facts::OS] = "linux".into();
        probes::create(&Api::<Pod>::namespaced(client.clone(), self.system), pod).await?;
        self.await_probe((client, self.system), self.system, name, "the super cluster").await
    }

    /// The pod was made in `origin`, where all warnings about it end up, and runs in `namespace` of the super cluster.
    async fn await_probe(
        &self,
        origin: (&Client, &str),
        namespace: &str,
        name: &str,
        owner: &str,
    ) -> anyhow::Result<Probe> {
        match Probe::started(&self.cluster.client, namespace, name, owner).await {
            Ok(probe) => Ok(probe),
            Err(fault) => {
                let warning = probes::last_warning(&Api::namespaced(origin.0.clone(), origin.1), name).await;
                let warning = warning.map(|message| format!(" ({message})")).unwrap_or_default();
                bail!("pod {}/{name} of {owner}: {fault:#}{warning}", origin.1)
            }
        }
    }

    async fn isolation(&self, own: &[Probe], outsider: &Probe, admits_outsider: bool) -> anyhow::Result<String> {
        let neighbours = self.neighbour.as_ref().map_or(&[][..], |(_, probes)| probes);
        let strangers: Vec<&Probe> = neighbours.iter().chain([outsider]).collect();
        let inside: Vec<&Probe> = own.iter().collect();
        let outward = own.iter().map(|from| keeps_out(from, &strangers));
        let senders = strangers.iter().take(strangers.len() - usize::from(admits_outsider));
        let inward = senders.map(|from| keeps_out(from, &inside));
        // In order, so that a breach between two tenants is the one that is named.
        join_all(outward.chain(inward)).await.into_iter().collect::<anyhow::Result<()>>()?;
        let neighbour = self.neighbour.as_ref().map(|(visit, _)| format!("tenant {}, or ", visit.tenant));
        let ways = if admits_outsider { "to" } else { "to or from" };
        Ok(format!("no connection passes {ways} {}a pod of the super cluster", neighbour.unwrap_or_default()))
    }

    async fn outside_dns(&self, vc: &VirtualCluster, own: &[Probe]) -> anyhow::Result<String> {
        if !vc.spec.installs_dns() {
            return Ok("DNS is turned off in the spec".into());
        }
        let name = &self.options.outside_name;
        let answers = try_join_all(own.iter().map(|probe| probe.resolves(name))).await;
        let answer = answers.with_context(|| format!("can't resolve {name}"))?.pop().unwrap_or_default();
        Ok(format!("the resolver answers that {name} {answer}"))
    }
}

/// A DNS server that has lost its apiserver stays ready, and answers from what it knew. Only a new name shows that.
async fn cluster_dns(visit: &Visit, vc: &VirtualCluster, probe: &Probe) -> anyhow::Result<String> {
    if !vc.spec.installs_dns() {
        return Ok("DNS is turned off in the spec".into());
    }
    let domain = vc.spec.domain();
    // Such a Service counts against no quota.
    let spec = json!({"type": "ExternalName", "externalName": format!("kubernetes.default.svc.{domain}")});
    let services = Api::<Service>::namespaced(visit.access.client.clone(), &visit.name);
    probes::create(&services, json!({"metadata": {"name": "probe"}, "spec": spec})).await?;
    let (name, start) = (format!("probe.{}.svc.{domain}", visit.name), Instant::now());
    while probe.resolves(&name).await? != "exists" {
        ensure!(start.elapsed() < DNS_PATIENCE, "the tenant's DNS does not learn of a new Service");
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    Ok("it knows a new Service".into())
}

/// In each address family that both have.
async fn connect(from: &Probe, to: &Probe) -> anyhow::Result<()> {
    let has_family = |address: &&SocketAddr| from.addresses.iter().any(|own| own.is_ipv4() == address.is_ipv4());
    let wanted: Vec<SocketAddr> = to.addresses.iter().filter(has_family).copied().collect();
    let reached = from.reaches(&wanted, PATIENT_SECONDS).await?;
    ensure!(!reached.is_empty() && reached == wanted, "{from} can't reach {to}, which it should");
    Ok(())
}

async fn keeps_out(from: &Probe, strangers: &[&Probe]) -> anyhow::Result<()> {
    let addresses: Vec<SocketAddr> = strangers.iter().flat_map(|it| it.addresses.iter().copied()).collect();
    let reached = from.reaches(&addresses, SILENT_SECONDS).await?;
    match strangers.iter().find(|it| it.addresses.iter().any(|address| reached.contains(address))) {
        Some(stranger) => bail!("{from} reaches {stranger}"),
        None => Ok(()),
    }
}
