//! The firewalls of all of a node's sandboxes.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io;
use std::mem;
use std::path::Path;
use std::time::{Duration, Instant};

use kata_routes_kernel::NetworkNamespace;
use kata_routes_kernel::nft::TableName;
use kata_routes_table::Key;

use super::guard::{Guard, Kernel, refused_by_kernel};
use super::inputs::{Inputs, Mode, Sandbox, Settings};
use super::reports::{self, Finding, Installed, Refused, Report};
use super::table::{Deltas, Table};
use super::wiring;
use crate::compiler::{Changes, Direction, Groups};
use crate::layout::{Family, services};

/// How often failures are tried again, and the kernel is asked whether anyone has changed it.
const TICK: Duration = Duration::from_secs(1);
const COUNT_INTERVAL: Duration = Duration::from_secs(5);
/// kube-proxy's changes to the node look like anyone's, so checking may take only this share of the time.
const CHECK_SHARE: u32 = 30;
const MAX_LOG_LINES_PER_COUNT: usize = 20;

pub struct Node {
    settings: Settings,
    kernel: Kernel,
    /// By sandbox id.
    guards: BTreeMap<String, Guard>,
    groups: Groups,
    services: Table,
    services_are_laid_out: bool,
    services_failure: Option<String>,
    /// Each sandbox's refused packets, as last read.
    counted: HashMap<String, u64>,
    report: Report,
    is_scanning: bool,
    next_scan: Instant,
    next_tick: Instant,
    next_check: Instant,
    next_count: Instant,
}

impl Node {
    pub fn new(settings: Settings) -> io::Result<Self> {
        let now = Instant::now();
        Ok(Self {
            settings,
            kernel: Kernel::new(NetworkNamespace::open(Path::new("/proc/self/ns/net"))?, true),
            guards: BTreeMap::new(),
            groups: Groups::default(),
            services: Table::new(TableName::inet("kata-routes-services")),
            services_are_laid_out: false,
            services_failure: None,
            counted: HashMap::new(),
            report: Report::default(),
            is_scanning: false,
            next_scan: now,
            next_tick: now,
            next_check: now,
            next_count: now,
        })
    }

    /// Takes up the changes. The watches wait meanwhile, so it leaves the kernel to [`Self::act`].
    pub fn decide(&mut self, inputs: &mut Inputs) -> Deltas {
        inputs.has_started = true;
        let Changes { addresses, namespaces, pods } = mem::take(&mut inputs.cluster.changes);
        let cluster = &inputs.cluster;
        let deltas = self.groups.update(cluster, &addresses);
        let (new, mut uses_other_groups) =
            inputs.sandboxes.take().map(|all| self.set_sandboxes(all)).unwrap_or_default();
        self.is_scanning = is_due(&mut self.next_scan, self.settings.scan_interval);
        for (id, guard) in &mut self.guards {
            let pod = &guard.sandbox.pod;
            let is_stale =
                self.is_scanning || new.contains(id) || pods.contains(pod) || namespaces.contains(&pod.namespace);
            if is_stale {
                guard.compile(cluster, &mut self.groups, &self.settings);
                uses_other_groups = true;
            }
            if is_stale || guard.subject.addresses.iter().any(|address| addresses.contains(address)) {
                guard.look_at_gate(cluster, self.settings.mode);
            }
        }
        if uses_other_groups {
            let rights = self.guards.values().map(|guard| &guard.subject.rights);
            self.groups.keep_only(rights.flat_map(|it| Direction::BOTH.into_iter().flat_map(|way| it.groups(way))));
        }
        deltas
    }

    /// Returns the ids of the new ones, and whether any has gone.
    fn set_sandboxes(&mut self, sandboxes: Vec<Sandbox>) -> (HashSet<String>, bool) {
        let (mut before, mut new) = (mem::take(&mut self.guards), HashSet::new());
        for sandbox in sandboxes {
            let id = sandbox.id.clone();
            let guard = before.remove(&id).filter(|guard| guard.sandbox == sandbox).unwrap_or_else(|| {
                new.insert(id.clone());
                Guard::new(sandbox, self.settings.mode)
            });
            self.guards.insert(id, guard);
        }
        self.counted.retain(|id, _| self.guards.contains_key(id));
        self.services_are_laid_out &= before.is_empty();
        (new, !before.is_empty())
    }

