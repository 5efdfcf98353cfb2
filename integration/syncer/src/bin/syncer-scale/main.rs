//! Real syncers among stand-in apiservers and nodes, a thousand tenants strong. docs/performance.md explains each figure.

mod replicas;
mod serve;
mod unused_kinds;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use stand_in_apiserver::{Nodes, Tenant, World, pod};
use tokio::task::JoinSet;
use tokio::time::sleep;
use vc_harness::bench::{Figure, Table, Target};

use crate::replicas::Replicas;

/// For a smaller run. The other size is a tenth of it.
const TENANTS: &str = "SYNCER_SCALE_TENANTS";
const PODS_PER_TENANT: usize = 100;
const NODES_PER_TENANT: usize = 5;
/// One scan falls into it.
const IDLE: Duration = Duration::from_secs(30);
/// How often a kubelet writes its Node when nothing has changed.
const NODE_REPORT: Duration = Duration::from_secs(300);
const PATIENCE: Duration = Duration::from_secs(900);
const MIB: f64 = 1024.0 * 1024.0;

struct Fleet {
    world: Arc<World>,
    tenants: Vec<Tenant>,
    _tasks: JoinSet<()>,
}

/// Of replicas that have nothing to do.
struct Idle {
    largest_mebibytes: f64,
    millicores: f64,
    writes_a_second: f64,
    writes_to_tenants: f64,
}

struct Costs {
    first_sync_cpu_seconds: f64,
    one: Idle,
    four: Idle,
}

#[tokio::main]
async fn main() -> Result<()> {
    let settings = PathBuf::from(std::env::args_os().nth(1).context("usage: syncer-scale SETTINGS_FILE [grants]")?);
    let mut table = Table::new("syncer among stand-ins");
    if std::env::args().nth(2).is_some_and(|part| part == "grants") {
        unused_kinds::figures(&settings).await?.into_iter().for_each(|figure| table.add(figure));
        println!("{table}");
        return Ok(());
    }
    let tenants: usize = std::env::var(TENANTS).map_or(Ok(1000), |text| text.parse()).context(TENANTS)?;
    let (small, large) = (measure(tenants / 10, &settings).await?, measure(tenants, &settings).await?);

    let size = format!("{tenants} tenants, {} pods, {} nodes", tenants * PODS_PER_TENANT, tenants * NODES_PER_TENANT);
    let mut in_proportion = |name: &str, unit, value: fn(&Costs) -> f64| {
        table.add(
            Figure::new(name, value(&large), unit).baseline("a tenth", value(&small)).target(Target::AtMostTimes(10.0)),
        );
    };
    in_proportion(&format!("CPU to sync {size}"), "s", |costs| costs.first_sync_cpu_seconds);
    in_proportion("One replica: memory", "MiB", |costs| costs.one.largest_mebibytes);
    in_proportion("One replica: idle CPU", "millicores", |costs| costs.one.millicores);
    in_proportion("One replica: idle writes", "a second", |costs| costs.one.writes_a_second);
    in_proportion("Four replicas: memory of the largest", "MiB", |costs| costs.four.largest_mebibytes);
    in_proportion("Four replicas: idle CPU of all", "millicores", |costs| costs.four.millicores);
    let share = Figure::new("Memory of the largest of four", large.four.largest_mebibytes, "MiB");
    table.add(share.baseline("one replica", large.one.largest_mebibytes).target(Target::AtMostTimes(0.35)));
    let writes = large.one.writes_to_tenants + large.four.writes_to_tenants;
    table.add(Figure::new("Idle writes to tenants", writes, "writes").target(Target::AtMost(0.0)));
    println!("{table}");
    Ok(())
}

async fn measure(tenants: usize, settings: &Path) -> Result<Costs> {
    let started = Instant::now();
    let say = |step: &str| eprintln!("syncer-scale: {tenants} tenants, {:3} s: {step}", started.elapsed().as_secs());
    let fleet = Fleet::start(tenants).await?;
    say("one replica");
    let replicas = Replicas::start(1, &fleet.world, settings)?;
    fleet.await_pods().await?;
    replicas.await_even_shares(tenants).await?;
    let first_sync_cpu_seconds = replicas.cpu_seconds();
    say("idling");
    let one = fleet.idle(&replicas).await;
    replicas.stop()?;

    say("four replicas");
    let replicas = Replicas::start(4, &fleet.world, settings)?;
    replicas.await_even_shares(tenants).await?;
    say("idling");
    let four = fleet.idle(&replicas).await;
    replicas.stop()?;
    Ok(Costs { first_sync_cpu_seconds, one, four })
}

impl Fleet {
    async fn start(count: usize) -> Result<Self> {
        let mut tasks = JoinSet::new();
        let world = serve::on_loopback(&mut tasks).await?;
        let nodes = Arc::new(Nodes::register(&world.host, count * NODES_PER_TENANT));
        let tenants: Vec<_> = (0..count).map(|index| world.add_tenant(&format!("tenant-{index}"))).collect();
        for tenant in &tenants {
            (0..PODS_PER_TENANT).for_each(|index| drop(tenant.create("pods", pod(&format!("web-{index}"), 3607))));
        }
        let scheduler = nodes.clone();
        tasks.spawn(async move { scheduler.run().await });
        let mut clock = tokio::time::interval(NODE_REPORT / u32::try_from(count * NODES_PER_TENANT)?);
        tasks.spawn(async move {
            for index in 0..usize::MAX {
                clock.tick().await;
                nodes.heartbeat(index);
            }
        });
        Ok(Self { world, tenants, _tasks: tasks })
    }

    async fn await_pods(&self) -> Result<()> {
        let started = Instant::now();
        for (tenant, index) in self.tenants.iter().flat_map(|it| (0..PODS_PER_TENANT).map(move |index| (it, index))) {
            let name = format!("web-{index}");
            while tenant.get("pods", "default", &name).is_none_or(|pod| pod["status"]["phase"] != "Running") {
                ensure!(started.elapsed() < PATIENCE, "{name} of {} does not run", tenant.name);
                sleep(Duration::from_millis(500)).await;
            }
        }
        Ok(())
    }

    /// Those to the super cluster and those to tenants, as the stand-ins counted them.
    fn writes(&self) -> (f64, f64) {
        let to_tenants: usize = self.tenants.iter().flat_map(|tenant| tenant.writes().into_values()).sum();
        (self.world.host.writes().values().sum::<usize>() as f64, to_tenants as f64)
    }

    async fn idle(&self, replicas: &Replicas) -> Idle {
        let (cpu, before) = (replicas.cpu_seconds(), self.writes());
        sleep(IDLE).await;
        let (after, seconds) = (self.writes(), IDLE.as_secs_f64());
        Idle {
            largest_mebibytes: replicas.largest_memory() / MIB,
            millicores: (replicas.cpu_seconds() - cpu) / seconds * 1e3,
            writes_a_second: (after.0 - before.0 + after.1 - before.1) / seconds,
            writes_to_tenants: after.1 - before.1,
        }
    }
}
