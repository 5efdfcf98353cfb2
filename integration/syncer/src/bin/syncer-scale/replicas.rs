//! Processes of the real syncer.

use std::path::Path;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rustix::process::Signal;
use stand_in_apiserver::{SYSTEM_NAMESPACE, World};
use syncer_integration::Metrics;
use tempfile::NamedTempFile;
use tokio::time::sleep;
use vc_harness::{Process, free_port};

use crate::PATIENCE;

/// For how many seconds in a row nothing may be queued or change hands.
const CALM_SECONDS: usize = 8;

pub struct Replicas {
    /// Each with its admin port.
    running: Vec<(Child, u16)>,
    _kubeconfig: NamedTempFile,
}

impl Replicas {
    pub fn start(count: usize, world: &World, settings: &Path) -> Result<Self> {
        let kubeconfig = NamedTempFile::new()?;
        std::fs::write(&kubeconfig, world.kubeconfig("super"))?;
        let mut running = Vec::new();
        for index in 0..count {
            let admin_port = free_port();
            let mut syncer = Command::new(std::env::current_exe()?.with_file_name("vc-syncer"));
            syncer.env("KUBECONFIG", kubeconfig.path()).arg("--settings").arg(settings);
            syncer.args([format!("--name=syncer-{index}-of-{count}"), format!("--namespace={SYSTEM_NAMESPACE}")]);
            syncer.args([format!("--port={}", free_port()), format!("--admin-port={admin_port}")]);
            running.push((syncer.args(["--address=127.0.0.1", "--log-level=error"]).spawn()?, admin_port));
        }
        Ok(Self { running, _kubeconfig: kubeconfig })
    }

    fn processes(&self) -> impl Iterator<Item = Process> {
        self.running.iter().map(|(child, _)| Process::with_id(child.id()))
    }

    pub fn cpu_seconds(&self) -> f64 {
        self.processes().map(Process::cpu_seconds).sum()
    }

    pub fn largest_memory(&self) -> f64 {
        self.processes().map(|process| process.memory("VmRSS")).fold(0.0, f64::max)
    }

    /// Waits until the replicas have shared the tenants out, and have done all that there was to do.
    pub async fn await_even_shares(&self, tenants: usize) -> Result<()> {
        let (started, mut calm, mut earlier) = (Instant::now(), 0, Vec::new());
        while calm < CALM_SECONDS {
            sleep(Duration::from_secs(1)).await;
            let all: Vec<_> =
                self.running.iter().filter_map(|(_, port)| Metrics::of("127.0.0.1", *port).ok()).collect();
            let each = |name| all.iter().map(move |metrics| metrics.sum(name, &[]));
            let now: Vec<f64> = each("tenants").chain(each("listed_objects_total")).collect();
            let is_shared = each("tenants").sum::<f64>() == tenants as f64 && each("tenants").all(|held| held > 0.0);
            let is_calm = all.len() == self.running.len() && is_shared && each("queued").sum::<f64>() == 0.0;
            ensure!(started.elapsed() < PATIENCE, "the replicas don't settle: {now:?}");
            calm = if is_calm && now == earlier { calm + 1 } else { 0 };
            earlier = now;
        }
        Ok(())
    }

    /// Lets them give up their Leases.
    pub fn stop(mut self) -> Result<()> {
        self.processes().try_for_each(|process| process.signal(Signal::TERM))?;
        self.running.drain(..).try_for_each(|(mut child, _)| Ok(child.wait().map(drop)?))
    }
}

impl Drop for Replicas {
    fn drop(&mut self) {
        for (child, _) in &mut self.running {
            let _ = child.kill().and_then(|()| child.wait());
        }
    }
}
