//! The syncer's benchmark. docs/performance.md explains each figure.

mod custom_resources;
mod disturbances;
mod listing;
mod load;
mod nodes;
mod pods;
mod usage;
mod watching;

use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use syncer_integration::{Replica, items};
use tokio::signal::unix::{SignalKind, signal};
use vc_harness::Tenant;
use vc_harness::bench::{Figure, Table, Target};

use crate::load::{Bursts, Load};
use crate::pods::Times;
use crate::usage::{Group, Spent, private_memory};

/// `TENANTSxPODS`, such as `4x1000`, for a smaller run that leaves its lab usable.
const SIZE: &str = "SYNCER_BENCH_SIZE";
const FULL_SIZE: (usize, usize) = (20, 10_000);
const TENANTS_AT_ONCE: usize = 5;
const TENANTS_WITH_OBJECTS: usize = 2;
const IDLE_SAMPLES: usize = 60;
const MIB: f64 = 1024.0 * 1024.0;

struct Run {
    table: Table,
    syncer: Replica,
    started: Instant,
    /// What the lab takes when it has the tenants and nothing to do.
    idle: Spent,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let size = std::env::var(SIZE).ok().map(|text| parse_size(&text)).transpose()?;
    let (tenants, pods) = size.unwrap_or(FULL_SIZE);
    let mut run =
        Run { table: Table::new("syncer"), syncer: Replica::only(), started: Instant::now(), idle: Spent::default() };
    let tenants = run.idle_tenants(tenants).await?;
    let load = Load::prepare(&tenants).await?;
    let mut terminate = signal(SignalKind::terminate())?;
    let outcome = tokio::select! {
        outcome = run.under_load(&load, &tenants, pods) => outcome,
        _ = terminate.recv() => Err(anyhow!("stopped before the end")),
    };
    println!("{}", run.table);
    if size.is_some() && outcome.is_ok() {
        load.clean_up().await?;
    }
    outcome
}

fn parse_size(text: &str) -> Result<(usize, usize)> {
    let size = text.split_once('x').and_then(|(tenants, pods)| tenants.parse().ok().zip(pods.parse().ok()));
    size.filter(|(tenants, pods)| *tenants >= 3 && *pods >= 100)
        .with_context(|| format!("{SIZE} is TENANTSxPODS, and at least 3x100, not {text:?}"))
}

/// A percentile of the time between two stages, in milliseconds.
fn percentile(samples: &[Times], percent: usize, stages: fn(&Times) -> Option<(Instant, Instant)>) -> f64 {
    let mut spans: Vec<Duration> =
        samples.iter().filter_map(stages).map(|(from, to)| to.duration_since(from)).collect();
    spans.sort_unstable();
    let rank = (spans.len() * percent).div_ceil(100).saturating_sub(1);
    spans.get(rank).map_or(f64::NAN, |span| span.as_secs_f64() * 1e3)
}

impl Run {
    fn say(&self, step: &str) {
        eprintln!("syncer-bench: {:3} s: {step}", self.started.elapsed().as_secs());
    }

    fn add(&mut self, figure: Figure) {
        self.table.add(figure);
    }

    fn memory(&self, field: &str) -> Result<f64> {
        Ok(watching::process(&self.syncer)?.memory(field))
    }

    async fn idle_tenants(&mut self, count: usize) -> Result<Vec<Tenant>> {
        self.say(&format!("creating {count} tenants"));
        let tenant = |index: usize| Tenant::shared(&format!("bench-{index}"));
        let mut tenants = vec![tenant(0)];
        // The first tenant also pages in the program.
        let with_one = self.memory("VmRSS")?;
        std::thread::scope(|scope| {
            let share =
                |first| scope.spawn(move || (first..count).step_by(TENANTS_AT_ONCE).map(tenant).collect::<Vec<_>>());
            let threads: Vec<_> = (1..=TENANTS_AT_ONCE).map(share).collect();
            tenants.extend(threads.into_iter().flat_map(|thread| thread.join().expect("the tenants start")));
        });

        self.say("idling");
        tokio::time::sleep(Duration::from_secs(5)).await;
        let idle = watching::idle(Duration::from_secs(10)).await;
        let millicores = |groups: &[Group]| idle.by(groups) / idle.seconds * 1e3 / count as f64;
        let each = (self.memory("VmRSS")? - with_one) / (count - 1) as f64;
        self.add(Figure::new("Tenants", count as f64, "real"));
        self.add(Figure::new("Syncer memory per idle tenant", each / MIB, "MiB").target(Target::AtMost(1.0)));
        self.add(Figure::new("Syncer CPU per idle tenant", millicores(&[Group::Syncer]), "millicores"));
        let control_plane = private_memory(&Group::OF_TENANTS) / count as f64;
        self.add(Figure::new("Control plane and DNS memory per idle tenant", control_plane / MIB, "MiB"));
        self.add(Figure::new(
            "Control plane and DNS CPU per idle tenant",
            millicores(&Group::OF_TENANTS),
            "millicores",
        ));
        self.idle = idle;
        Ok(tenants)
    }

