//! Where snapshots lie, and the way into S3 from this machine.

use std::env;
use std::path::PathBuf;

use anyhow::Context;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::Api;
use serde::Deserialize;
use vc_snapshot::settings::Settings;
use vc_snapshot::store::{Location, SCHEME, Store};

use crate::api::Explain;
use crate::super_cluster::{Installation, SuperCluster};

pub enum Place {
    File(PathBuf),
    S3(Location),
}

impl Place {
    pub fn new(path: PathBuf) -> anyhow::Result<Self> {
        match path.to_str().filter(|text| text.starts_with(SCHEME)) {
            Some(url) => {
                let location: Location = url.parse().map_err(anyhow::Error::msg)?;
                anyhow::ensure!(!location.file_name().is_empty() && !url.ends_with('/'), "{url} names no file");
                Ok(Self::S3(location))
            }
            None => Ok(Self::File(path)),
        }
    }
}

/// The chart's `backup`, if it has one.
pub async fn settings(cluster: &SuperCluster, installation: &Installation) -> anyhow::Result<Option<Settings>> {
    #[derive(Deserialize)]
    struct OfManager {
        backup: Option<Settings>,
    }
    let maps = Api::<ConfigMap>::namespaced(cluster.client.clone(), &installation.system_namespace);
    let map = maps.get_opt("vc-manager").await.explain("can't read the chart's backup settings")?;
    let Some(text) = map.and_then(|map| map.data?.remove("settings.json")) else { return Ok(None) };
    Ok(serde_json::from_str::<OfManager>(&text).context("the chart's backup settings are not valid")?.backup)
}

/// With this machine's `AWS_` variables, and the chart's settings for what they leave open.
pub async fn open(cluster: &SuperCluster, installation: &Installation, at: &Location) -> anyhow::Result<Store> {
    let own: Vec<(String, String)> =
        env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok())).collect();
    let has_own_key = own.iter().any(|(name, _)| name == "AWS_ACCESS_KEY_ID");
    // Whoever has a key need not be allowed to read the installation's namespace.
    let settings =
        settings(cluster, installation).await.or_else(|error| if has_own_key { Ok(None) } else { Err(error) })?;
    let mut variables = Vec::new();
    if let Some(name) =
        settings.as_ref().map(|it| &it.credentials_secret).filter(|name| !name.is_empty() && !has_own_key)
    {
        let secret = Api::<Secret>::namespaced(cluster.client.clone(), &installation.system_namespace).get(name).await;
        let data = secret.explain("AWS_ACCESS_KEY_ID is not set, and the chart's credentials can't be read")?.data;
        variables.extend(
            data.into_iter().flatten().filter_map(|(name, value)| Some((name, String::from_utf8(value.0).ok()?))),
        );
    }
    let authority = settings.as_ref().map_or("", |it| &it.certificate_authority);
    Store::new(at, variables.into_iter().chain(settings.iter().flat_map(Settings::variables)).chain(own), authority)
}
