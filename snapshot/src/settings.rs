//! The chart's values under `backup`.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::encryption::Recipient;
use crate::store::Location;

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Settings {
    pub url: Location,
    /// Empty for Amazon's.
    #[serde(default)]
    pub endpoint: String,
    #[serde(default)]
    pub region: String,
    /// In PEM.
    #[serde(default)]
    pub certificate_authority: String,
    /// A Secret of the installation's namespace, whose keys are `AWS_` variables.
    #[serde(default)]
    pub credentials_secret: String,
    pub recipients: Vec<Recipient>,
    /// By StorageClass.
    #[serde(default)]
    pub volume_snapshot_classes: BTreeMap<String, String>,
}

impl Settings {
    /// Where a tenant's scheduled snapshots lie. Nothing in its spec has a say.
    pub fn folder(&self, vc_namespace: &str, vc_name: &str) -> Location {
        self.url.child(vc_namespace).child(vc_name)
    }

    /// As the variables that say the same.
    pub fn variables(&self) -> impl Iterator<Item = (String, String)> {
        let all = [("AWS_ENDPOINT_URL", &self.endpoint), ("AWS_REGION", &self.region)];
        all.into_iter().filter(|(_, value)| !value.is_empty()).map(|(name, value)| (name.into(), value.clone()))
    }
}
