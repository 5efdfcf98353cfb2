//! The pods that send and take the doctor's packets. They run `vc-syncer probe`, from the product's image.

use std::fmt::{self, Debug};
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use k8s_openapi::api::core::v1::{Event, Pod};
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::api::{AttachParams, DeleteParams, ListParams, PostParams};
use kube::{Api, Client, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncReadExt};
use vc_tenancy::pod::is_ready;

use crate::api::Explain;

/// On everything that the doctor makes, with the name of one visit as its value.
pub const LABEL: &str = "tenancy.x-k8s.io/doctor";
const PROGRAM: [&str; 2] = ["vc-syncer", "probe"];
const PORT: u16 = 8080;
/// After this a probe ends by itself, in case the doctor was killed.
const LIFETIME: SignedDuration = SignedDuration::from_mins(15);
const START_DEADLINE: Duration = Duration::from_secs(120);
const COMMAND_DEADLINE: Duration = Duration::from_secs(60);
const PAUSE: Duration = Duration::from_millis(250);
const MAX_OUTPUT: u64 = 64 << 10;

/// A pod that listens, as the super cluster has it.
pub struct Probe {
    pods: Api<Pod>,
    pod: Pod,
    owner: String,
    pub addresses: Vec<SocketAddr>,
}

/// It meets `restricted` and any quota's demand for sizes, and prefers a node that has no other probe of its visit.
pub fn manifest(name: &str, visit: &str, image: &str, runtime_class: Option<&str>) -> Value {
    let apart = json!({"labelSelector": {"matchLabels": {LABEL: visit}}, "topologyKey": "kubernetes.io/hostname"});
    let apart = json!([{"weight": 100, "podAffinityTerm": apart}]);
    let container = json!({
        "name": "probe",
        "image": image,
        "imagePullPolicy": "IfNotPresent",
        "command": PROGRAM,
        "args": ["listen", PORT.to_string()],
        "resources": {"requests": {"cpu": "10m", "memory": "16Mi"}, "limits": {"cpu": "500m", "memory": "64Mi"}},
        "securityContext": vc_tenancy::restricted_security_context(),
    });
    json!({
        "metadata": {"name": name, "labels": {LABEL: visit}},
        "spec": {
            "containers": [container],
            "runtimeClassName": runtime_class,
            "restartPolicy": "Never",
            "activeDeadlineSeconds": LIFETIME.as_secs(),
            "terminationGracePeriodSeconds": 1,
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "affinity": {"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": apart}},
        },
    })
}

pub async fn create<K>(api: &Api<K>, object: Value) -> anyhow::Result<()>
where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + serde::Serialize,
{
    let created = api.create(&PostParams::default(), &serde_json::from_value(object)?).await;
    created.map(drop).explain(format_args!("can't create a {} for the probes", K::kind(&())))
}

/// Deletes what this visit has made, and what a doctor that was killed has left behind.
pub async fn remove<K>(api: &Api<K>, visit: &str) -> anyhow::Result<()>
where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned,
{
    let found = api.list_metadata(&ListParams::default().labels(LABEL)).await.explain("can't list the probes")?;
    for object in found.into_iter().filter(|object| object.metadata.deletion_timestamp.is_none()) {
        let is_expired = object.creation_timestamp().is_some_and(|it| Timestamp::now().duration_since(it.0) > LIFETIME);
        if is_expired || object.labels().get(LABEL).is_some_and(|it| it == visit) {
            let name = object.name_any();
            api.delete_opt(&name, &DeleteParams::default()).await.explain(format_args!("can't delete {name}"))?;
        }
    }
    Ok(())
}

/// The last warning about a pod, which is the likeliest reason that it has not started.
pub async fn last_warning(events: &Api<Event>, pod: &str) -> Option<String> {
    let warnings = ListParams::default().fields(&format!("involvedObject.name={pod},type=Warning"));
    let warnings = events.list(&warnings).await.ok()?;
    warnings.into_iter().max_by_key(ResourceExt::creation_timestamp)?.message
}

impl Probe {
    /// Waits for a pod of the super cluster, which need not exist yet.
    pub async fn started(client: &Client, namespace: &str, name: &str, owner: &str) -> anyhow::Result<Self> {
        let (pods, start) = (Api::<Pod>::namespaced(client.clone(), namespace), Instant::now());
        loop {
            let pod = pods.get_opt(name).await.explain("can't read it")?.unwrap_or_default();
            let status = pod.status.clone().unwrap_or_default();
            if is_ready(&pod) {
                let addresses = status.pod_ips.iter().flatten().filter_map(|it| it.ip.parse().ok());
                let addresses: Vec<_> = addresses.map(|address| SocketAddr::new(address, PORT)).collect();
                ensure!(!addresses.is_empty(), "it has no address");
                return Ok(Self { pods, pod, owner: owner.into(), addresses });
            }
            ensure!(status.phase.as_deref() != Some("Failed"), "it has failed; is its image as new as this plugin?");
            ensure!(start.elapsed() < START_DEADLINE, "it is not running after {START_DEADLINE:?}");
            tokio::time::sleep(PAUSE).await;
        }
    }

    /// Those of the addresses that take a connection from this pod within the time.
    pub async fn reaches(&self, addresses: &[SocketAddr], seconds: u8) -> anyhow::Result<Vec<SocketAddr>> {
        let arguments = ["connect".into(), seconds.to_string()].into_iter();
        let output = self.run(arguments.chain(addresses.iter().map(ToString::to_string)).collect()).await?;
        output.lines().map(|line| line.parse().with_context(|| format!("{self} printed {line:?}"))).collect()
    }

    /// What the pod's DNS server says of the name.
    pub async fn resolves(&self, name: &str) -> anyhow::Result<String> {
        self.run(vec!["resolve".into(), name.into()]).await
    }

    async fn run(&self, arguments: Vec<String>) -> anyhow::Result<String> {
        let command: Vec<String> = PROGRAM.into_iter().map(String::from).chain(arguments).collect();
        let run = async {
            let params = AttachParams::default().container("probe");
            let mut process = self.pods.exec(&self.pod.name_any(), command, &params).await.explain("can't exec")?;
            let status = process.take_status().context("no status")?;
            let (output, errors) = tokio::try_join!(text(process.stdout()), text(process.stderr()))?;
            let status = status.await.context("the connection broke")?;
            if status.status.as_deref() != Some("Success") {
                let cause = errors.strip_prefix("Error: ").map(str::to_owned).or(status.message);
                bail!("{}", cause.unwrap_or_default());
            }
            Ok(output)
        };
        let outcome = tokio::time::timeout(COMMAND_DEADLINE, run).await.unwrap_or_else(|late| Err(late.into()));
        outcome.with_context(|| format!("in {self}"))
    }
}

async fn text(stream: Option<impl AsyncRead + Unpin>) -> anyhow::Result<String> {
    let mut text = String::new();
    stream.context("no output")?.take(MAX_OUTPUT).read_to_string(&mut text).await?;
    Ok(text.trim().to_owned())
}

impl fmt::Display for Probe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let class = self.pod.spec.as_ref().and_then(|spec| spec.runtime_class_name.as_ref());
        let class = class.map(|class| format!("{class} ")).unwrap_or_default();
        write!(f, "a {class}pod of {} on {}", self.owner, super::firewall::node_of(&self.pod))
    }
}
