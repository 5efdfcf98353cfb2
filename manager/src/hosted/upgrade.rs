//! Which templates may follow those that a tenant runs.

use vc_tenancy::Release;

use crate::component::Component;
use crate::template::Templates;

pub fn check(current: &Templates, next: &Templates) -> Result<(), String> {
    Release::check_step_between_images(current.api_server_image(), next.api_server_image())?;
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

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use vc_tenancy::ClusterVersionSpec;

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
        assert_eq!(next.clone().keeping_etcds_data_of(&with(json!(["small"]), "old")), with(json!(["small"]), "new"));
        assert_eq!(next.keeping_etcds_data_of(&with(json!([]), "old")), with(json!([]), "old"));
    }
}
