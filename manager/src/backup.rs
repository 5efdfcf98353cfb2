//! Takes the snapshots that `spec.backup` asks for. See docs/backups.md.
//!
//! A pass says in the status when one is due, and this says there that it has begun, for which a pass starts a sleeping
//! tenant's etcd. So a manager that is killed leaves one that is still due.

mod schedule;
mod volumes;

use std::collections::HashSet;
use std::time::Duration;

use anyhow::{Context, ensure};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::api::{Patch, PatchParams};
use kube::runtime::reflector;
use kube::{Api, ResourceExt};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout};
use vc_snapshot::Source;
use vc_snapshot::etcd::Etcd;
use vc_snapshot::names::{self, EXTENSION};
use vc_snapshot::settings::Settings;
use vc_snapshot::store::{Location, Store};
use vc_tenancy::VirtualCluster;
use vc_tenancy::control_plane::SIGNING_KEYS;
use vc_tenancy::pod::is_ready;

pub use self::schedule::status;
use self::schedule::{is_wanted, waiting_since};
use self::volumes::Volumes;
use crate::halt::During;
use crate::manager::Manager;
use crate::root::Root;
use crate::{etcd_member, namespaces};

const AT_ONCE: usize = 4;
const POLL: Duration = Duration::from_secs(2);
const ETCD_PATIENCE: Duration = Duration::from_mins(3);
const DEADLINE: Duration = Duration::from_hours(1);
const MAX_ERROR: usize = 1024;

pub async fn run(manager: &Manager, tenants: reflector::Store<VirtualCluster>) {
    let Some(settings) = &manager.policy.backup else { return std::future::pending().await };
    let (mut running, mut busy, mut polls) = (FuturesUnordered::new(), HashSet::new(), tokio::time::interval(POLL));
    loop {
        tokio::select! {
            Some(uid) = running.next() => drop(busy.remove(&uid)),
            _ = polls.tick() => {
                let now = Timestamp::now();
                let mut due = tenants.state_filter(|vc| waiting_since(vc, now).is_some() && !busy.contains(&vc.uid()));
                due.sort_by_key(|vc| waiting_since(vc, now));
                for vc in due.into_iter().take(AT_ONCE - busy.len()) {
                    busy.insert(vc.uid());
                    running.push(async move {
                        if let Err(error) = attempt(manager, settings, &vc).await {
                            tracing::warn!(tenant = vc.reference(), error = format!("{error:#}"), "a backup failed");
                        }
                        vc.uid()
                    });
                }
            }
        }
    }
}

async fn attempt(manager: &Manager, settings: &Settings, cached: &VirtualCluster) -> anyhow::Result<()> {
    let api = Api::<VirtualCluster>::namespaced(manager.client.clone(), &cached.namespace().unwrap_or_default());
    let report = async |backup: Value| {
        let patch = Patch::Merge(json!({"metadata": {"uid": cached.uid()}, "status": {"backup": backup}}));
        api.patch_status(&cached.name_any(), &PatchParams::default(), &patch).await.during("write the status")
    };
    // The cache may not show yet that the last one has ended.
    let vc = api.get(&cached.name_any()).await.during("read the VirtualCluster")?;
    if waiting_since(&vc, Timestamp::now()).is_none() {
        return Ok(());
    }
    let vc = report(json!({"startedAt": Time(Timestamp::now())})).await?;
    let name = vc.name_any();
    let outcome = tokio::select! {
        outcome = timeout(DEADLINE, back_up(manager, settings, &vc)) => outcome.context("it took too long").flatten(),
        () = called_off(&api, &name) => return Ok(()),
    };
    match outcome {
        Ok((taken_at, file)) => {
            tracing::info!(tenant = vc.reference(), %file, "backed up");
            let mut done = json!({"startedAt": null, "dueAt": null, "failedAt": null, "error": null});
            (done["lastSuccess"], done["lastSnapshot"]) = (json!(Time(taken_at)), json!(file.to_string()));
            Ok(report(done).await.map(drop)?)
        }
        Err(error) => {
            let mut why = format!("{error:#}");
            why.truncate(why.floor_char_boundary(MAX_ERROR));
            report(json!({"startedAt": null, "failedAt": Time(Timestamp::now()), "error": why})).await?;
            Err(error)
        }
    }
}

