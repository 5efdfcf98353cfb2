//! The connection to the super cluster, and how its tenants are named on the command line.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use clap::Args;
use k8s_openapi::api::core::v1::Namespace;
use kube::api::{ListParams, Patch, PatchParams};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Api, Client, Config, Resource, ResourceExt};
use serde_json::{Value, json};
use vc_tenancy::{Owner, VirtualCluster, keys, names};

use crate::api::{Explain, applying};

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

#[derive(Args)]
pub struct Installation {
    /// The namespace that the chart is installed in
    #[arg(long, default_value = "vc-system", value_name = "NAMESPACE")]
    pub system_namespace: String,
}

pub struct SuperCluster {
    pub client: Client,
    /// For port-forwards, which may be silent for any time.
    pub streaming_client: Client,
    /// Its apiserver's URL.
    pub server: String,
    /// From `--kubeconfig`.
    pub kubeconfig: Option<PathBuf>,
    /// From `--namespace`.
    chosen_namespace: Option<String>,
}

/// One VirtualCluster, which need not exist.
#[derive(Clone)]
pub struct Target {
    pub api: Api<VirtualCluster>,
    pub name: String,
    pub namespace: String,
}

impl SuperCluster {
    pub async fn connect(options: ConnectionOptions) -> anyhow::Result<Self> {
        let choice = KubeConfigOptions { context: options.context, ..KubeConfigOptions::default() };
        let config = async {
            anyhow::Ok(match &options.kubeconfig {
                Some(path) => Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &choice).await?,
                None if choice.context.is_some() => Config::from_kubeconfig(&choice).await?,
                None => Config::infer().await?,
            })
        };
        let mut config = config.await.map_err(|error| anyhow!("can't load the super cluster's kubeconfig: {error}"))?;
        let server = config.cluster_url.to_string();
        let mut client = |read_timeout| {
            config.read_timeout = read_timeout;
            Client::try_from(config.clone()).explain("can't set up a client of the super cluster")
        };
        let (client, streaming_client) = (client(Some(READ_TIMEOUT))?, client(None)?);
        Ok(Self {
            client,
            streaming_client,
            server,
            kubeconfig: options.kubeconfig,
            chosen_namespace: options.namespace,
        })
    }

    /// The tenants of a namespace, or of all.
    pub async fn tenants(
        &self,
        namespace: Option<&str>,
        selector: Option<String>,
    ) -> anyhow::Result<Vec<VirtualCluster>> {
        let api = match namespace {
            Some(namespace) => Api::namespaced(self.client.clone(), namespace),
            None => Api::all(self.client.clone()),
        };
        let params = ListParams { label_selector: selector, ..ListParams::default() };
        Ok(api.list(&params).await.explain("can't list VirtualClusters")?.items)
    }

    /// The namespaces that hold a tenant's copies, by the tenant's name for each.
    pub async fn namespaces_of(&self, vc: &VirtualCluster) -> anyhow::Result<BTreeMap<String, Namespace>> {
        let uid = vc.uid().unwrap_or_default();
        let params = ListParams::default().labels(&format!("{}={uid}", keys::TENANT));
        let namespaces =
            Api::<Namespace>::all(self.client.clone()).list(&params).await.explain("can't list namespaces")?;
        let named = namespaces.into_iter().filter_map(|namespace| {
            let owner = Owner::from_annotations(namespace.annotations()).filter(|owner| owner.vc_uid == uid)?;
            Some((owner.tenant_namespace()?.to_owned(), namespace))
        });
        Ok(named.collect())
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
    /// `NAMESPACE/NAME`
    pub fn reference(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }

    pub async fn find(&self) -> anyhow::Result<Option<VirtualCluster>> {
        self.api.get_opt(&self.name).await.explain(format_args!("can't read {self}"))
    }

    pub async fn get(&self) -> anyhow::Result<VirtualCluster> {
        self.find().await?.with_context(|| format!("{self} not found in namespace {}", self.namespace))
    }

    /// For commands that need the control plane to be in the super cluster. `instead` says what holds for an import.
    pub async fn get_hosted(&self, instead: &str) -> anyhow::Result<VirtualCluster> {
        let vc = self.get().await?;
        ensure!(vc.spec.imported.is_none(), "{self} is imported, so its control plane {instead}");
        Ok(vc)
    }

    pub async fn create(&self, spec: Value) -> anyhow::Result<VirtualCluster> {
        let (api_version, kind) = (VirtualCluster::api_version(&()), VirtualCluster::kind(&()));
        self.apply(&json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": self.name}, "spec": spec}))
            .await
    }

    pub async fn apply(&self, object: &Value) -> anyhow::Result<VirtualCluster> {
        self.api
            .patch(&self.name, &applying(), &Patch::Apply(object))
            .await
            .explain(format_args!("can't create {self}"))
    }

    /// Unlike applying, this keeps the fields that an earlier `create -f` set.
    pub async fn patch(&self, changes: Value) -> anyhow::Result<VirtualCluster> {
        let params = PatchParams::default().validation_strict();
        self.api.patch(&self.name, &params, &Patch::Merge(changes)).await.explain(format_args!("can't change {self}"))
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "virtualcluster/{}", self.name)
    }
}
