//! Ways of creating pods: one at a time, and in bursts.

use std::cell::Cell;
use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::json;
use syncer_integration::{Client, items};
use tokio::time::sleep;
use vc_harness::{Cluster, Tenant};

use crate::nodes;
use crate::pods::{self, Place, Pod, Timeline, Times};
use crate::usage::{Meter, Spent};

/// Requests in flight during a burst, over all tenants. The direct run has as many.
const CLIENTS: usize = 32;
const QUIET_INTERVAL: Duration = Duration::from_secs(2);
const BUSY_INTERVAL: Duration = Duration::from_millis(250);

pub struct Load {
    pub timeline: Arc<Timeline>,
    pub host: Client,
    /// One namespace in each tenant. The first tenant is the quiet one.
    pub tenants: Vec<Place>,
    /// As many namespaces of the super cluster.
    pub direct: Vec<Place>,
}

/// What bursts have taken so far.
#[derive(Clone, Default)]
pub struct Bursts {
    pub pods: usize,
    pub spent: Spent,
}

/// A background task's failure would otherwise show only as a stall.
fn spawn(task: impl Future<Output = Result<()>> + Send + 'static) {
    tokio::spawn(async { task.await.unwrap_or_else(|error| eprintln!("syncer-bench: {error:#}")) });
}

async fn place(client: &Client, namespace: String) -> Result<Place> {
    let labels = json!({"pod-security.kubernetes.io/enforce": "baseline"});
    client.create("/api/v1/namespaces", &json!({"metadata": {"name": namespace, "labels": labels}})).await?;
    let account = format!("/api/v1/namespaces/{namespace}/serviceaccounts/default");
    let exists = async {
        while client.get(&account).await.is_err() {
            sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::time::timeout(vc_harness::DEADLINE, exists).await?;
    Ok(Place { client: client.clone(), namespace })
}

impl Load {
    pub async fn prepare(tenants: &[Tenant]) -> Result<Self> {
        let host = Client::new(&Cluster::super_cluster()).await?;
        nodes::register(&host).await?;
        spawn(nodes::heartbeat(host.clone()));
        let mut load = Self { timeline: Arc::default(), host, tenants: Vec::new(), direct: Vec::new() };
        let run = std::process::id();
        for (index, tenant) in tenants.iter().enumerate() {
            let own = place(&Client::new(tenant).await?, format!("bench-{run}")).await?;
            let timeline = load.timeline.clone();
            spawn(pods::watch(own.client.clone(), own.pods(), Arc::new(move |pod| timeline.note_original(pod))));
            load.tenants.push(own);
            load.direct.push(place(&load.host, format!("direct-{run}-{index}")).await?);
        }

        let (host, timeline, marked) = (load.host.clone(), load.timeline.clone(), Mutex::new(HashSet::new()));
        let take = move |pod: &Pod| {
            if pod.metadata.namespace.starts_with("direct-") {
                timeline.note_original(pod);
            } else {
                timeline.note_copy(pod);
            }
            let is_new = || marked.lock().is_ok_and(|mut marked| marked.insert(pod.metadata.name.clone()));
            if pod.spec.node_name.is_some() && !pod.is_ready() && is_new() {
                spawn(nodes::mark_ready(host.clone(), pod.clone()));
            }
        };
        spawn(pods::watch(load.host.clone(), "/api/v1/pods".into(), Arc::new(take)));
        // The watches start from the present, so they come before the first pod.
        sleep(Duration::from_secs(2)).await;
        Ok(load)
    }

    /// Creates a pod, and waits until it is Ready and the machine is idle again.
    pub async fn single(&self, place: &Place) -> Result<Times> {
        let name = self.timeline.create(place).await?;
        self.timeline.ready(std::slice::from_ref(&name)).await?;
        sleep(Duration::from_millis(20)).await;
        Ok(self.timeline.times(&name))
    }

    /// Creates pods as fast as the apiservers take them, until `bursts` has `total` that are Ready. All the while the
    /// first place gets a pod now and then; the times of those are returned.
    pub async fn burst(&self, places: &[Place], total: usize, bursts: &mut Bursts) -> Result<Vec<Times>> {
        self.burst_beside(QUIET_INTERVAL, places, total, bursts).await
    }

    /// The same with only two loud places, and four pods a second in the first.
    pub async fn narrow_burst(&self, places: &[Place], total: usize) -> Result<Vec<Times>> {
        self.burst_beside(BUSY_INTERVAL, &places[..3], total, &mut Bursts::default()).await
    }

    async fn burst_beside(
        &self,
        interval: Duration,
        places: &[Place],
        total: usize,
        bursts: &mut Bursts,
    ) -> Result<Vec<Times>> {
        let (quiet, loud) = (&places[0], &places[1..]);
        let (meter, before) = (Meter::start(), self.timeline.created());
        let creations = stream::iter(loud.iter().cycle().take(total.saturating_sub(bursts.pods)))
            .map(|place| self.timeline.create(place))
            .buffer_unordered(CLIENTS);
        let over = Cell::new(false);
        let flood = async {
            self.timeline.ready(&creations.try_collect::<Vec<_>>().await?).await?;
            over.set(true);
            Ok(())
        };
        // On the clock, whatever became of the pods before, so that a stall counts once for each pod that it delays.
        let ticks = stream::unfold(tokio::time::interval(interval), async |mut clock| {
            clock.tick().await;
            (!over.get()).then_some(((), clock))
        });
        let trickle = ticks.map(|()| self.timeline.create(quiet)).buffer_unordered(CLIENTS).try_collect::<Vec<_>>();
        let ((), names) = tokio::try_join!(flood, trickle)?;
        self.timeline.ready(&names).await?;
        meter.add_to(&mut bursts.spent);
        bursts.pods += self.timeline.created() - before;
        Ok(names.iter().map(|name| self.timeline.times(name)).collect())
    }

    /// Removes the pods and the stand-in nodes. The tenants stay, for the next run.
    pub async fn clean_up(&self) -> Result<()> {
        for place in self.tenants.iter().chain(&self.direct) {
            // One by one: deleting a large collection outlasts the apiserver's limit for a request.
            let list = place.client.get(&place.pods()).await?;
            for name in items(&list["items"]).iter().filter_map(|pod| pod["metadata"]["name"].as_str()) {
                place.client.delete_now(&format!("{}/{name}", place.pods())).await?;
            }
            place.client.delete_now(&format!("/api/v1/namespaces/{}", place.namespace)).await?;
        }
        nodes::remove(&self.host).await
    }
}
