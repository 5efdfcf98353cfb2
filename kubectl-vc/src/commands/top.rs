//! `kubectl vc top`

use std::collections::{BTreeMap, HashMap};

use clap::{Args, ValueEnum};
use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::{Namespace, Node};
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use serde::Serialize;
use vc_tenancy::metering::{Part, Summary, Used, requests};
use vc_tenancy::{Owner, VirtualCluster};

use crate::api::Explain;
use crate::output::{bytes, columns, print, printable};
use crate::super_cluster::SuperCluster;

const NODES_AT_ONCE: usize = 16;
/// Every other resource is a device.
const SIZES: [&str; 4] = ["cpu", "memory", "storage", "ephemeral-storage"];

#[derive(Args)]
pub struct Options {
    /// NAME or NAMESPACE/NAME [default: the tenants of the namespace]
    #[arg(conflicts_with_all = ["all_namespaces", "selector"])]
    name: Option<String>,
    /// Show the tenants of every namespace
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    /// Show only tenants with these labels, such as team=shop
    #[arg(short = 'l', long)]
    selector: Option<String>,
    /// Show each tenant's workloads and its control plane apart
    #[arg(long)]
    parts: bool,
    /// Another format than the table, in cores and bytes
    #[arg(short, long, value_enum)]
    output: Option<Format>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Json,
}

#[derive(Serialize)]
struct Row {
    tenant: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    part: Option<&'static str>,
    requested: BTreeMap<String, f64>,
    used: BTreeMap<&'static str, f64>,
}

/// By the VirtualCluster's UID.
type Usage = HashMap<(String, Part), Used>;

pub async fn run(cluster: &SuperCluster, options: Options) -> anyhow::Result<()> {
    let tenants = match &options.name {
        Some(name) => vec![cluster.target(name)?.get().await?],
        None if options.all_namespaces => cluster.tenants(None, options.selector).await?,
        None => cluster.tenants(Some(cluster.namespace(None)?), options.selector).await?,
    };
    let usage = measure(cluster).await?;
    let groups: Vec<&[Part]> = if options.parts { Part::BOTH.chunks(1).collect() } else { vec![&Part::BOTH] };
    let rows: Vec<Row> = tenants.iter().flat_map(|vc| groups.iter().map(|parts| Row::new(vc, parts, &usage))).collect();
    if options.output.is_some() {
        return print(&serde_json::to_string_pretty(&rows)?);
    }
    let header = [
        "TENANT",
        "CPU-REQUESTED",
        "CPU-USED",
        "MEMORY-REQUESTED",
        "MEMORY-USED",
        "STORAGE-REQUESTED",
        "STORAGE-USED",
        "DEVICES",
    ];
    print(&columns([header.map(String::from)].into_iter().chain(rows.iter().map(Row::cells))))
}

/// Asks every kubelet. One that does not answer is named, and left out.
async fn measure(cluster: &SuperCluster) -> anyhow::Result<Usage> {
    let (client, all) = (&cluster.client, ListParams::default());
    let namespaces =
        Api::<Namespace>::all(client.clone()).list_metadata(&all).await.explain("can't list namespaces")?;
    let owners: HashMap<_, _> =
        namespaces.iter().filter_map(|it| Some((it.name_any(), Owner::from_annotations(it.annotations())?))).collect();
    let nodes = Api::<Node>::all(client.clone()).list_metadata(&all).await.explain("can't list nodes")?;
    let ask = async |node: String| {
        let request = http::Request::get(format!("/api/v1/nodes/{node}/proxy/stats/summary")).body(Vec::new())?;
        client.request::<Summary>(request).await.explain(format_args!("what is used on {node} is left out"))
    };
    let (mut summaries, mut usage) =
        (stream::iter(nodes).map(|node| ask(node.name_any())).buffer_unordered(NODES_AT_ONCE), Usage::new());
    while let Some(summary) = summaries.next().await {
        let summary = summary.inspect_err(|error| eprintln!("warning: {}", printable(&error.to_string())));
        for pod in summary.unwrap_or_default().pods {
            if let Some(owner) = owners.get(&pod.pod_ref.namespace) {
                usage.entry((owner.vc_uid.clone(), Part::of(owner))).or_default().add(&pod);
            }
        }
    }
    Ok(usage)
}

impl Row {
    fn new(vc: &VirtualCluster, parts: &[Part], usage: &Usage) -> Self {
        let part = parts.first().filter(|_| parts.len() == 1).map(|part| part.name());
        let mut row = Self { tenant: vc.reference(), part, requested: BTreeMap::new(), used: BTreeMap::new() };
        for &part in parts {
            for (resource, amount) in requests(vc, part) {
                *row.requested.entry(resource).or_default() += amount;
            }
            let used = usage.get(&(vc.uid().unwrap_or_default(), part)).cloned().unwrap_or_default();
            let amounts = [used.nanocores as f64 / 1e9, used.memory_bytes as f64, used.storage_bytes as f64];
            for (resource, amount) in SIZES.into_iter().zip(amounts) {
                *row.used.entry(resource).or_default() += amount;
            }
        }
        row
    }

    fn cells(&self) -> [String; 8] {
        let pair = |resource| {
            [self.requested.get(resource), self.used.get(resource)].map(|it| it.copied().unwrap_or_default())
        };
        let [cpu, cpu_used] = pair("cpu").map(|cores| format!("{:.0}m", cores * 1000.0));
        let ([memory, memory_used], [storage, storage_used]) = (pair("memory").map(bytes), pair("storage").map(bytes));
        let devices =
            self.requested.iter().filter(|(resource, count)| !SIZES.contains(&resource.as_str()) && **count > 0.0);
        let devices =
            devices.map(|(resource, count)| format!("{resource}={count}")).reduce(|all, next| format!("{all},{next}"));
        let name = self.part.map_or(self.tenant.clone(), |part| format!("{} ({part})", self.tenant));
        [name, cpu, cpu_used, memory, memory_used, storage, storage_used, devices.unwrap_or("<none>".into())]
    }
}
