//! What ten kinds that are granted and not used add to an idle tenant.

use std::path::Path;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use stand_in_apiserver::{crd, grant};
use tokio::task::JoinSet;
use tokio::time::sleep;
use vc_harness::bench::{Figure, Target};

use crate::replicas::Replicas;
use crate::{IDLE, serve};

const KINDS: usize = 10;
const TENANTS: usize = 200;

/// Bytes, and CPU seconds a second.
struct Cost(f64, f64);

pub async fn figures(settings: &Path) -> Result<[Figure; 2]> {
    let (process, plain, granted) =
        (idle(1, 0, settings).await?, idle(TENANTS, 0, settings).await?, idle(TENANTS, KINDS, settings).await?);
    let figure = |name, unit, value: fn(&Cost) -> f64| {
        let [with, without] = [&granted, &plain].map(|all| (value(all) - value(&process)) / (TENANTS - 1) as f64);
        Figure::new(name, with, unit).baseline("without them", without).target(Target::AtMostTimes(1.25))
    };
    Ok([
        figure("Memory per idle tenant with ten unused kinds", "KB", |it| it.0 / 1e3),
        figure("CPU per idle tenant with ten unused kinds", "millicores", |it| it.1 * 1e3),
    ])
}

/// Of one replica, whose tenants have no pod.
async fn idle(tenants: usize, kinds: usize, settings: &Path) -> Result<Cost> {
    eprintln!("syncer-scale: {tenants} idle tenants with {kinds} granted kinds");
    let mut tasks = JoinSet::new();
    let world = serve::on_loopback(&mut tasks).await?;
    let all: Vec<_> = (0..tenants).map(|index| world.add_tenant(&format!("tenant-{index}"))).collect();
    let define = |index| world.host.create("customresourcedefinitions", crd(&format!("Kind{index}")));
    let down: Value = (0..kinds).map(|index| json!({"crd": define(index)["metadata"]["name"]})).collect();
    if kinds > 0 {
        world.host.create("tenantgrants", grant("all", json!({"tenants": ["*/*"], "down": down})));
    }
    let replica = Replicas::start(1, &world, settings)?;
    replica.await_even_shares(tenants).await?;
    ensure!(all.iter().all(|it| it.count("customresourcedefinitions", "") == kinds), "a tenant lacks a CRD");
    let before = replica.cpu_seconds();
    sleep(IDLE).await;
    let cost = Cost(replica.largest_memory(), (replica.cpu_seconds() - before) / IDLE.as_secs_f64());
    replica.stop()?;
    Ok(cost)
}
