//! The chart's values that are too large for flags.

use std::path::Path;

use anyhow::{Context, ensure};
use serde::Deserialize;
use vc_tenancy::OidcIssuer;

use crate::oidc;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub oidc: Vec<OidcIssuer>,
    pub backup: Option<vc_snapshot::settings::Settings>,
}

impl Settings {
    pub fn read(file: &Path) -> anyhow::Result<Self> {
        let text = std::fs::read_to_string(file).with_context(|| format!("can't read {}", file.display()))?;
        Self::parse(&text).context("the chart's values are not valid")
    }

    fn parse(text: &str) -> anyhow::Result<Self> {
        let settings: Self = serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(text))?;
        for (index, issuer) in settings.oidc.iter().enumerate() {
            oidc::check(issuer, &settings.oidc[..index]).map_err(|fault| anyhow::anyhow!("oidc[{index}] {fault}"))?;
        }
        ensure!(settings.backup.as_ref().is_none_or(|it| !it.recipients.is_empty()), "backup.recipients is empty");
        Ok(settings)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_bad_value_is_named() {
        for (settings, words) in [
            (json!({"oidc": [{"issuerURL": "http://a.example", "clientID": "a"}]}), "oidc[0] has"),
            (json!({"backup": {"url": "bucket", "recipients": []}}), "backup.url"),
            (json!({"backup": {"url": "s3://bucket", "recipients": ["ssh-rsa"]}}), "backup.recipients[0]"),
            (json!({"backup": {"url": "s3://bucket", "recipients": []}}), "backup.recipients is empty"),
        ] {
            let error = Settings::parse(&settings.to_string()).err().unwrap().to_string();
            assert!(error.contains(words), "{error}");
        }
    }
}
