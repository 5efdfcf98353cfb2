//! A ClusterVersion's templates, checked as far as the manager relies on their shape.

mod flags;
mod issuer;
mod render;
mod shape;

use std::collections::{BTreeMap, BTreeSet};

use serde::de::DeserializeOwned;
use serde_json::Value;
use vc_tenancy::control_plane::API_PORT;
use vc_tenancy::{Bundle, ClusterVersionSpec};

pub use self::render::{Addresses, Manifest, POD_HASH, RENDERED_HASH};
use self::shape::{Container, Service, StatefulSet};
use crate::component::Component;
use crate::halt::Halt;

/// More than any control plane needs. Each member of etcd adds names to a certificate.
const MAX_REPLICAS: u16 = 9;

#[derive(Clone, Debug)]
pub struct Template {
    pub component: Component,
    statefulset: StatefulSet,
    service: Option<Service>,
}

/// The templates of one control plane. Those of etcd and the apiserver exist, and have a Service.
#[derive(Clone, Debug)]
pub struct Templates(BTreeMap<Component, Template>);

impl Templates {
    pub fn parse(spec: &ClusterVersionSpec) -> Result<Self, Halt> {
        let mut templates = BTreeMap::new();
        for (component, bundle) in [
            (Component::Etcd, &spec.etcd),
            (Component::ApiServer, &spec.api_server),
            (Component::ControllerManager, &spec.controller_manager),
            (Component::Scheduler, &spec.scheduler),
        ] {
            let template = match bundle {
                Some(bundle) => Template::parse(component, bundle).map_err(|fault| component.refuse(fault))?,
                None if !component.is_required() => continue,
                None => return Err(component.refuse("it is missing")),
            };
            if let Some(name) = template.service_name()
                && templates.values().any(|other: &Template| other.service_name() == Some(name))
            {
                return Err(component.refuse(format!("another component has a Service named {name}")));
            }
            templates.insert(component, template);
        }
        Ok(Self(templates))
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &Template> {
        self.0.values()
    }

    pub fn get(&self, component: Component) -> Option<&Template> {
        self.0.get(&component)
    }

    pub fn remove(&mut self, component: Component) {
        self.0.remove(&component);
    }

    pub fn has(&self, component: Component) -> bool {
        self.0.contains_key(&component)
    }

    pub fn service_name(&self, component: Component) -> &str {
        self.0.get(&component).and_then(Template::service_name).unwrap_or_default()
    }

    /// The host names of etcd's members within the root namespace.
    pub fn etcd_members(&self) -> Vec<String> {
        self.0.get(&Component::Etcd).into_iter().flat_map(Template::members).map(|(_, host)| host).collect()
    }

    pub fn etcd_has_volume(&self) -> bool {
        self.0.get(&Component::Etcd).is_some_and(Template::has_volumes)
    }

    fn program(&self, component: Component) -> Option<&Container> {
        self.0.get(&component)?.statefulset.spec.template.spec.containers.first()
    }

    pub fn api_server_image(&self) -> &str {
        self.program(Component::ApiServer).and_then(|main| main.rest.get("image")?.as_str()).unwrap_or_default()
    }

    /// These templates, but for the apiserver's StatefulSet.
    pub fn with_api_server_of(mut self, other: &Self) -> Self {
        if let Some((ours, theirs)) = self.0.get_mut(&Component::ApiServer).zip(other.0.get(&Component::ApiServer)) {
            ours.statefulset = theirs.statefulset.clone();
        }
        self
    }

    pub fn pull_secrets(&self) -> BTreeSet<&str> {
        self.iter().flat_map(|template| template.statefulset.spec.template.spec.pull_secrets()).collect()
    }

    pub fn mounted_secrets(&self) -> BTreeSet<&str> {
        self.iter().flat_map(|template| template.statefulset.spec.template.spec.mounted_secrets()).collect()
    }
}

impl Template {
    fn parse(component: Component, bundle: &Bundle) -> Result<Self, String> {
        let statefulset: StatefulSet = read("statefulset", bundle.statefulset.as_ref())?.ok_or("no statefulset")?;
        if statefulset.metadata.name.as_deref().is_some_and(|name| name != component.name()) {
            return Err(format!("the statefulset must be named {}", component.name()));
        }
        if statefulset.spec.replicas.is_some_and(|replicas| !(1..=MAX_REPLICAS).contains(&replicas)) {
            return Err(format!("the statefulset must have from 1 to {MAX_REPLICAS} replicas"));
        }
        let container = statefulset.spec.template.spec.containers.first().ok_or("the statefulset has no container")?;
        if component == Component::ApiServer && container.command.iter().chain(&container.args).any(|word| word == "-c")
        {
            return Err("the apiserver is started by a shell, so the manager can't set its flags".into());
        }

        let service: Option<Service> = read("service", bundle.service.as_ref())?;
        match &service {
            None if component.is_required() => return Err("no service".into()),
            Some(service) if !service.metadata.name.as_deref().is_some_and(vc_tenancy::names::is_dns_label) => {
                return Err("the service has no valid name".into());
            }
            Some(service) if component == Component::ApiServer && service.spec.port(API_PORT).is_none() => {
                return Err(format!("the service has no port {API_PORT}"));
            }
            _ => {}
        }
        Ok(Self { component, statefulset, service })
    }

