//! How a question gets to the right daemon: by its socket on a node, or by `exec` from a workstation.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use clap::Args;
use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::Pod;
use kube::api::{AttachParams, ListParams};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Api, Client, Config, ResourceExt};
use serde::de::DeserializeOwned;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use vc_tenancy::{VirtualCluster, names};

use super::SOCKET;
use super::report::{Place, PodName, Question};

const DAEMONS: &str = "app.kubernetes.io/name=kata-routes,app.kubernetes.io/part-of=virtualcluster";
const NODES_AT_ONCE: usize = 16;
/// Longer than a daemon takes to give up on a guest.
const DEADLINE: Duration = Duration::from_secs(100);

#[derive(Args)]
pub struct Options {
    /// The super cluster's kubeconfig [default: $KUBECONFIG, or ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The context to use in that kubeconfig
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
    /// The namespace that the chart is installed in
    #[arg(long, value_name = "NAME", default_value = "vc-system")]
    system_namespace: String,
    /// Ask the daemon on this socket [default without a kubeconfig: /run/kata-routes/debug.sock]
    #[arg(long, value_name = "PATH", conflicts_with_all = ["kubeconfig", "context"])]
    socket: Option<PathBuf>,
}

pub enum Daemons {
    Local(PathBuf),
    Cluster { client: Client, namespace: String },
}

impl Daemons {
    pub async fn find(options: Options) -> anyhow::Result<Self> {
        if let Some(socket) = options.socket {
            return Ok(Self::Local(socket));
        }
        let kubeconfig = match options.kubeconfig.map(Kubeconfig::read_from) {
            Some(named) => named,
            None => match Kubeconfig::read() {
                Err(_) if Path::new(SOCKET).exists() => return Ok(Self::Local(SOCKET.into())),
                usual => usual,
            },
        };
        let kubeconfig = kubeconfig.map_err(|error| anyhow!("can't load the super cluster's kubeconfig: {error}"))?;
        let choice = KubeConfigOptions { context: options.context, ..KubeConfigOptions::default() };
        let mut config = Config::from_custom_kubeconfig(kubeconfig, &choice).await?;
        config.read_timeout = Some(DEADLINE);
        Ok(Self::Cluster { client: config.try_into()?, namespace: options.system_namespace })
    }

    /// The namespace of a pod for which none was given.
    pub fn default_namespace(&self, place: &Place) -> String {
        match self {
            Self::Cluster { client, .. } if place.tenant.is_none() => client.default_namespace().to_owned(),
            _ => "default".to_owned(),
        }
    }

    /// Each daemon's answer, or why it gave none.
    pub async fn ask_all<T: DeserializeOwned>(
        &self,
        about: &Place,
        question: &Question,
    ) -> anyhow::Result<Vec<anyhow::Result<T>>> {
        let question = serde_json::to_string(question)?;
        match self {
            Self::Local(socket) => Ok(vec![Ok(decode(&ask_socket(socket, &question).await?)?)]),
            Self::Cluster { client, namespace } => {
                tenant_key(client, about).await?;
                let pods = Api::namespaced(client.clone(), namespace);
                let daemons = daemons(&pods, ListParams::default(), &format!("namespace {namespace}")).await?;
                let answers =
                    stream::iter(&daemons).map(async |daemon| decode(&ask_pod(&pods, daemon, &question).await?));
                Ok(answers.buffered(NODES_AT_ONCE).collect().await)
            }
        }
    }

    /// Asks the daemon of the pod's node.
    pub async fn ask<T: DeserializeOwned>(&self, about: &PodName, question: &Question) -> anyhow::Result<T> {
        let question = serde_json::to_string(question)?;
        decode(&match self {
            Self::Local(socket) => ask_socket(socket, &question).await?,
            Self::Cluster { client, namespace } => {
                let (node, pods) = (node_of(client, about).await?, Api::namespaced(client.clone(), namespace));
                let there = ListParams::default().fields(&format!("spec.nodeName={node}"));
                let daemons = daemons(&pods, there, &format!("namespace {namespace} on {node}")).await?;
                ask_pod(&pods, &daemons[0], &question).await?
            }
        })
    }
}

