//! One sandbox's firewall.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow};
use kata_routes_kernel::NetworkNamespace;
use kata_routes_table::IpNet;

use super::all_clear::{LOOPBACK_INDEX, Sender};
use super::inputs::{Mode, Sandbox, Settings};
use super::links::Links;
use super::table::{Deltas, Nftables, Table};
use super::wiring::{self, Interface, Wiring};
use crate::compiler::{Cluster, Groups, Rights};
use crate::layout::{self, Subject};

const NEEDS: &str = "it needs Linux 5.16 with NF_TABLES_NETDEV, NF_TABLES_INET, NETFILTER_INGRESS, NETFILTER_EGRESS, \
                     NFT_CT, NFT_LIMIT and, for guests, NFT_FWD_NETDEV";

/// The ways into one network namespace's part of the kernel. Each is opened on first use.
pub struct Kernel {
    pub namespace: NetworkNamespace,
    pub nftables: Nftables,
    pub links: Links,
    all_clear: Sender,
}

impl Kernel {
    /// Entering one's own namespace would take a privilege that not every mode needs.
    pub fn new(namespace: NetworkNamespace, is_own: bool) -> Self {
        let entered = || (!is_own).then(|| namespace.clone());
        let (nftables, links) = (Nftables::of(entered()), Links::of(entered()));
        Self { nftables, links, all_clear: Sender::new(entered()), namespace }
    }
}

pub fn refused_by_kernel(error: io::Error) -> anyhow::Error {
    anyhow!("the node's kernel refused the rules ({NEEDS}): {error}")
}

struct Site {
    kernel: Kernel,
    interfaces: Vec<(Interface, Table)>,
}

pub struct Guard {
    pub sandbox: Sandbox,
    pub tenant: Option<Arc<str>>,
    pub subject: Subject,
    /// `None` while the pod is not known.
    is_guest: Option<bool>,
    strong_capability: Option<&'static str>,
    service_ranges: Vec<IpNet>,
    site: Option<Site>,
    /// Whether the tables have been laid out from the present subject.
    pub is_laid_out: bool,
    pub failure: Option<String>,
    excess: Option<String>,
    /// Since when its gate has had all that it waits for from the cluster.
    cleared: Option<Instant>,
}

impl Guard {
    pub fn new(sandbox: Sandbox, mode: Mode) -> Self {
        let addresses = sandbox.network.as_ref().map(|network| network.addresses.clone()).unwrap_or_default();
        let (node_addresses, translated_ranges, drops) = (Vec::new(), Vec::new(), mode == Mode::Enforce);
        Self {
            subject: Subject { addresses, node_addresses, translated_ranges, rights: Rights::NONE, drops },
            is_guest: sandbox.runtime_handler.starts_with("kata").then_some(true),
            sandbox,
            tenant: None,
            strong_capability: None,
            service_ranges: Vec::new(),
            site: None,
            is_laid_out: false,
            failure: None,
            excess: None,
            cleared: None,
        }
    }

    /// A pod that was deleted by force keeps its last rights while it ends. One that was never seen has none.
    pub fn compile(&mut self, cluster: &Cluster, groups: &mut Groups, settings: &Settings) {
        let key = &self.sandbox.pod;
        self.tenant = cluster.tenant_of(&key.namespace).cloned().or(self.tenant.take());
        self.service_ranges.clone_from(&cluster.service_ranges);
        let Some(pod) = cluster.pod(key).filter(|pod| *pod.uid == self.sandbox.pod_uid) else { return };
        if let Some(local) = &pod.local {
            let is_listed = local.runtime_class.as_ref().is_some_and(|class| settings.guest_classes.contains(class));
            self.is_guest.get_or_insert(is_listed);
            self.strong_capability = local.strong_capability;
        }
        if let Some(mut rights) = Rights::of(cluster, key, pod).filter(|_| settings.mode != Mode::Off) {
            self.excess = rights.fit(cluster, groups);
            self.is_laid_out &= rights == self.subject.rights;
            self.subject.rights = rights;
        }
    }