    pub fn replicas(&self) -> u16 {
        self.statefulset.spec.replicas.unwrap_or(1)
    }

    pub fn service_is_load_balancer(&self) -> bool {
        self.service.as_ref().and_then(|service| service.spec.rest.get("type")).is_some_and(|it| it == "LoadBalancer")
    }

    /// Whether each replica has volume claims of its own.
    pub fn has_volumes(&self) -> bool {
        self.statefulset.spec.rest.get("volumeClaimTemplates").is_some_and(|claims| claims.get(0).is_some())
    }

    fn service_name(&self) -> Option<&str> {
        self.service.as_ref()?.metadata.name.as_deref()
    }

    /// Each replica's pod name and host name.
    fn members(&self) -> impl Iterator<Item = (String, String)> {
        let spec = &self.statefulset.spec;
        let service = spec.service_name.as_deref().or(self.service_name()).unwrap_or_default();
        (0..self.replicas()).map(move |index| {
            let pod = format!("{}-{index}", self.component.name());
            let host = format!("{pod}.{service}");
            (pod, host)
        })
    }
}

fn read<T: DeserializeOwned>(field: &str, value: Option<&Value>) -> Result<Option<T>, String> {
    value.map(serde_path_to_error::deserialize).transpose().map_err(|error| format!("{field}: {error}"))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use vc_tenancy::control_plane::API_SERVER;

    use super::*;
    use crate::fixtures::{self, refusal};

    fn parse_with(pointer: &str, value: Value) -> Result<Templates, Halt> {
        let mut spec = fixtures::original_cluster_version();
        *spec.pointer_mut(pointer).unwrap() = value;
        Templates::parse(&serde_json::from_value(spec).unwrap())
    }

    #[test]
    fn a_broken_template_is_told_where() {
        const CONTAINERS: &str = "/apiServer/statefulset/spec/template/spec/containers";
        for (pointer, value, expected) in [
            ("/etcd", Value::Null, "spec.etcd: it is missing"),
            ("/etcd/service", Value::Null, "spec.etcd: no service"),
            ("/etcd/statefulset/metadata/name", json!("db"), "must be named etcd"),
            ("/etcd/statefulset/spec/replicas", json!(60000), "from 1 to 9 replicas"),
            ("/etcd/statefulset/spec/replicas", json!("three"), "statefulset: spec.replicas: invalid type"),
            ("/apiServer/service/metadata/name", json!("etcd"), "another component has a Service named etcd"),
            ("/apiServer/service/spec/ports/0/port", json!(8443), "spec.apiServer: the service has no port 6443"),
            (CONTAINERS, json!([]), "has no container"),
            (CONTAINERS, json!([{"command": ["sh", "-c", "kube-apiserver"]}]), "started by a shell"),
        ] {
            let cause = refusal(parse_with(pointer, value));
            assert_eq!(cause.reason, "InvalidTemplate");
            assert!(cause.message.contains(expected), "{pointer}: {cause:?}");
        }
    }

    #[test]
    fn the_network_boundary_finds_an_apiserver_whatever_labels_its_template_has() {
        let mut pod = fixtures::original_cluster_version()["apiServer"]["statefulset"]["spec"]["template"].take();
        pod["metadata"] = json!({"labels": {"a": "b"}});
        let templates = parse_with("/apiServer/statefulset/spec/template", pod).unwrap();
        let labels = &fixtures::render(&templates, Component::ApiServer)["spec"]["template"]["metadata"]["labels"];
        assert_eq!(labels[vc_tenancy::keys::COMPONENT], API_SERVER);
    }

    #[test]
    fn the_controller_manager_is_optional() {
        assert!(!parse_with("/controllerManager", Value::Null).unwrap().has(Component::ControllerManager));
    }

    fn pointers(value: &Value, prefix: &str) -> Vec<String> {
        let children: Vec<(String, &Value)> = match value {
            Value::Object(fields) => fields.iter().map(|(key, child)| (key.clone(), child)).collect(),
            Value::Array(items) => items.iter().enumerate().map(|(index, child)| (index.to_string(), child)).collect(),
            _ => Vec::new(),
        };
        let below = children.into_iter().flat_map(|(key, child)| pointers(child, &format!("{prefix}/{key}")));
        below.chain([prefix.to_owned()]).collect()
    }

    proptest! {
        #![proptest_config(fixtures::seeded())]

        #[test]
        fn a_damaged_template_is_refused_or_rendered_without_a_token(
            pointer in prop::sample::select(
                pointers(&fixtures::original_cluster_version()["apiServer"]["statefulset"], "/apiServer/statefulset")
            ),
            damage in prop::sample::select(vec![json!(null), json!(-1), json!("x"), json!([]), json!([1]), json!({})]),
        ) {
            match parse_with(&pointer, damage) {
                Ok(templates) => {
                    let pod = &fixtures::render(&templates, Component::ApiServer)["spec"]["template"]["spec"];
                    prop_assert_eq!(&pod["automountServiceAccountToken"], false);
                }
                Err(halt) => prop_assert!(matches!(halt, Halt::Refused(_))),
            }
        }
    }
}
