//! `kubectl vc kubeconfig`

use std::path::PathBuf;

use anyhow::ensure;
use clap::Args;
use clap::builder::NonEmptyStringValueParser;
use kube::config::Kubeconfig;

use crate::access::{Entrance, ServerOptions, context_name};
use crate::merge::{self, Addition};
use crate::oidc;
use crate::output::{print, printable};
use crate::private_file::Destination;
use crate::sleep::Awake;
use crate::super_cluster::{SuperCluster, Target};
use crate::user::UserOptions;

#[derive(Args)]
pub struct Options {
    /// NAME or NAMESPACE/NAME
    name: String,
    /// Where to write it; - for standard output [default: -, or with --merge your kubeconfig]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Add it as a context to a kubeconfig, and leave the rest of that as it is
    #[arg(long)]
    merge: bool,
    /// The merged context's name [default: vc-NAMESPACE-NAME]
    #[arg(long, requires = "merge", value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    context_name: Option<String>,
    /// Sign in with the tenant's OIDC provider, or this one of them, through `kubectl oidc-login`. It holds no credential
    #[arg(long, value_name = "URL", require_equals = true, conflicts_with = "user")]
    oidc: Option<Option<String>>,
    #[command(flatten)]
    server: ServerOptions,
    #[command(flatten)]
    user: UserOptions,
}

pub async fn run(cluster: &SuperCluster, options: Options) -> anyhow::Result<()> {
    let target = cluster.target(&options.name)?;
    if !options.merge {
        let destination = Destination::new(options.output.clone().unwrap_or_else(|| "-".into()))?;
        return destination.write(&fetch(cluster, &target, &options).await?);
    }
    ensure!(options.output != Some("-".into()), "--merge changes a file, so it can't go to standard output");
    let files = merge::files(options.output.as_deref().or(cluster.kubeconfig.as_deref()))?;
    let name = options.context_name.clone().unwrap_or_else(|| context_name(&target.namespace, &target.name));
    let owner = format!("{} at {}", target.reference(), cluster.server);
    let file = merge::add(&files, &Addition { name: &name, owner: &owner }, &fetch(cluster, &target, &options).await?)?;
    print(&format!("the context {name} of {} leads to {target}", file.display()))
}

async fn fetch(cluster: &SuperCluster, target: &Target, options: &Options) -> anyhow::Result<Kubeconfig> {
    let mut vc = target.get().await?;
    let mut kubeconfig = options.server.kubeconfig(cluster, &vc).await?;
    if let Some(url) = &options.oidc {
        oidc::sign_in(&mut kubeconfig, &vc, url.as_deref())?;
    }
    if let Some(user) = &options.user.user {
        let _awake = Awake::keep(target, &mut vc).await?;
        let entrance = Entrance::open(cluster, &vc, 0).await?;
        let tenant = entrance.client().await?;
        options.user.issue(user, tenant.clone(), &mut kubeconfig).await?;
        eprintln!("{}", printable(&options.user.how_to_revoke(user, tenant, target).await?));
    }
    Ok(kubeconfig)
}
