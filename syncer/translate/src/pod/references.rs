//! The ConfigMaps, Secrets and claims that a pod names.

use std::collections::BTreeSet;

use serde_json::Value;
use vc_tenancy::names::is_dns_subdomain;

use crate::containers::CONTAINER_LISTS;
use crate::json::Json;
use crate::reserved::Reserved;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Referent {
    ConfigMap,
    Secret,
    Claim,
}

impl Referent {
    fn reserved(self) -> Reserved {
        match self {
            Self::ConfigMap => Reserved::CONFIG_MAPS,
            Self::Secret => Reserved::SECRETS,
            Self::Claim => Reserved::NONE,
        }
    }
}

/// Paths to names, in which `*` is each element of a list.
type Paths = &'static [(Referent, &'static str)];

const IN_CONTAINER: Paths = &[
    (Referent::ConfigMap, "env.*.valueFrom.configMapKeyRef.name"),
    (Referent::ConfigMap, "envFrom.*.configMapRef.name"),
    (Referent::Secret, "env.*.valueFrom.secretKeyRef.name"),
    (Referent::Secret, "envFrom.*.secretRef.name"),
];
const IN_SPEC: Paths = &[
    (Referent::ConfigMap, "volumes.*.configMap.name"),
    (Referent::ConfigMap, "volumes.*.projected.sources.*.configMap.name"),
    (Referent::Secret, "imagePullSecrets.*.name"),
    (Referent::Secret, "volumes.*.secret.secretName"),
    (Referent::Secret, "volumes.*.projected.sources.*.secret.name"),
    (Referent::Secret, "volumes.*.csi.nodePublishSecretRef.name"),
    (Referent::Secret, "volumes.*.azureFile.secretName"),
    (Referent::Secret, "volumes.*.iscsi.secretRef.name"),
    (Referent::Secret, "volumes.*.flexVolume.secretRef.name"),
    (Referent::Claim, "volumes.*.persistentVolumeClaim.claimName"),
];

/// A look at the text, which spares most pods from being parsed.
pub fn may_name_secrets(spec: &str) -> bool {
    spec.contains("\"secret") || spec.contains("Secret")
}

/// Without the names that no object can have.
pub fn of(spec: &Value) -> BTreeSet<(Referent, String)> {
    let mut found = BTreeSet::new();
    let containers = CONTAINER_LISTS.into_iter().flat_map(|list| spec[list].items()).map(|it| (it, IN_CONTAINER));
    for (object, paths) in containers.chain([(spec, IN_SPEC)]) {
        for (kind, path) in paths {
            read(object, path, &mut |name| found.extend([(*kind, name.to_owned())]));
        }
    }
    found
}

pub fn rename_in_spec(spec: &mut Value) {
    IN_SPEC.iter().for_each(|(kind, path)| rename(spec, path, *kind));
}

pub fn rename_in_container(container: &mut Value) {
    IN_CONTAINER.iter().for_each(|(kind, path)| rename(container, path, *kind));
}

/// The claim that the tenant's controller-manager makes for a generic ephemeral volume.
pub fn ephemeral_claim(pod: &str, volume: &Value) -> String {
    format!("{pod}-{}", volume["name"].text())
}

fn read(value: &Value, path: &str, take: &mut impl FnMut(&str)) {
    match path.split_once('.') {
        Some(("*", rest)) => value.items().iter().for_each(|item| read(item, rest, take)),
        Some((field, rest)) => value.get(field).into_iter().for_each(|member| read(member, rest, take)),
        None => value[path].as_str().into_iter().filter(|name| is_dns_subdomain(name)).for_each(take),
    }
}

fn rename(value: &mut Value, path: &str, kind: Referent) {
    match path.split_once('.') {
        Some(("*", rest)) => value.as_array_mut().into_iter().flatten().for_each(|item| rename(item, rest, kind)),
        Some((field, rest)) => value.get_mut(field).into_iter().for_each(|member| rename(member, rest, kind)),
        None => {
            if let Some(Value::String(name)) = value.get_mut(path) {
                *name = kind.reserved().copy_name(name).into_owned();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn object_with(path: &str, name: &str) -> Value {
        path.rsplit('.')
            .fold(json!(name), |inner, field| if field == "*" { json!([inner]) } else { json!({field: inner}) })
    }

    #[test]
    fn every_way_to_name_a_secret_is_noticed_and_kept_from_other_pods_tokens() {
        let in_containers = IN_CONTAINER.iter().map(|(kind, path)| (*kind, format!("ephemeralContainers.*.{path}")));
        let paths = in_containers.chain(IN_SPEC.iter().map(|(kind, path)| (*kind, path.to_string())));
        for (_, path) in paths.filter(|(kind, _)| *kind == Referent::Secret) {
            let mut spec = object_with(&path, "vc-tokens-1");
            assert!(may_name_secrets(&spec.to_string()), "{path}");
            rename_in_spec(&mut spec);
            spec.each("ephemeralContainers").for_each(rename_in_container);
            assert_eq!(of(&spec), [(Referent::Secret, "tenant-vc-tokens-1".to_owned())].into(), "{path}");
        }
    }
}
