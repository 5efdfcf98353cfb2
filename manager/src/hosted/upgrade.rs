//! Which templates may follow those that a tenant runs.

use serde_json::Value;
use vc_tenancy::{ClusterVersionSpec, Release};

use crate::component::Component;
use crate::template::Templates;

const CLAIMS: &str = "/spec/volumeClaimTemplates";

/// `next`, with the volumes that etcd has now. An etcd without any would lose its data in a restart, and stays whole.
pub fn keeping_etcds_data(current: &ClusterVersionSpec, mut next: ClusterVersionSpec) -> ClusterVersionSpec {
    let claims = current.etcd.as_ref().and_then(|etcd| etcd.statefulset.as_ref()?.pointer(CLAIMS));
    match claims.filter(|claims| claims.get(0).is_some()) {
        None => next.etcd.clone_from(&current.etcd),
        Some(claims) => {
            let spec = next.etcd.as_mut().and_then(|etcd| etcd.statefulset.as_mut()?.get_mut("spec"));
            if let Some(Value::Object(spec)) = spec {
                spec.insert("volumeClaimTemplates".into(), claims.clone());
            }
        }
    }
    next
}

pub fn check(current: &Templates, next: &Templates) -> Result<(), String> {
    let images = [current, next].map(Templates::api_server_image);
    if images[0] != images[1] {
        release(images[0])?.check_step_to(release(images[1])?)?;
    }
    let members = [current, next].map(|templates| templates.etcd_members().len());
    if members[0] != members[1] {
        return Err(format!(
            "etcd would go from {} to {} members; restore a snapshot into a new tenant instead",
            members[0], members[1]
        ));
    }
    for component in [Component::Etcd, Component::ApiServer] {
        if current.service_name(component) != next.service_name(component) {
            return Err(format!("the Service of {} would get another name", component.name()));
        }
    }
    if current.has(Component::ControllerManager) && !next.has(Component::ControllerManager) {
        return Err("it has no controllerManager, and the tenant has".into());
    }
    Ok(())
}

fn release(image: &str) -> Result<Release, String> {
    let name = image.split('@').next().unwrap_or_default();
    let release = name.rsplit_once(':').and_then(|(_, tag)| Release::parse(tag));
    release.ok_or_else(|| format!("the tag of the apiserver's image {image} names no version, as v1.34.3 does"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::{object, original_cluster_version};

    fn version(image: &str, edit: impl FnOnce(&mut Value)) -> ClusterVersionSpec {
        let mut spec = original_cluster_version();
        spec["apiServer"]["statefulset"]["spec"]["template"]["spec"]["containers"][0]["image"] = image.into();
        edit(&mut spec);
        object(spec)
    }

    fn verdict(image: &str, edit: impl FnOnce(&mut Value)) -> String {
        let [current, next] = [version("host:5000/api:v1.33.4", |_| {}), version(image, edit)];
        check(&Templates::parse(&current).unwrap(), &Templates::parse(&next).unwrap()).err().unwrap_or_default()
    }

    #[test]
    fn the_release_is_read_from_the_tag() {
        assert_eq!(verdict("api:v1.34.3@sha256:1234", |_| {}), "");
        assert!(verdict("api:v1.32.3", |_| {}).contains("downgrade"));
        assert!(verdict("api:v1.35.0", |_| {}).contains("skips"));
        assert!(verdict("host:5000/api", |_| {}).contains("names no version"));
    }

    #[test]
    fn the_shape_of_the_control_plane_stays() {
        let refusal =
            |pointer: &'static str, value| verdict("api:v1.33.5", |spec| *spec.pointer_mut(pointer).unwrap() = value);
        assert!(refusal("/etcd/statefulset/spec/replicas", json!(3)).contains("from 2 to 3 members"));
        assert!(refusal("/apiServer/service/metadata/name", json!("api")).contains("another name"));
        assert!(refusal("/controllerManager", Value::Null).contains("no controllerManager"));
    }

    #[test]
    fn etcd_keeps_its_volumes_and_without_any_is_not_restarted() {
        let with = |claims: Value, label: &str| {
            version("api", |spec| {
                spec["etcd"]["statefulset"]["spec"]["volumeClaimTemplates"] = claims;
                spec["etcd"]["statefulset"]["metadata"]["labels"] = json!({"a": label});
            })
        };
        let next = with(json!(["large"]), "new");
        assert_eq!(keeping_etcds_data(&with(json!(["small"]), "old"), next.clone()), with(json!(["small"]), "new"));
        assert_eq!(keeping_etcds_data(&with(json!([]), "old"), next), with(json!([]), "old"));
    }
}