    /// Brings the kernel up to date, and returns how long it may then be left alone.
    pub fn act(&mut self, deltas: &Deltas) -> Duration {
        let (is_tick, mode) = (is_due(&mut self.next_tick, TICK), self.settings.mode);
        for guard in self.guards.values_mut().filter(|guard| is_tick || guard.failure.is_none()) {
            guard.failure = guard.survey(&mut self.kernel, self.is_scanning).err().map(|error| format!("{error:#}"));
        }
        if mode != Mode::Off {
            self.update_services(deltas, is_tick);
        }
        for guard in self.guards.values_mut().filter(|guard| guard.failure.is_none()) {
            let is_off = mode == Mode::Off;
            let outcome = if is_off {
                guard.remove(&mut self.kernel)
            } else {
                guard.install(&mut self.kernel, &self.groups, deltas)
            };
            note_failure(guard, outcome.err());
        }
        if is_tick {
            self.tidy();
        }
        self.report.is_ready = true;

        let mut pause = self.next_tick.saturating_duration_since(Instant::now());
        for guard in self.guards.values_mut() {
            let lacks_services = self.services_failure.is_some() && !guard.subject.translated_ranges.is_empty();
            if mode != Mode::Enforce || (guard.failure.is_none() && !lacks_services) {
                pause = guard.send_all_clear(&mut self.kernel).map_or(pause, |again| pause.min(again));
            }
        }
        pause
    }

    fn update_services(&mut self, deltas: &Deltas, is_tick: bool) {
        self.services_are_laid_out &= self.guards.values().all(|guard| guard.is_laid_out);
        if is_tick || self.services_failure.is_none() {
            let subjects = self.guards.values().map(|guard| &guard.subject);
            let next = (!mem::replace(&mut self.services_are_laid_out, true)).then(|| services::of(subjects));
            let outcome = self.services.update(&mut self.kernel.nftables, &self.groups, deltas, next);
            self.services_failure = outcome.err().map(|error| refused_by_kernel(error).to_string());
        }
    }

    fn tidy(&mut self) {
        if let Err(error) = self.remove_strays() {
            tracing::debug!(%error, "can't remove the tables of pods that have gone");
        }
        if self.settings.mode != Mode::Off {
            self.repair();
            if is_due(&mut self.next_count, COUNT_INTERVAL) {
                self.count();
            }
        }
    }

    /// A table in a sandbox's namespace goes with it. One on the node stays for as long as its link does.
    fn remove_strays(&mut self) -> io::Result<()> {
        let Kernel { nftables, links, .. } = &mut self.kernel;
        let is_off = self.settings.mode == Mode::Off;
        let interfaces = self.guards.values().flat_map(Guard::interfaces).filter(|it| it.is_guarded_on_node());
        let in_use: HashSet<_> = interfaces.map(|interface| interface.table().name).collect();
        for table in nftables.netdev_tables()?.into_iter().filter(|table| !in_use.contains(&table.name)) {
            if let Some(index) = wiring::guarded_link(&table)
                && (is_off || links.get(index)?.is_none())
            {
                nftables.remove(&table)?;
            }
        }
        // Last, so that no pod's table lets a packet through for it to judge once it has gone.
        if is_off && !mem::replace(&mut self.services_are_laid_out, true) && self.services.exists(nftables)? {
            nftables.remove(&self.services.name)?;
        }
        Ok(())
    }

    fn repair(&mut self) {
        let started = Instant::now();
        let was_touched = started >= self.next_check && self.kernel.nftables.was_touched();
        let mut repairs = 0;
        if was_touched && self.services_failure.is_none() {
            match self.services.reconcile(&mut self.kernel.nftables, &self.groups) {
                Ok(changed) => repairs += u64::from(changed),
                Err(error) => self.services_failure = Some(refused_by_kernel(error).to_string()),
            }
        }
        for guard in self.guards.values_mut().filter(|guard| guard.failure.is_none()) {
            let outcome = guard.repair(&mut self.kernel, &self.groups, was_touched);
            if matches!(outcome, Ok(true)) {
                tracing::warn!(pod = %guard.sandbox.pod, "repaired a pod's firewall");
                repairs += 1;
            }
            note_failure(guard, outcome.err());
        }
        if was_touched {
            self.next_check = started + (started.elapsed() * CHECK_SHARE).min(self.settings.scan_interval);
        }
        self.report.repairs += repairs;
    }

