//! `kubectl vc doctor`

mod installation;
mod tenant;

use anyhow::ensure;
use clap::Args;

use crate::output::print;
use crate::super_cluster::{Installation, SuperCluster};

#[derive(Args)]
pub struct Options {
    /// The tenants to check too: NAME or NAMESPACE/NAME
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    /// Check every tenant of every namespace
    #[arg(short = 'A', long, conflicts_with = "names")]
    all_namespaces: bool,
    #[command(flatten)]
    installation: Installation,
}

/// Prints each check as it ends.
#[derive(Default)]
struct Report {
    failures: usize,
}

impl Report {
    /// Returns whether the check passed.
    fn add(&mut self, check: &str, outcome: anyhow::Result<String>, fix: &str) -> anyhow::Result<bool> {
        match &outcome {
            Ok(finding) => print(&format!("  ok    {check}: {finding}"))?,
            Err(fault) => print(&format!("  FAIL  {check}: {fault:#}\n        Fix: {fix}"))?,
        }
        self.failures += usize::from(outcome.is_err());
        Ok(outcome.is_ok())
    }
}

pub async fn run(cluster: &SuperCluster, options: Options) -> anyhow::Result<()> {
    let mut tenants = if options.all_namespaces { cluster.tenants(None, None).await? } else { Vec::new() };
    for name in &options.names {
        tenants.push(cluster.target(name)?.get().await?);
    }
    let (mut report, system) = (Report::default(), &options.installation.system_namespace);
    installation::check(cluster, system, &mut report).await?;
    for vc in &tenants {
        tenant::check(cluster, system, vc, &mut report).await?;
    }
    ensure!(report.failures == 0, "{} of the checks failed", report.failures);
    Ok(())
}