    /// Until the cluster shows the pod at its addresses, other nodes would refuse it, or take it for their last holder.
    pub fn look_at_gate(&mut self, cluster: &Cluster, mode: Mode) {
        let key = &self.sandbox.pod;
        let local = cluster.pod(key).and_then(|pod| pod.local.as_ref());
        let is_waiting = local.is_some_and(|local| local.waits_at_gate);
        // Its new address shows only once the gate has ended, so that can't be waited for.
        let waits_unseen = self.sandbox.is_later && local.is_some_and(|local| local.may_wait_unseen);
        let is_shown_at =
            |address: &_| cluster.pod_at(*address).is_some_and(|(_, pod)| *pod.uid == self.sandbox.pod_uid);
        let is_known = || self.subject.addresses.iter().all(is_shown_at) && cluster.knows_boundary(&key.namespace);
        let is_clear = waits_unseen || is_waiting && (mode != Mode::Enforce || is_known());
        self.cleared = is_clear.then(|| self.cleared.unwrap_or_else(Instant::now));
    }

    /// Completes the subject with what only the kernel knows.
    pub fn survey(&mut self, node: &mut Kernel, looks_at_routes: bool) -> anyhow::Result<()> {
        if self.site.is_none() {
            // Until more is known, its packets to Services may be passing an earlier daemon's table unjudged.
            self.set_translated_ranges(self.service_ranges.clone());
            let path = &self.sandbox.network.as_ref().map_err(|cause| anyhow!("{cause}"))?.namespace;
            let namespace = NetworkNamespace::open(path).with_context(|| format!("can't open {}", path.display()))?;
            let interfaces = wiring::find(&namespace, self.is_guest, (&node.namespace, &mut node.links))?;
            let interfaces = interfaces.into_iter().map(|interface| {
                let table = Table::new(interface.table());
                (interface, table)
            });
            self.site = Some(Site { kernel: Kernel::new(namespace, false), interfaces: interfaces.collect() });
            self.is_laid_out = false;
        }
        let crosses_node = self.interfaces().any(|interface| interface.leads_to_node);
        self.set_translated_ranges(if crosses_node { self.service_ranges.clone() } else { Vec::new() });
        if looks_at_routes || !self.is_laid_out {
            let sources: Vec<_> =
                self.subject.addresses.iter().filter_map(|it| node.links.source_towards(*it)).collect();
            self.is_laid_out &= sources == self.subject.node_addresses;
            self.subject.node_addresses = sources;
        }
        Ok(())
    }

    fn set_translated_ranges(&mut self, ranges: Vec<IpNet>) {
        self.is_laid_out &= ranges == self.subject.translated_ranges;
        self.subject.translated_ranges = ranges;
    }

    /// The table comes before the bypass, so that a running guest is not cut off between the two.
    pub fn install(&mut self, node: &mut Kernel, groups: &Groups, deltas: &Deltas) -> anyhow::Result<()> {
        let is_laid_out = std::mem::replace(&mut self.is_laid_out, true);
        let subject = (!is_laid_out).then(|| self.subject.clone());
        self.each_table(node, |interface, table, nft| {
            let next = subject.clone().map(|mut subject| {
                // What bypasses the node meets no later hook that would judge its packets to Services.
                subject.translated_ranges.retain(|_| interface.leads_to_node);
                layout::of_interface(&subject, &interface.attachment())
            });
            table.update(nft, groups, deltas, next)
        })
        .map_err(refused_by_kernel)?;
        if !is_laid_out {
            self.set_bypass(true)?;
        }
        Ok(())
    }

    /// After a failure, which may have left anything half done.
    pub fn distrust(&mut self) {
        self.is_laid_out = false;
        self.site.iter_mut().flat_map(|site| &mut site.interfaces).for_each(|(_, table)| table.distrust());
    }