    async fn under_load(&mut self, load: &Load, tenants: &[Tenant], pods: usize) -> Result<()> {
        let parts: Vec<String> = std::env::args().skip(1).collect();
        if parts.iter().any(|part| part == "grants") {
            self.say("ConfigMaps and custom resources");
            // The last ones, so that the quiet tenant stays as it is.
            let first = tenants.len() - TENANTS_WITH_OBJECTS;
            let names: Vec<&str> = tenants[first..].iter().map(Tenant::name).collect();
            let figures = custom_resources::figures(&self.syncer, &names, &load.tenants[first..]).await?;
            figures.into_iter().for_each(|figure| self.add(figure));
        }
        if parts.iter().any(|part| part == "wide") {
            self.idle_latency(load).await?;
            self.wide_burst(load, pods).await?;
        }
        if parts.iter().any(|part| part == "disturbances") {
            self.disturbances(load, &tenants[1]).await?;
        }
        if parts.iter().any(|part| part == "narrow") {
            self.narrow_burst(load, pods).await?;
        }
        Ok(())
    }

    async fn wide_burst(&mut self, load: &Load, pods: usize) -> Result<()> {
        let (memory, control_planes) = (self.memory("VmRSS")?, private_memory(&Group::OF_TENANTS));
        let (mut synced, mut direct) = (Bursts::default(), Bursts::default());

        self.say(&format!("{pods} pods through tenants"));
        let before = self.syncer.metrics()?;
        let quiet = load.burst(&load.tenants, pods, &mut synced).await?;
        self.say("waiting for a scan");
        let scan = watching::next_scan(&self.syncer).await?;
        self.memory_of_pods(synced.pods, memory, control_planes)?;
        self.add(Figure::new(&format!("Scan of {pods} pods"), scan, "s").target(Target::AtMost(0.2)));
        let metrics = self.syncer.metrics()?;
        let per_pod = |name| (metrics.sum(name, &[]) - before.sum(name, &[])) / synced.pods as f64;
        self.add(Figure::new("Jobs per pod", per_pod("reconciles_total"), "jobs"));
        self.add(Figure::new("Writes per pod", per_pod("writes_total"), "writes"));
        self.restart_and_takeover(load, synced.pods).await?;

        self.say(&format!("{pods} pods directly"));
        let quiet_direct = load.burst(&load.direct, pods, &mut direct).await?;
        self.cost(&synced, &direct);
        self.fairness("Quiet tenant during the burst", &quiet, &quiet_direct, 1.0);
        Ok(())
    }

    async fn narrow_burst(&mut self, load: &Load, pods: usize) -> Result<()> {
        self.say(&format!("{} pods in two tenants, and in two namespaces", pods / 2));
        let busy = load.narrow_burst(&load.tenants, pods / 2).await?;
        let busy_direct = load.narrow_burst(&load.direct, pods / 2).await?;
        self.fairness("4 pods a second beside two bursts", &busy, &busy_direct, 0.25);
        Ok(())
    }

    async fn disturbances(&mut self, load: &Load, tenant: &Tenant) -> Result<()> {
        self.say("a new policy, a new apiserver, and large pods");
        let listed = disturbances::listed_after_a_policy_change(&self.syncer, load, tenant.clone()).await?;
        self.add(Figure::new("Listed after a policy change", listed, "objects").target(Target::AtMost(0.0)));
        let (peak, rest) = disturbances::growth_from_large_pods(&self.syncer, &load.tenants[0]).await?;
        self.add(Figure::new("Growth from 8 pods of 7,000 variables, at the peak", peak / MIB, "MiB"));
        self.add(Figure::new("  afterwards", rest / MIB, "MiB").target(Target::AtMost(32.0)));
        let listed = disturbances::listed_after_an_apiserver_restart(&self.syncer, load, tenant.clone()).await?;
        let pods = load.tenants[1].client.get(&load.tenants[1].pods()).await?;
        let figure = Figure::new("Listed after a tenant's apiserver restarts", listed, "objects");
        self.add(figure.baseline("its pods", items(&pods["items"]).len() as f64));
        Ok(())
    }

