//! What an upgrade of many has to do for each. It is read from the tenants alone, so a second run resumes the first.

use std::fmt;

use vc_tenancy::{ClusterVersionSpec, Phase, Release, VirtualCluster};

/// In the order in which they are taken.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Step {
    Refuse(String),
    /// An earlier run was cut short here, or failed.
    Resume,
    Upgrade,
    LeaveOut(&'static str),
    Done,
}

pub struct Wanted<'a> {
    pub name: &'a str,
    /// `None` if there is no such ClusterVersion.
    pub spec: Option<&'a ClusterVersionSpec>,
}

/// `running` is the tenant's copy of its templates.
pub fn step(vc: &VirtualCluster, running: Option<&ClusterVersionSpec>, wanted: &Wanted<'_>) -> Step {
    if let Some(why) = why_left_out(vc) {
        return Step::LeaveOut(why);
    }
    let Some(next) = wanted.spec else { return Step::Refuse(format!("ClusterVersion {:?} not found", wanted.name)) };
    let Some(running) = running else { return Step::Refuse("its copy of its ClusterVersion is missing".into()) };
    if let Err(why) = Release::check_step_between_images(api_server_image(running), api_server_image(next)) {
        return Step::Refuse(why);
    }
    let running_name = running_name(vc);
    if vc.phase() == Phase::Updating || vc.asks_for_upgrade() || running_name != vc.spec.cluster_version_name {
        Step::Resume
    } else if running_name == wanted.name && next.clone().keeping_etcds_data_of(running) == *running {
        Step::Done
    } else {
        Step::Upgrade
    }
}

pub fn running_name(vc: &VirtualCluster) -> &str {
    vc.status
        .as_ref()
        .and_then(|status| status.cluster_version_name.as_deref())
        .unwrap_or(&vc.spec.cluster_version_name)
}

fn why_left_out(vc: &VirtualCluster) -> Option<&'static str> {
    let reasons = [
        (vc.metadata.deletion_timestamp.is_some(), "it is being deleted"),
        (vc.spec.imported.is_some(), "it is imported"),
        (vc.spec.paused, "it is paused"),
        (vc.spec.restoring, "it is being restored"),
        (!vc.has_run(), "it has not started"),
    ];
    reasons.into_iter().find_map(|(holds, why)| holds.then_some(why))
}

fn api_server_image(spec: &ClusterVersionSpec) -> &str {
    let statefulset = spec.api_server.as_ref().and_then(|it| it.statefulset.as_ref());
    statefulset.and_then(|it| it.pointer("/spec/template/spec/containers/0/image")?.as_str()).unwrap_or_default()
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Refuse(why) => write!(f, "refused: {why}"),
            Self::Resume => f.write_str("resume"),
            Self::Upgrade => f.write_str("upgrade"),
            Self::LeaveOut(why) => write!(f, "leave out: {why}"),
            Self::Done => f.write_str("up to date"),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use vc_tenancy::keys;

    use super::*;

    fn version(tag: &str, volume: &str) -> ClusterVersionSpec {
        let pod = json!({"spec": {"containers": [{"image": format!("api:{tag}")}]}});
        let spec = json!({
            "etcd": {"statefulset": {"spec": {"volumeClaimTemplates": [volume]}}},
            "apiServer": {"statefulset": {"spec": {"template": pod}}},
        });
        serde_json::from_value(spec).unwrap()
    }

    /// For a tenant that runs `old`, at 1.33.4, but for `changes`.
    fn step_to(name: &str, spec: Option<&ClusterVersionSpec>, changes: &Value) -> String {
        let mut vc = json!({
            "metadata": {}, "spec": {"clusterVersionName": "old"},
            "status": {"phase": "Running", "clusterVersionName": "old"},
        });
        json_patch::merge(&mut vc, changes);
        let running = version("v1.33.4", "small");
        step(&serde_json::from_value(vc).unwrap(), Some(&running), &Wanted { name, spec }).to_string()
    }

    #[test]
    fn the_templates_decide_and_not_only_their_name() {
        for (name, spec, expected) in [
            ("old", Some(version("v1.33.4", "small")), "up to date"),
            ("old", Some(version("v1.33.4", "large")), "up to date"),
            ("old", Some(version("v1.33.5", "small")), "upgrade"),
            ("new", Some(version("v1.33.4", "small")), "upgrade"),
            (
                "new",
                Some(version("v1.35.0", "small")),
                "refused: going from Kubernetes 1.33 to 1.35 skips a minor release",
            ),
            ("new", None, "refused: ClusterVersion \"new\" not found"),
        ] {
            assert_eq!(step_to(name, spec.as_ref(), &json!({})), expected);
        }
    }

    #[test]
    fn an_unfinished_upgrade_is_never_taken_for_done() {
        for (changes, expected) in [
            (json!({"spec": {"clusterVersionName": "broken"}}), "resume"),
            (json!({"status": {"phase": "Updating"}}), "resume"),
            (json!({"metadata": {"labels": {keys::READY_FOR_UPGRADE: "true"}}}), "resume"),
            (json!({"status": {"phase": "Sleeping"}}), "up to date"),
            (json!({"spec": {"paused": true}}), "leave out: it is paused"),
            (json!({"spec": {"imported": {"secretName": "a"}}}), "leave out: it is imported"),
            (json!({"status": null}), "leave out: it has not started"),
        ] {
            assert_eq!(step_to("old", Some(&version("v1.33.4", "small")), &changes), expected, "{changes}");
        }
    }
}
