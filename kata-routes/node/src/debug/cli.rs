//! The commands, their options and their exit codes.

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{Args, Subcommand, ValueEnum};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::print::Report;
use super::reach::{self, Daemons};
use super::report::{Differences, Holdings, Place, PodName, Question, RefusedFlow, Trace};
use super::target::Target;
use crate::guests::GuestStatus;

#[derive(Subcommand)]
pub enum Command {
    /// List each guest with its tenant, generation, lag and last error
    Status(Options),
    /// Print a pod's firewall, and the routes in its guest
    Show(PodOptions),
    /// Compare the rules that a pod should have with those it has. Exits with 1 if they differ
    Diff(PodOptions),
    /// Follow a packet from a pod, and say what is wrong. Exits with 1 if something is
    Trace {
        #[command(flatten)]
        from: PodOptions,
        /// [POD.]SERVICE[.NAMESPACE]:PORT or IP:PORT, with an optional /tcp, /udp or /sctp
        target: String,
    },
    /// List the flows that the firewall has refused in the last ten minutes
    Drops {
        /// Only those of this pod
        pod: Option<String>,
        #[command(flatten)]
        common: Options,
    },
}

#[derive(Args)]
pub struct PodOptions {
    /// The pod's name
    pod: String,
    #[command(flatten)]
    common: Options,
}

#[derive(Args)]
#[group(id = "common")]
pub struct Options {
    /// A namespace of the super cluster, or with --tenant one of the tenant's
    #[arg(short, long)]
    namespace: Option<String>,
    /// A VirtualCluster, as NAME or NAMESPACE/NAME
    #[arg(long)]
    tenant: Option<String>,
    /// The output's format
    #[arg(short, long, value_enum, default_value = "table")]
    output: Format,
    #[command(flatten)]
    reach: reach::Options,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Table,
    Json,
}

impl Command {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Status(options) => about_all::<GuestStatus>(options, Question::Status).await,
            Self::Drops { pod: None, common } => about_all::<RefusedFlow>(common, |it| Question::Drops(it, None)).await,
            Self::Drops { pod: Some(pod), common } => {
                let question = |pod: PodName| Question::Drops(pod.place, Some(pod.name));
                about_pod::<Vec<RefusedFlow>>(PodOptions { pod, common }, question).await
            }
            Self::Show(options) => about_pod::<Holdings>(options, Question::Show).await,
            Self::Diff(options) => about_pod::<Differences>(options, Question::Diff).await,
            Self::Trace { from, target } => {
                target.parse::<Target>()?;
                about_pod::<Trace>(from, |pod| Question::Trace(pod, target)).await
            }
        }
    }
}

/// One node that does not answer hides no other's answer.
async fn about_all<T>(options: Options, question: impl FnOnce(Place) -> Question) -> anyhow::Result<ExitCode>
where
    T: Serialize + DeserializeOwned,
    Vec<T>: Report,
{
    let place = Place { tenant: options.tenant, namespace: options.namespace };
    let (mut items, mut failures) = (Vec::new(), Vec::new());
    for answer in Daemons::find(options.reach).await?.ask_all::<Vec<T>>(&place, &question(place.clone())).await? {
        match answer {
            Ok(more) => items.extend(more),
            Err(error) => failures.push(format!("{error:#}")),
        }
    }
    let code = print(&items, options.output)?;
    anyhow::ensure!(failures.is_empty(), failures.join("\nerror: "));
    Ok(code)
}

async fn about_pod<T>(options: PodOptions, question: impl FnOnce(PodName) -> Question) -> anyhow::Result<ExitCode>
where
    T: Report + Serialize + DeserializeOwned,
{
    let PodOptions { pod: name, common } = options;
    let daemons = Daemons::find(common.reach).await?;
    let mut place = Place { tenant: common.tenant, namespace: None };
    place.namespace = Some(common.namespace.unwrap_or_else(|| daemons.default_namespace(&place)));
    let pod = PodName { place, name: name.strip_prefix("pod/").unwrap_or(&name).to_owned() };
    print(&daemons.ask::<T>(&pod, &question(pod.clone())).await?, common.output)
}

fn print(report: &(impl Report + Serialize), format: Format) -> anyhow::Result<ExitCode> {
    let text = match format {
        Format::Table => report.for_people(),
        Format::Json => serde_json::to_string_pretty(report)?,
    };
    match writeln!(io::stdout(), "{text}") {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(if report.is_bad_news() { ExitCode::FAILURE } else { ExitCode::SUCCESS }),
    }
}
