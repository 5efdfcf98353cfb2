//! What doctor reads of a super cluster to tell what an installation needs there.

use std::net::IpAddr;

use anyhow::Context;
use k8s_openapi::api::core::v1::{Namespace, Node};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use k8s_openapi::api::node::v1::RuntimeClass;
use k8s_openapi::api::storage::v1::StorageClass;
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};
use vc_tenancy::Release;

use crate::api::Explain;

pub const OS: &str = "kubernetes.io/os";

pub struct Facts {
    pub release: Release,
    /// Those that run Linux.
    pub nodes: Vec<Node>,
    /// Whether there are others, such as a pool of Windows nodes.
    pub has_other_systems: bool,
    pub storage_classes: Vec<StorageClass>,
    pub kata_classes: Vec<String>,
    pub service_range: anyhow::Result<String>,
    pub api_server_addresses: Vec<IpAddr>,
    /// The one to install into, if it exists.
    pub namespace: Option<Namespace>,
}

impl Facts {
    pub async fn read(client: &Client, system: &str) -> anyhow::Result<Self> {
        let version = client.apiserver_version().await.explain("can't reach the super cluster")?.git_version;
        let all = ListParams::default();
        let nodes = Api::<Node>::all(client.clone()).list(&all).await.explain("can't list nodes")?;
        let (nodes, others): (Vec<_>, Vec<_>) =
            nodes.into_iter().partition(|node| node.labels().get(OS).is_some_and(|system| system == "linux"));
        let runtime_classes = Api::<RuntimeClass>::all(client.clone()).list(&all).await;
        let kata = runtime_classes.explain("can't list RuntimeClasses")?.into_iter();
        let slices = Api::<EndpointSlice>::namespaced(client.clone(), "default");
        let slices = slices.list(&ListParams::default().labels("kubernetes.io/service-name=kubernetes")).await;
        let endpoints = slices.explain("can't list EndpointSlices")?.into_iter().flat_map(|slice| slice.endpoints);
        Ok(Self {
            release: Release::parse(&version).with_context(|| format!("{version:?} is no version of Kubernetes"))?,
            nodes,
            has_other_systems: !others.is_empty(),
            storage_classes: Api::all(client.clone()).list(&all).await.explain("can't list StorageClasses")?.items,
            kata_classes: kata.filter(|class| class.handler.starts_with("kata")).map(|it| it.name_any()).collect(),
            service_range: vc_daemon::service_range(client, "default").await,
            api_server_addresses: endpoints.flat_map(|it| it.addresses).filter_map(|it| it.parse().ok()).collect(),
            namespace: Api::all(client.clone()).get_opt(system).await.explain("can't read the namespace")?,
        })
    }
}
