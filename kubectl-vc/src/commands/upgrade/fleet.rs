//! The upgrade of many tenants, in batches.

use std::cell::Cell;
use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;

use anyhow::{Context, ensure};
use clap::Args;
use futures::future::join_all;
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::ConfigMap;
use k8s_openapi::jiff::Timestamp;
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use vc_tenancy::control_plane::VERSION_COPY;
use vc_tenancy::{ClusterVersion, ClusterVersionSpec, VirtualCluster};

use super::plan::{self, Step, Wanted};
use super::tenant;
use crate::api::Explain;
use crate::output::{columns, print};
use crate::private_file::PrivateFile;
use crate::sleep::Awake;
use crate::snapshot::save;
use crate::super_cluster::{SuperCluster, Target};
use crate::wait::WaitOptions;

const READS_AT_ONCE: usize = 16;

#[derive(Args)]
pub struct FleetOptions {
    /// Upgrade the tenants with these labels, such as stage=canary; '' is all. Repeat the command to resume
    #[arg(short = 'l', long)]
    selector: Option<String>,
    /// Look in every namespace
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    /// How many are upgraded at once. The next batch starts when all of this one have succeeded
    #[arg(long, default_value_t = 5, value_name = "N", value_parser = clap::value_parser!(u8).range(1..=100))]
    batch_size: u8,
    /// The folder for each tenant's snapshot, which holds its Secrets and keys, unencrypted
    #[arg(long, default_value = "vc-snapshots", value_name = "FOLDER")]
    snapshot_dir: PathBuf,
    /// Take no snapshots
    #[arg(long, conflicts_with = "snapshot_dir")]
    no_snapshot: bool,
    /// Show what would be done, and change nothing
    #[arg(long)]
    dry_run: bool,
}

struct Member {
    target: Target,
    from: String,
    to: String,
    step: Step,
}

impl FleetOptions {
    pub async fn upgrade(
        &self,
        cluster: &SuperCluster,
        wanted: Option<&str>,
        wait: &WaitOptions,
    ) -> anyhow::Result<()> {
        let members = self.survey(cluster, wanted).await?;
        let rows =
            members.iter().map(|it| [it.target.reference(), it.from.clone(), it.to.clone(), it.step.to_string()]);
        print(&columns([["TENANT", "FROM", "TO", "PLAN"].map(String::from)].into_iter().chain(rows)))?;
        let refused = members.iter().filter(|member| matches!(member.step, Step::Refuse(_))).count();
        ensure!(refused == 0, "{refused} of {} tenants would be refused, so none was touched", members.len());
        if self.dry_run {
            return Ok(());
        }

        let [resumed, fresh] =
            [Step::Resume, Step::Upgrade].map(|step| Vec::from_iter(members.iter().filter(|it| it.step == step)));
        let (total, upgraded) = (resumed.len() + fresh.len(), Cell::new(0));
        let report = |member: &Member, news: &str| {
            print(&format!("[{}/{total}] {} {news}", upgraded.get(), member.target.reference()))
        };
        let carry_out =
            async |member: &Member| match self.upgrade_one(cluster, member, wait, |news| report(member, news)).await {
                Ok(outcome) => {
                    upgraded.set(upgraded.get() + 1);
                    report(member, &outcome).map(|()| None)
                }
                Err(error) => report(member, &format!("failed: {error:#}")).map(|()| Some(member.target.reference())),
            };
        // What has stopped an earlier run must not take a batch of new tenants with it.
        for batch in resumed.chunks(self.batch_size.into()).chain(fresh.chunks(self.batch_size.into())) {
            let outcomes = join_all(batch.iter().map(|member| carry_out(member))).await;
            let failed: Vec<String> = outcomes.into_iter().filter_map(Result::transpose).collect::<Result<_, _>>()?;
            ensure!(
                failed.is_empty(),
                "stopped at {}, with {} of {total} upgraded. Mend the cause and repeat the command",
                failed.join(", "),
                upgraded.get()
            );
        }
        let done = members.iter().filter(|member| member.step == Step::Done).count();
        print(&format!("{total} upgraded, {done} up to date already, {} left out", members.len() - total - done))
    }

    async fn survey(&self, cluster: &SuperCluster, wanted: Option<&str>) -> anyhow::Result<Vec<Member>> {
        let namespace = if self.all_namespaces { None } else { Some(cluster.namespace(None)?) };
        let tenants = cluster.tenants(namespace, self.selector.clone()).await?;
        let scope = namespace.map(|name| format!(" in namespace {name}")).unwrap_or_default();
        ensure!(!tenants.is_empty(), "no tenant{scope} matches {:?}", self.selector.as_deref().unwrap_or_default());
        let versions = Api::<ClusterVersion>::all(cluster.client.clone()).list(&ListParams::default()).await;
        let versions = versions.explain("can't list ClusterVersions")?;

        let assess = async |vc: &VirtualCluster| {
            let name = wanted.unwrap_or(&vc.spec.cluster_version_name);
            let spec = versions.iter().find(|version| version.name_any() == name).map(|version| &version.spec);
            let step = plan::step(vc, running_version(cluster, vc).await?.as_ref(), &Wanted { name, spec });
            let (namespace, client) = (vc.namespace().unwrap_or_default(), cluster.client.clone());
            let target = Target { api: Api::namespaced(client, &namespace), name: vc.name_any(), namespace };
            anyhow::Ok(Member { target, from: plan::running_name(vc).into(), to: name.into(), step })
        };
        let mut members: Vec<Member> = stream::iter(&tenants).map(assess).buffered(READS_AT_ONCE).try_collect().await?;
        members.sort_by(|one, other| one.step.cmp(&other.step));
        Ok(members)
    }

    async fn upgrade_one(
        &self,
        cluster: &SuperCluster,
        Member { target, to, .. }: &Member,
        wait: &WaitOptions,
        report: impl Fn(&str) -> anyhow::Result<()>,
    ) -> anyhow::Result<String> {
        let mut vc = target.get().await?;
        let _awake = Awake::keep(target, &mut vc).await?;
        if !self.no_snapshot {
            let file = self.new_snapshot_file(target)?;
            save(cluster, &vc, &[], &file).await?;
            report(&format!("is saved in {file}"))?;
        }
        tenant::upgrade(target, &vc, to, wait).await
    }

    /// Named by the time, so that a resumed run keeps the snapshot from before the first attempt.
    fn new_snapshot_file(&self, target: &Target) -> anyhow::Result<PrivateFile> {
        let folder = self.snapshot_dir.join(target.reference());
        let created = DirBuilder::new().recursive(true).mode(0o700).create(&folder);
        created.with_context(|| format!("can't make the folder {}", folder.display()))?;
        PrivateFile::new(folder.join(format!("{}.snapshot", Timestamp::now().strftime("%Y%m%dT%H%M%S%.3fZ"))))
    }
}

async fn running_version(cluster: &SuperCluster, vc: &VirtualCluster) -> anyhow::Result<Option<ClusterVersionSpec>> {
    let Some(root) = vc.cluster_key() else { return Ok(None) };
    let copy = Api::<ConfigMap>::namespaced(cluster.client.clone(), root).get_opt(VERSION_COPY).await;
    let copy = copy.explain(format_args!("can't read the ClusterVersion of {}", vc.name_any()))?;
    Ok(copy.and_then(|copy| serde_json::from_str(copy.data?.get("spec")?).ok()))
}
