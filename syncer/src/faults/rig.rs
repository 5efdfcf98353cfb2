//! Replicas, and the stand-ins around them.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use http::Request;
use kube::client::Body;
use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::{Value, json};
use stand_in_apiserver::{Nodes, SYSTEM_NAMESPACE, Tenant, Unreachable, World};
use syncer_cache::api::Fence;
use syncer_engine::Engine;
use syncer_engine::metrics::Metrics;
use syncer_translate::testing::settings;
use tokio::net::TcpListener;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use vc_daemon::Readiness;
use vc_tenancy::{keys, syncer_lease};

use crate::replica::{self, Replica};

/// Of every request, so that the order of things shows in the time.
pub const LATENCY: Duration = Duration::from_millis(5);

pub struct Rig {
    world: Arc<World>,
    pub nodes: Arc<Nodes>,
    scheduler: Option<AbortOnDropHandle<()>>,
}

pub struct Syncer {
    pub engine: Arc<Engine>,
    /// Whether its requests get nowhere.
    is_cut_off: Arc<AtomicBool>,
    stop: CancellationToken,
    task: AbortOnDropHandle<()>,
}

impl Rig {
    pub fn new() -> Self {
        let mut rig = Self::without_scheduler();
        rig.start_scheduler();
        rig
    }

    pub fn without_scheduler() -> Self {
        let world = World::new("https://stand-in");
        Self { nodes: Nodes::register(&world.host, 3).into(), world, scheduler: None }
    }

    pub fn start_scheduler(&mut self) {
        let nodes = self.nodes.clone();
        self.scheduler = Some(AbortOnDropHandle::new(tokio::spawn(async move { nodes.run().await })));
    }

    pub async fn syncer(&self, name: &str) -> Syncer {
        let (world, is_cut_off) = (self.world.clone(), Arc::<AtomicBool>::default());
        let kubeconfig = Kubeconfig::from_yaml(&world.kubeconfig("super")).unwrap();
        let (listener, cut) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), is_cut_off.clone());
        let replica = Replica {
            name: name.to_owned(),
            address: listener.local_addr().unwrap(),
            config: kube::Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await.unwrap(),
            connect: Arc::new(move |config, fence| Ok(client(world.clone(), config, fence, cut.clone()))),
            engine: replica::engine(settings(json!({})), SYSTEM_NAMESPACE.into(), Metrics::default()),
            listener: listener.into(),
            readiness: Readiness::default(),
        };
        let (engine, stop) = (replica.engine.clone(), CancellationToken::new());
        let signal = stop.clone();
        let task = AbortOnDropHandle::new(tokio::spawn(async move { replica.run(&signal).await.unwrap() }));
        Syncer { engine, is_cut_off, stop, task }
    }

    /// A tenant that a running syncer has set up.
    pub async fn tenant(&self, name: &str) -> Tenant {
        let tenant = self.add_tenant(name);
        until("the tenant to be set up", || self.report(&tenant)[keys::USAGE].is_string()).await;
        sleep(Duration::from_secs(1)).await;
        tenant
    }

    pub fn lease(&self, tenant: &Tenant) -> Value {
        self.host.get("leases", SYSTEM_NAMESPACE, &syncer_lease(&tenant.uid)).unwrap_or_default()
    }

    pub fn report(&self, tenant: &Tenant) -> Value {
        self.lease(tenant)["metadata"]["annotations"].clone()
    }

    /// That of an object in `default`.
    pub fn copy(&self, tenant: &Tenant, plural: &str, name: &str) -> Option<Value> {
        self.host.get(plural, &tenant.super_namespace("default"), name)
    }

    pub fn edit_cluster(&self, tenant: &Tenant, edit: impl FnOnce(&mut Value)) {
        assert!(self.host.edit("virtualclusters", "default", &tenant.name, edit));
    }

    /// Creates a pod with a token of ten minutes, and returns the UID of its copy once it runs.
    pub async fn run_pod(&self, tenant: &Tenant, name: &str) -> Value {
        tenant.create("pods", stand_in_apiserver::pod(name, 600));
        until("the pod to run", || is_running(tenant, name)).await;
        self.copy(tenant, "pods", name).unwrap()["metadata"]["uid"].clone()
    }
}

impl Deref for Rig {
    type Target = World;

    fn deref(&self) -> &World {
        &self.world
    }
}

impl Syncer {
    pub fn set_cut_off(&self, is_cut_off: bool) {
        self.is_cut_off.store(is_cut_off, Relaxed);
    }

    pub async fn stop(self) {
        self.stop.cancel();
        self.task.await.unwrap();
    }

    /// How many jobs of a kind have succeeded.
    pub fn jobs(&self, kind: &'static str) -> u64 {
        self.engine.platform.metrics.reconciles.get_or_create(&[("kind", kind), ("outcome", "ok")]).get()
    }
}

fn client(world: Arc<World>, config: &kube::Config, fence: Option<Fence>, is_cut_off: Arc<AtomicBool>) -> kube::Client {
    let prefix = config.cluster_url.path().to_owned();
    let service = tower::service_fn(move |request: Request<Body>| {
        let may_send = !is_cut_off.load(Relaxed) && fence.as_ref().is_none_or(Fence::is_open);
        let (world, uri) = (world.clone(), format!("{prefix}{}", request.uri()));
        async move {
            let (head, body) = request.into_parts();
            let body = body.collect_bytes().await.unwrap();
            sleep(LATENCY).await;
            if may_send { world.answer(&head.method, &uri, &body).await } else { Err(Unreachable) }
        }
    });
    kube::Client::new(service, "default")
}

pub fn is_running(tenant: &Tenant, pod: &str) -> bool {
    tenant.get("pods", "default", pod).is_some_and(|pod| pod["status"]["phase"] == "Running")
}

pub fn config_map(name: &str, value: &str) -> Value {
    json!({"metadata": {"namespace": "default", "name": name}, "data": {"key": value}})
}

pub async fn pass(seconds: u64) {
    sleep(Duration::from_secs(seconds)).await;
}

/// Returns how long it took by the paused clock, which counts requests and timers but no work.
pub async fn until(what: &str, holds: impl Fn() -> bool) -> Duration {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < Duration::from_secs(120), "timed out waiting for {what}");
        sleep(LATENCY.max(started.elapsed() / 20)).await;
    }
    started.elapsed()
}
