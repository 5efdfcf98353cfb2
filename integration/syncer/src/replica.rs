//! The syncer's replicas, seen from outside.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use vc_harness::{Cluster, Process, SYSTEM_NAMESPACE, eventually};

use crate::client::items;

const ADMIN_PORT: u16 = 8080;

#[derive(Clone, Debug)]
pub struct Replica {
    pub pod: String,
    uid: String,
    pub address: String,
}

impl Replica {
    /// Waits until there are exactly this many, all ready.
    #[track_caller]
    pub fn all<const COUNT: usize>() -> [Self; COUNT] {
        let system = Cluster::super_cluster().within(SYSTEM_NAMESPACE);
        eventually(&format!("{COUNT} ready replicas of the syncer"), || {
            let pods = system.try_get("pods")?;
            let text = |value: &serde_json::Value| value.as_str().unwrap_or_default().to_owned();
            let mut replicas = Vec::new();
            for pod in items(&pods["items"]) {
                let (metadata, status) = (&pod["metadata"], &pod["status"]);
                let name = text(&metadata["name"]);
                if !name.starts_with("vc-syncer-") {
                    continue;
                }
                if status["containerStatuses"][0]["ready"] != true || !metadata["deletionTimestamp"].is_null() {
                    return Err(format!("{name} is not ready"));
                }
                replicas.push(Self { pod: name, uid: text(&metadata["uid"]), address: text(&status["podIP"]) });
            }
            replicas.try_into().map_err(|replicas| format!("there are {replicas:?}"))
        })
    }

    #[track_caller]
    pub fn only() -> Self {
        let [only] = Self::all();
        only
    }

    pub fn process(&self) -> Option<Process> {
        Process::in_pod(&self.uid, "vc-syncer")
    }

    pub fn metrics(&self) -> io::Result<Metrics> {
        Metrics::of(&self.address, ADMIN_PORT)
    }
}

/// Another number of replicas than the lab's one, until this is dropped.
#[must_use = "the lab's one replica is back when this is dropped"]
pub struct Scaled(());

impl Scaled {
    pub fn to(replicas: usize) -> Self {
        scale(replicas);
        Self(())
    }
}

impl Drop for Scaled {
    fn drop(&mut self) {
        scale(1);
        if !std::thread::panicking() {
            Replica::only();
        }
    }
}

fn scale(replicas: usize) {
    let system = Cluster::super_cluster().within(SYSTEM_NAMESPACE);
    system.kubectl(&["scale", "deployment/vc-syncer", &format!("--replicas={replicas}")]);
}

pub struct Metrics(String);

impl Metrics {
    pub fn of(address: &str, port: u16) -> io::Result<Self> {
        let mut stream = TcpStream::connect((address, port))?;
        stream.set_read_timeout(Some(Duration::from_secs(30)))?;
        stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n")?;
        let mut answer = String::new();
        stream.read_to_string(&mut answer)?;
        if answer.contains("\nsyncer_tenants ") { Ok(Self(answer)) } else { Err(io::Error::other(answer)) }
    }

    /// The series of this name, each as its labels' text and its value.
    pub fn series(&self, name: &str) -> impl Iterator<Item = (&str, f64)> {
        self.0.lines().filter_map(move |line| {
            let (labels, value) = line.strip_prefix("syncer_")?.strip_prefix(name)?.rsplit_once(' ')?;
            (labels.is_empty() || labels.starts_with('{')).then_some((labels, value.parse().ok()?))
        })
    }

    /// The sum of the series of this name that have a label with each of these values.
    pub fn sum(&self, name: &str, values: &[&str]) -> f64 {
        let has_all = |labels: &str| values.iter().all(|value| labels.contains(&format!("=\"{value}\"")));
        self.series(name).filter(|(labels, _)| has_all(labels)).fold(0.0, |sum, (_, value)| sum + value)
    }

    /// Every write but those of Leases, which are heartbeats.
    pub fn writes(&self) -> f64 {
        self.sum("writes_total", &[]) - self.sum("writes_total", &["Lease"])
    }
}
