//! `kubectl vc list`

use clap::{Args, ValueEnum};
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use serde_json::json;
use vc_tenancy::{READY, VirtualCluster};

use crate::output::{columns, print, yaml};
use crate::super_cluster::SuperCluster;

#[derive(Args)]
pub struct Options {
    /// List the tenants of every namespace
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    /// List only tenants with these labels, such as team=shop
    #[arg(short = 'l', long)]
    selector: Option<String>,
    /// Another format than the short table
    #[arg(short, long, value_enum)]
    output: Option<Format>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Format {
    Wide,
    Name,
    Json,
    Yaml,
}

pub async fn run(cluster: &SuperCluster, options: Options) -> anyhow::Result<()> {
    let namespace = if options.all_namespaces { None } else { Some(cluster.namespace(None)?) };
    let mut tenants = cluster.tenants(namespace, options.selector).await?;
    for vc in &mut tenants {
        vc.metadata.managed_fields = None;
    }
    let list = || json!({"apiVersion": "v1", "kind": "List", "items": tenants});
    let text = match options.output {
        Some(Format::Json) => serde_json::to_string_pretty(&list())?,
        Some(Format::Yaml) => yaml(&list())?,
        _ if tenants.is_empty() => {
            eprintln!("No tenants found{}.", namespace.map(|name| format!(" in namespace {name}")).unwrap_or_default());
            return Ok(());
        }
        Some(Format::Name) => tenants.iter().map(|vc| format!("virtualcluster/{}\n", vc.name_any())).collect(),
        format => table(&tenants, options.all_namespaces, format == Some(Format::Wide), Timestamp::now()),
    };
    print(&text)
}

fn table(tenants: &[VirtualCluster], with_namespace: bool, wide: bool, now: Timestamp) -> String {
    const HEADER: [&str; 11] = [
        "NAMESPACE",
        "NAME",
        "PHASE",
        "READY",
        "REASON",
        "CLUSTERVERSION",
        "KUBERNETES",
        "AGE",
        "CLUSTERNAMESPACE",
        "CLUSTER-IP",
        "MESSAGE",
    ];
    let shown = usize::from(!with_namespace)..if wide { HEADER.len() } else { HEADER.len() - 3 };
    let mut rows = vec![HEADER.map(String::from)];
    for vc in tenants {
        let status = vc.status.clone().unwrap_or_default();
        let cells = [
            vc.namespace(),
            Some(vc.name_any()),
            Some(format!("{:?}", status.phase)),
            vc.condition(READY).map(|ready| ready.status.clone()),
            status.reason,
            Some(if vc.spec.imported.is_some() { "<imported>" } else { &vc.spec.cluster_version_name }.into()),
            status.kubernetes_version,
            vc.creation_timestamp().map(|created| age(now.duration_since(created.0).as_secs())),
            status.cluster_namespace,
            status.api_server.map(|address| address.cluster_ip),
            status.message,
        ];
        rows.push(cells.map(|cell| cell.unwrap_or_else(|| "<none>".into())));
    }
    columns(rows.iter().map(|row| &row[shown.clone()]))
}

/// In the largest unit of which there are at least two.
fn age(seconds: i64) -> String {
    let units = [(86_400, 'd'), (3_600, 'h'), (60, 'm')];
    let (size, unit) = units.into_iter().find(|(size, _)| seconds >= 2 * size).unwrap_or((1, 's'));
    format!("{}{unit}", seconds.max(0) / size)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tenant_without_a_status_has_a_row() {
        let vc = json!({
            "metadata": {"name": "red", "namespace": "shop", "creationTimestamp": "2025-01-01T00:00:00Z"},
            "spec": {"clusterVersionName": "default"},
        });
        let table = table(&[serde_json::from_value(vc).unwrap()], true, false, "2025-01-01T05:30:00Z".parse().unwrap());
        let expected = "NAMESPACE   NAME   PHASE     READY    REASON   CLUSTERVERSION   KUBERNETES   AGE\n\
                        shop        red    Pending   <none>   <none>   default          <none>       5h";
        assert_eq!(table, expected);
    }

    #[test]
    fn ages_are_short() {
        assert_eq!([-3, 119, 120, 7_199, 200_000].map(age), ["0s", "119s", "2m", "119m", "2d"]);
    }
}
