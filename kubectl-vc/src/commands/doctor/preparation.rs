//! Before the chart is installed: prints what the super cluster needs, and the values for it.

use anyhow::ensure;
use k8s_openapi::api::rbac::v1::ClusterRole;
use kube::{Api, Client};

use super::facts::Facts;
use super::needs;
use super::report::{Finding, Report};
use crate::output::{print, printable, yaml};

/// In any namespace. Whoever can't tell gets the checks of an installation, which say why.
pub async fn is_uninstalled(client: &Client) -> bool {
    Api::<ClusterRole>::all(client.clone()).get_opt("vc-manager").await.is_ok_and(|role| role.is_none())
}

pub async fn check(client: &Client, system: &str, report: &mut Report) -> anyhow::Result<()> {
    print("VirtualCluster is not installed. What it needs of this cluster")?;
    let needs = needs::of(&Facts::read(client, system).await?, system)?;
    for (name, outcome, fix) in needs.checks {
        report.weigh(name, outcome, fix)?;
    }
    print(&format!("Values for the chart, which `kubectl vc doctor --values` prints alone:\n{}", yaml(&needs.values)?))
}

/// Nothing else goes to standard output, so that it can be a values file.
pub async fn print_values(client: &Client, system: &str) -> anyhow::Result<()> {
    let needs = needs::of(&Facts::read(client, system).await?, system)?;
    print(&yaml(&needs.values)?)?;
    for (name, outcome, _) in &needs.checks {
        if let Ok(Finding::Doubtful(doubt)) = outcome {
            eprintln!("warning: {name}: {}", printable(doubt));
        }
    }
    let failure =
        |(name, outcome, fix): (_, anyhow::Result<_>, _)| Some(format!("{name}: {:#}; {fix}", outcome.err()?));
    let failures: Vec<String> = needs.checks.into_iter().filter_map(failure).collect();
    ensure!(failures.is_empty(), "these values are not enough:\n{}", printable(&failures.join("\n")));
    Ok(())
}
