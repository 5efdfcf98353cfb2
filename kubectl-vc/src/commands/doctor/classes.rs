//! Compares the chart's two lists of RuntimeClasses with the Kata classes that the super cluster has.

use anyhow::ensure;
use k8s_openapi::api::node::v1::RuntimeClass;
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};

use super::report::Finding;
use crate::api::Explain;
use crate::settings::Settings;

pub const FIX: &str = "name the same classes in the chart's syncer.policy.runtimeClasses and kataRoutes.runtimeClasses";

/// The names of the classes that run Kata: by their handler, or by the operator's word.
pub async fn of_kata(client: &Client, settings: &Settings) -> anyhow::Result<Vec<String>> {
    let classes = Api::<RuntimeClass>::all(client.clone()).list(&ListParams::default()).await;
    let is_kata =
        |it: &&RuntimeClass| it.handler.starts_with("kata") || settings.routed_classes.contains(&it.name_any());
    Ok(classes.explain("can't list RuntimeClasses")?.iter().filter(is_kata).map(ResourceExt::name_any).collect())
}

pub async fn check(client: &Client, system: &str) -> anyhow::Result<Finding> {
    let settings = Settings::read(client, system).await?;
    compare(&of_kata(client, &settings).await?, &settings)
}

fn compare(existing: &[String], settings: &Settings) -> anyhow::Result<Finding> {
    let (routed, all) = (&settings.routed_classes, existing.join(", "));
    let offered: Vec<String> = existing.iter().filter(|class| settings.offers(class)).cloned().collect();
    if !routed.is_empty() {
        let unrouted: Vec<&str> = offered.iter().filter(|class| !routed.contains(class)).map(String::as_str).collect();
        ensure!(unrouted.is_empty(), "tenants may use {}, which kataRoutes.runtimeClasses lacks", unrouted.join(", "));
        ensure!(
            routed.iter().any(|class| existing.contains(class)),
            "kataRoutes.runtimeClasses has only {}, and there is no such RuntimeClass (Kata's: [{all}])",
            routed.join(", ")
        );
    }
    Ok(match (existing, &offered[..]) {
        ([], _) => Finding::Sound("none is Kata's".into()),
        (_, []) => Finding::Doubtful(format!("syncer.policy.runtimeClasses lets tenants use none of Kata's ({all})")),
        _ => Finding::Sound(format!("of Kata's, tenants may use {}", offered.join(", "))),
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn verdict(routed: &[&str], allowed: &[&str], tenants: Value) -> String {
        let policy = json!({"runtimeClasses": allowed, "forcedRuntimeClass": ""});
        let settings = json!({"image": "", "gatedRuntimeClasses": routed, "policy": policy, "tenants": tenants});
        match compare(&["kata-clh".into(), "kata-qemu".into()], &serde_json::from_value(settings).unwrap()) {
            Ok(Finding::Sound(_)) => "ok".into(),
            Ok(Finding::Doubtful(_)) => "warn".into(),
            Err(fault) => fault.to_string(),
        }
    }

    #[test]
    fn the_lists_must_fit_the_classes_that_kata_deploy_makes() {
        assert_eq!(verdict(&["kata-qemu"], &["kata-qemu"], json!({})), "ok");
        assert_eq!(verdict(&[], &["*"], json!({})), "ok");
        assert_eq!(verdict(&[], &["kata"], json!({})), "warn");
        assert!(verdict(&["kata"], &["kata"], json!({})).contains("no such RuntimeClass"));
        assert!(verdict(&["kata"], &["kata-qemu"], json!({})).starts_with("tenants may use kata-qemu, which"));
        let forced = json!({"a/red": {"forcedRuntimeClass": "kata-clh"}});
        assert!(verdict(&["kata-qemu"], &["kata-qemu"], forced).starts_with("tenants may use kata-clh, which"));
    }
}
