//! The connection to the super cluster, and how its tenants are named on the command line.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use clap::Args;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Api, Client, Config};
use vc_tenancy::{VirtualCluster, names};

/// No request of ours is a watch, so this much silence means that the apiserver hangs.
const READ_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Args)]
pub struct ConnectionOptions {
    /// The super cluster's kubeconfig [default: $KUBECONFIG, or ~/.kube/config]
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The context to use in that kubeconfig
    #[arg(long, global = true)]
    context: Option<String>,
    /// The namespace of the VirtualCluster [default: the context's]
    #[arg(short, long, global = true)]
    namespace: Option<String>,
}

pub struct SuperCluster {
    pub client: Client,
    /// From `--namespace`.
    chosen_namespace: Option<String>,
}

/// One VirtualCluster, which need not exist.
pub struct Target {
    pub api: Api<VirtualCluster>,
    pub name: String,
    pub namespace: String,
}

impl SuperCluster {
    pub async fn connect(options: ConnectionOptions) -> anyhow::Result<Self> {
        let choice = KubeConfigOptions { context: options.context, ..KubeConfigOptions::default() };
        let config = async {
            anyhow::Ok(match options.kubeconfig {
                Some(path) => Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &choice).await?,
                None if choice.context.is_some() => Config::from_kubeconfig(&choice).await?,
                None => Config::infer().await?,
            })
        };
        let mut config = config.await.map_err(|error| anyhow!("can't load the super cluster's kubeconfig: {error}"))?;
        config.read_timeout = Some(READ_TIMEOUT);
        let client = Client::try_from(config).explain("can't set up a client of the super cluster")?;
        Ok(Self { client, chosen_namespace: options.namespace })
    }

    /// The namespace to use, given the one that a name or a manifest came with.
    pub fn namespace<'a>(&'a self, given: Option<&'a str>) -> anyhow::Result<&'a str> {
        let chosen = self.chosen_namespace.as_deref();
        if let Some((given, chosen)) = given.zip(chosen) {
            ensure!(given == chosen, "the namespace {given:?} differs from --namespace {chosen:?}");
        }
        let namespace = given.or(chosen).unwrap_or(self.client.default_namespace());
        ensure!(names::is_dns_label(namespace), "{namespace:?} is not a valid namespace");
        Ok(namespace)
    }

    /// Reads `NAME` or `NAMESPACE/NAME`.
    pub fn target(&self, reference: &str) -> anyhow::Result<Target> {
        match reference.split_once('/') {
            Some((namespace, name)) => self.target_in(Some(namespace), name),
            None => self.target_in(None, reference),
        }
    }

    pub fn target_in(&self, namespace: Option<&str>, name: &str) -> anyhow::Result<Target> {
        let namespace = self.namespace(namespace)?;
        check_name(name)?;
        Ok(Target {
            api: Api::namespaced(self.client.clone(), namespace),
            name: name.into(),
            namespace: namespace.into(),
        })
    }
}

pub fn check_name(name: &str) -> anyhow::Result<()> {
    ensure!(name.len() <= 253, "the name is too long: it has {} characters", name.len());
    ensure!(names::is_dns_subdomain(name), "{name:?} is not a valid name: use lower-case letters, digits and dashes");
    Ok(())
}

impl Target {
    pub async fn find(&self) -> anyhow::Result<Option<VirtualCluster>> {
        self.api.get_opt(&self.name).await.explain(format_args!("can't read {self}"))
    }

    pub async fn get(&self) -> anyhow::Result<VirtualCluster> {
        self.find().await?.with_context(|| format!("{self} not found in namespace {}", self.namespace))
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "virtualcluster/{}", self.name)
    }
}

/// Words an API error for people.
pub trait Explain<T> {
    fn explain(self, what: impl fmt::Display) -> anyhow::Result<T>;
}

impl<T> Explain<T> for kube::Result<T> {
    fn explain(self, what: impl fmt::Display) -> anyhow::Result<T> {
        self.map_err(|error| match error {
            // A missing object is named in the details. A missing kind is not.
            kube::Error::Api(status)
                if status.code == 404 && status.details.as_ref().is_none_or(|it| it.name.is_empty()) =>
            {
                anyhow!(
                    "{what}: this cluster has no VirtualCluster API. Is it the super cluster, with the chart installed?"
                )
            }
            kube::Error::Api(status) => anyhow!("{what}: {}", status.message),
            other => anyhow!("{what}: {}", anyhow::Error::new(other).root_cause()),
        })
    }
}