/// A pass does that when the tenant is stopped or its schedule changes, and then stops a sleeping one's etcd.
async fn called_off(api: &Api<VirtualCluster>, name: &str) {
    let has_begun = |vc: &VirtualCluster| vc.backup().is_some_and(|backup| backup.started_at.is_some());
    while api.get_opt(name).await.map_or(true, |vc| vc.as_ref().is_some_and(has_begun)) {
        sleep(POLL).await;
    }
}

async fn back_up(manager: &Manager, settings: &Settings, vc: &VirtualCluster) -> anyhow::Result<(Timestamp, Location)> {
    let (uid, namespace) = (vc.uid().unwrap_or_default(), vc.namespace().unwrap_or_default());
    let folder = settings.folder(&namespace, &vc.name_any());
    let file_of = |backup: &str| folder.child(&format!("{backup}{EXTENSION}"));
    let store = Store::new(&folder, std::env::vars().chain(settings.variables()), &settings.certificate_authority)?;
    // First, so that storage that is away costs no snapshots of volumes.
    let files = store.list(&folder).await.with_context(|| format!("can't list {folder}"))?;
    let earlier: Vec<&str> = files.iter().filter_map(|it| names::own_backup(it.location.file_name(), &uid)).collect();
    let volumes = Volumes::new(&manager.client, vc, &settings.volume_snapshot_classes);
    // Those of attempts that failed. An older one may belong to a file in storage that the chart named before.
    let last_good = vc.backup().and_then(|it| it.last_success.as_ref()).map(|time| names::backup(time.0, &uid));
    volumes.delete(|backup| Some(backup) > last_good.as_deref() && !earlier.contains(&backup)).await?;

    let root = namespaces::find_root(manager, vc).await?.context("the tenant has no root namespace")?;
    let (etcd, taken_at) = (connect(&root).await?, Timestamp::now());
    let name = names::backup(taken_at, &uid);
    volumes.snapshot(&name).await?;
    let mut signing_keys = Vec::new();
    for secret in SIGNING_KEYS {
        signing_keys.push(root.api::<Secret>().get(secret).await.during("read the tenant's keys")?);
    }
    // Minutes may have passed, and a half-restored etcd would look whole.
    let now = Api::namespaced(manager.client.clone(), &namespace).get(&vc.name_any()).await;
    ensure!(is_wanted(&now.during("read the VirtualCluster")?), "the tenant was stopped meanwhile");
    let (source, file) = (Source { vc, etcd, signing_keys, taken_at, backup: Some(name.clone()) }, file_of(&name));
    let uploaded = store.upload(source, &settings.recipients, &file).await;
    uploaded.with_context(|| format!("nothing was written to {file}"))?;

    let tidy = async {
        let keep = vc.spec.backup.as_ref().map_or(u16::MAX, |backup| backup.keep);
        for old in names::surplus(earlier, &name, keep) {
            if !volumes.is_awaited(old).await? {
                volumes.delete(|backup| backup == old).await?;
                store.delete(&file_of(old)).await?;
            }
        }
        anyhow::Ok(())
    };
    // The snapshot is good all the same, and the next one tries again.
    if let Err(error) = tidy.await {
        tracing::warn!(tenant = vc.reference(), error = format!("{error:#}"), "can't delete old backups");
    }
    Ok((taken_at, file))
}

/// To any member, once one runs.
async fn connect(root: &Root) -> anyhow::Result<Etcd> {
    let (certificate, deadline) = (etcd_member::client_certificate(root).await?, Instant::now() + ETCD_PATIENCE);
    loop {
        let attempt = async {
            let pods = etcd_member::pods(root).await?;
            let ready = pods.iter().find(|pod| is_ready(pod));
            etcd_member::connect(ready.context("no member of the tenant's etcd is ready")?, &certificate).await
        };
        match attempt.await {
            Err(_) if Instant::now() < deadline => sleep(POLL).await,
            outcome => return outcome,
        }
    }
}