    /// Returns whether there was anything to repair.
    pub fn repair(&mut self, node: &mut Kernel, groups: &Groups, node_was_touched: bool) -> anyhow::Result<bool> {
        let has_own_tables = self.interfaces().any(|interface| !interface.is_guarded_on_node());
        let was_touched = has_own_tables && self.site.as_mut().is_some_and(|site| site.kernel.nftables.was_touched());
        let repairs = self.each_table(node, |interface, table, nft| {
            let is_suspect = if interface.is_guarded_on_node() { node_was_touched } else { was_touched };
            Ok(is_suspect && table.reconcile(nft, groups)?)
        });
        Ok(repairs.map_err(refused_by_kernel)?.contains(&true) | self.set_bypass(true)?)
    }

    /// Kata's own filters take over before the table goes.
    pub fn remove(&mut self, node: &mut Kernel) -> anyhow::Result<()> {
        if !std::mem::replace(&mut self.is_laid_out, true) {
            self.set_bypass(false)?;
            self.each_table(node, |_, table, nft| if table.exists(nft)? { nft.remove(&table.name) } else { Ok(()) })?;
        }
        Ok(())
    }

    fn set_bypass(&mut self, wanted: bool) -> anyhow::Result<bool> {
        let Some(Site { kernel, interfaces }) = &mut self.site else { return Ok(false) };
        interfaces.iter().flat_map(|(interface, _)| interface.mirrored_links()).try_fold(false, |changed, link| {
            let outcome = kernel.links.set_bypass(link, wanted);
            Ok(changed | outcome.with_context(|| format!("can't change the tc filters of {}", link.name))?)
        })
    }

    /// The links whose frames do not meet our table.
    pub fn unguarded_links(&mut self) -> Vec<String> {
        let Some(Site { kernel, interfaces }) = &mut self.site else { return Vec::new() };
        let links = interfaces.iter().flat_map(|(interface, _)| interface.mirrored_links());
        links.filter(|link| !kernel.links.has_bypass(link).unwrap_or(false)).map(|link| link.name.clone()).collect()
    }

    /// Returns how soon to do it again. That is soon at first, since the pod waits for it.
    pub fn send_all_clear(&mut self, node: &mut Kernel) -> Option<Duration> {
        let (since, site) = (self.cleared?, self.site.as_mut()?);
        let outcome = match &site.interfaces.first()?.0.wiring {
            Wiring::Mirrored { tap } => site.kernel.all_clear.send(tap.index),
            Wiring::Paired { peer } => node.all_clear.send(peer.index),
            Wiring::Direct => site.kernel.all_clear.send(LOOPBACK_INDEX),
        };
        if let Err(error) = outcome {
            tracing::debug!(pod = %self.sandbox.pod, %error, "can't signal the start gate");
        }
        Some((since.elapsed() / 20).max(Duration::from_millis(25)))
    }

    pub fn each_table<T>(
        &mut self,
        node: &mut Kernel,
        mut visit: impl FnMut(&Interface, &mut Table, &mut Nftables) -> io::Result<T>,
    ) -> io::Result<Vec<T>> {
        let Some(Site { kernel, interfaces }) = &mut self.site else { return Ok(Vec::new()) };
        let each = interfaces.iter_mut().map(|(interface, table)| {
            visit(
                interface,
                table,
                if interface.is_guarded_on_node() { &mut node.nftables } else { &mut kernel.nftables },
            )
        });
        each.collect()
    }

    pub fn interfaces(&self) -> impl Iterator<Item = &Interface> {
        self.site.iter().flat_map(|site| &site.interfaces).map(|(interface, _)| interface)
    }

    pub fn containers_namespace(&self) -> Option<NetworkNamespace> {
        self.site.as_ref().filter(|_| self.is_guest == Some(false)).map(|site| site.kernel.namespace.clone())
    }

    /// Why it is not guarded as its policies say.
    pub fn finding(&self) -> Option<String> {
        // NET_ADMIN can remove them, and NET_RAW can open an AF_XDP socket, whose frames meet no hook.
        let within_reach = self.interfaces().find(|it| matches!(it.wiring, Wiring::Direct)).zip(self.strong_capability);
        let is_liftable = within_reach.map(|(interface, capability)| {
            format!(
                "its rules stand {}, where a container can get past them unless it drops {capability}",
                interface.place()
            )
        });
        self.failure.clone().or_else(|| self.excess.clone()).or(is_liftable)
    }
}