    fn count(&mut self) {
        let mut noisy = Vec::new();
        for (id, guard) in &mut self.guards {
            let own = guard.each_table(&mut self.kernel, |_, table, nft| table.refused_packets(nft, ""));
            let shared = self.services.refused_packets(&mut self.kernel.nftables, &services::prefix(&guard.subject));
            let (Ok(own), Ok(shared), Some(tenant)) = (own, shared, &guard.tenant) else { continue };
            let total = own.into_iter().sum::<u64>() + shared;
            // A table that was made anew counts from 0.
            let packets = total.checked_sub(self.counted.insert(id.clone(), total).unwrap_or(0)).unwrap_or(total);
            if packets > 0 {
                *self.report.drops.entry(tenant.clone()).or_default() += packets;
                noisy.push((guard.sandbox.pod.clone(), packets));
            }
        }
        noisy.truncate(if self.settings.mode == Mode::Audit { MAX_LOG_LINES_PER_COUNT } else { 0 });
        for (pod, packets) in noisy {
            let latest = self.refused(|key| *key == pod).unwrap_or_default().into_iter().min_by_key(|it| it.age);
            tracing::info!(%pod, packets, latest = latest.map(|it| it.flow.to_string()), "the firewall would refuse");
        }
    }

    pub fn take_report(&mut self) -> Report {
        let mut report = mem::take(&mut self.report);
        self.report.is_ready = report.is_ready;
        for guard in self.guards.values().filter(|_| self.settings.mode != Mode::Off) {
            let services = self.services_failure.clone().filter(|_| !guard.subject.translated_ranges.is_empty());
            let Sandbox { pod, pod_uid, .. } = &guard.sandbox;
            match guard.finding().or(services) {
                Some(cause) => report.findings.push(Finding { pod: pod.clone(), pod_uid: pod_uid.clone(), cause }),
                None => report.guarded += 1,
            }
        }
        report
    }

    pub fn inspect(&mut self, pod: &Key) -> Option<Installed> {
        let mode = self.settings.mode;
        let guard = self.guards.values_mut().find(|guard| guard.sandbox.pod == *pod && mode != Mode::Off)?;
        let mut faults = Vec::from_iter(guard.finding());
        let tables = guard.each_table(&mut self.kernel, |interface, table, nft| {
            faults.extend(table.faults(nft, &self.groups));
            Ok(format!("{} {}", table.name, interface.place()))
        });
        let mut tables = tables.unwrap_or_default();
        faults.extend(guard.unguarded_links().iter().map(|link| format!("frames on {link} pass by the table")));
        if !guard.subject.translated_ranges.is_empty() {
            tables.push(format!("{} of the node", self.services.name));
            faults.extend(self.services.faults(&mut self.kernel.nftables, &self.groups));
        }
        let rules = reports::describe(&guard.subject.rights, &self.groups);
        Some(Installed { mode, tables, addresses: guard.subject.addresses.clone(), rules, faults })
    }

    pub fn namespace_of(&self, pod: &Key) -> Option<NetworkNamespace> {
        self.guards.values().find(|guard| guard.sandbox.pod == *pod)?.containers_namespace()
    }

    pub fn refused(&mut self, wanted: impl Fn(&Key) -> bool) -> io::Result<Vec<Refused>> {
        let mut refused = Vec::new();
        for guard in self.guards.values_mut().filter(|guard| wanted(&guard.sandbox.pod)) {
            let prefix = services::prefix(&guard.subject);
            for family in Family::of_all(&guard.subject.addresses.clone()) {
                let mut flows =
                    guard.each_table(&mut self.kernel, |_, table, nft| table.refused_flows(nft, "", family))?;
                flows.push(self.services.refused_flows(&mut self.kernel.nftables, &prefix, family)?);
                let pod = &guard.sandbox.pod;
                refused.extend(flows.into_iter().flatten().map(|(flow, age)| Refused { pod: pod.clone(), flow, age }));
            }
        }
        Ok(refused)
    }
}

fn is_due(next: &mut Instant, interval: Duration) -> bool {
    let now = Instant::now();
    let is_due = now >= *next;
    if is_due {
        *next = now + interval;
    }
    is_due
}

fn note_failure(guard: &mut Guard, error: Option<anyhow::Error>) {
    if let Some(error) = error {
        guard.failure = Some(format!("{error:#}"));
        guard.distrust();
    }
}