    async fn idle_latency(&mut self, load: &Load) -> Result<()> {
        self.say("one pod at a time");
        let (mut synced, mut direct) = (Vec::new(), Vec::new());
        // The first pods of a namespace and of a node do one-time work, which a median leaves out.
        for _ in 0..IDLE_SAMPLES {
            synced.push(load.single(&load.tenants[0]).await?);
            direct.push(load.single(&load.direct[0]).await?);
        }
        let in_all = percentile(&synced, 50, |times| Some((times.sent, times.copied?)));
        let between = percentile(&synced, 50, |times| times.seen.zip(times.copied));
        let create = percentile(&direct, 50, |times| Some((times.sent, times.seen?)));
        self.add(Figure::new("Tenant create to super create, idle, p50", in_all, "ms").baseline("direct", create));
        self.add(Figure::new("  of that, beyond the API calls", between - create, "ms").target(Target::AtMost(1.0)));
        Ok(())
    }

    fn memory_of_pods(&mut self, pods: usize, syncer_before: f64, control_planes_before: f64) -> Result<()> {
        let each = |growth: f64| growth / pods as f64 / 1e3;
        let (growth, peak) = (self.memory("VmRSS")? - syncer_before, self.memory("VmHWM")?);
        self.add(Figure::new("Syncer memory per pod", each(growth), "KB").target(Target::AtMost(8.0)));
        self.add(Figure::new("Syncer memory in all, at its peak", peak / 1e6, "MB").target(Target::AtMost(200.0)));
        let growth = private_memory(&Group::OF_TENANTS) - control_planes_before;
        self.add(Figure::new("Control plane memory per pod", each(growth), "KB"));
        Ok(())
    }

    fn cost(&mut self, synced: &Bursts, direct: &Bursts) {
        let rate = |bursts: &Bursts| bursts.pods as f64 / bursts.spent.seconds;
        let [all, all_direct] = [synced, direct].map(|it| it.spent.beyond(&self.idle) / it.pods as f64 * 1e3);
        let of = |bursts: &Bursts, group| bursts.spent.by(&[group]) / bursts.pods as f64 * 1e3;
        self.add(Figure::new("Throughput", rate(synced), "pods/s").baseline("direct", rate(direct)));
        let syncer = Figure::new("Syncer CPU per pod", of(synced, Group::Syncer), "ms");
        self.add(syncer.baseline("all of direct", all_direct).target(Target::AtMostTimes(0.08)));
        let all = Figure::new("All CPU per pod, less idle tenants'", all, "ms");
        self.add(all.baseline("direct", all_direct).target(Target::AtMostTimes(2.5)));
        for group in synced.spent.cpu.keys().copied() {
            let figure = Figure::new(&format!("  {}, idling included", group.name()), of(synced, group), "ms");
            self.add(figure.baseline("direct", of(direct, group)));
        }
    }

    fn fairness(&mut self, who: &str, synced: &[Times], direct: &[Times], times: f64) {
        let to_ready = |samples, percent| percentile(samples, percent, |times| Some((times.sent, times.ready?))) / 1e3;
        let figure = |percent| {
            let name = format!("{who}, create to Ready, p{percent}");
            Figure::new(&name, to_ready(synced, percent), "s").baseline("direct", to_ready(direct, percent))
        };
        self.add(figure(50));
        self.add(figure(99).target(Target::AtMostTimes(times)));
        let to_copy = percentile(synced, 99, |times| Some((times.sent, times.copied?))) / 1e3;
        self.add(Figure::new("  create to super create, p99", to_copy, "s"));
    }

    async fn restart_and_takeover(&mut self, load: &Load, pods: usize) -> Result<()> {
        self.say("restarting the syncer");
        let listing = listing::seconds(&load.host, &load.tenants).await?;
        let bounded = |name, seconds| {
            Figure::new(name, seconds, "s").baseline("listing", listing).target(Target::AtMostTimes(1.5))
        };
        let events = load.timeline.events();
        let restart = watching::restart(&self.syncer, pods).await?;
        // The syncer counts its own writes, and the watches check that count for pods.
        let writes = restart.writes.max((load.timeline.events() - events) as f64);
        load.single(&load.tenants[0]).await.context("the syncer does not serve after its restart")?;
        self.add(bounded("Restart until serving", restart.seconds));
        self.add(Figure::new("  its writes, Leases aside", writes, "writes").target(Target::AtMost(0.0)));

        self.say("a second replica takes over");
        nodes::set_cordon(&load.host, true).await?;
        let takeover = watching::takeover(&self.syncer, pods).await?;
        self.add(bounded("Takeover, beyond the Lease's wait", takeover));
        nodes::set_cordon(&load.host, false).await?;
        self.syncer = Replica::only();
        load.single(&load.tenants[0]).await.context("the syncer does not serve after the takeover")?;
        watching::next_scan(&self.syncer).await.map(drop)
    }
}