/// The far end of [`ask_pod`].
pub async fn relay(question: &str) -> anyhow::Result<()> {
    let mut stdout = tokio::io::stdout();
    stdout.write_all(&ask_socket(Path::new(SOCKET), question).await?).await?;
    Ok(stdout.flush().await?)
}

async fn tenant_key(client: &Client, place: &Place) -> anyhow::Result<Option<String>> {
    let Some(tenant) = &place.tenant else { return Ok(None) };
    let all = Api::<VirtualCluster>::all(client.clone()).list(&ListParams::default()).await;
    let mut found = all.map_err(|error| anyhow!("can't list the VirtualClusters: {error}"))?.items;
    found.retain(|vc| place.names_tenant(&vc.namespace().unwrap_or_default(), &vc.name_any()));
    match &found[..] {
        [vc] => Ok(Some(vc.cluster_key().with_context(|| format!("tenant {tenant} has not started"))?.to_owned())),
        [] => bail!("there is no tenant {tenant:?}"),
        _ => bail!("several tenants are named {tenant}: give it as NAMESPACE/NAME"),
    }
}

/// The daemon checks for itself that the namespace is the tenant's.
async fn node_of(client: &Client, pod: &PodName) -> anyhow::Result<String> {
    let (name, given) = (&pod.name, pod.place.namespace.as_deref().unwrap_or_default());
    let absent = || format!("there is no pod {name:?} in namespace {given:?}");
    anyhow::ensure!(names::is_dns_subdomain(name) && names::is_dns_label(given), absent());
    let key = tenant_key(client, &pod.place).await?;
    let namespace = key.map_or_else(|| given.to_owned(), |key| names::super_namespace(&key, given));
    let found = Api::<Pod>::namespaced(client.clone(), &namespace).get_opt(name).await;
    let spec = found.map_err(|error| anyhow!("can't get the pod: {error}"))?.with_context(absent)?.spec;
    spec.and_then(|spec| spec.node_name).with_context(|| format!("pod {name} has no node yet"))
}

/// One at least.
async fn daemons(pods: &Api<Pod>, filter: ListParams, place: &str) -> anyhow::Result<Vec<Pod>> {
    let found = pods.list(&filter.labels(DAEMONS)).await.map_err(|error| anyhow!("can't list the daemons: {error}"))?;
    anyhow::ensure!(!found.items.is_empty(), "no kata-routes daemon runs in {place}");
    Ok(found.items)
}

async fn ask_socket(socket: &Path, question: &str) -> anyhow::Result<Vec<u8>> {
    let talk = async {
        let (mut stream, mut reply) = (UnixStream::connect(socket).await?, Vec::new());
        stream.write_all(question.as_bytes()).await?;
        stream.shutdown().await?;
        stream.read_to_end(&mut reply).await?;
        anyhow::Ok(reply)
    };
    in_time(talk).await.with_context(|| format!("can't ask the daemon at {}", socket.display()))
}

async fn ask_pod(pods: &Api<Pod>, daemon: &Pod, question: &str) -> anyhow::Result<Vec<u8>> {
    let talk = async {
        let command = ["kata-routes", "relay", question];
        let mut process = pods.exec(&daemon.name_any(), command, &AttachParams::default()).await?;
        let (mut stdout, mut stderr) = process.stdout().zip(process.stderr()).context("exec has no output")?;
        let (mut reply, mut complaint) = (Vec::new(), String::new());
        tokio::try_join!(stdout.read_to_end(&mut reply), stderr.read_to_string(&mut complaint))?;
        anyhow::ensure!(complaint.is_empty(), "{}", complaint.trim().trim_start_matches("error: "));
        Ok(reply)
    };
    let node = daemon.spec.as_ref().and_then(|spec| spec.node_name.as_deref()).unwrap_or_default();
    in_time(talk).await.with_context(|| format!("can't ask the daemon on {node}"))
}

async fn in_time(talk: impl Future<Output = anyhow::Result<Vec<u8>>>) -> anyhow::Result<Vec<u8>> {
    tokio::time::timeout(DEADLINE, talk).await?
}

fn decode<T: DeserializeOwned>(reply: &[u8]) -> anyhow::Result<T> {
    let reply: Result<T, String> = serde_json::from_slice(reply).context("can't read the daemon's answer")?;
    reply.map_err(anyhow::Error::msg)
}
