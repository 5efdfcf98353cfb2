//! Turns a template into one tenant's objects.

use std::net::{IpAddr, SocketAddr};

use k8s_openapi::api::core::v1::ServicePort;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::api::ObjectMeta;
use serde::Serialize;
use serde_json::{Value, json};
use vc_tenancy::control_plane::{API_PORT, ETCD_PORT, IN_CLUSTER_PORT_NAME, LOAD_BALANCER, USERS_CA};
use vc_tenancy::{ServiceType, keys, names};

use super::shape::PodSpec;
use super::{Template, issuer};
use crate::component::Component;
use crate::secrets::{AUTHENTICATION, KUBELET_CLIENT, Secrets, TRUST, VN_AGENT_CA, text};
use crate::tenant::Tenant;

/// An annotation: the hash of the object as rendered. An object that has the right one is not written again.
pub const RENDERED_HASH: &str = "tenancy.x-k8s.io/rendered-hash";
/// An annotation on a StatefulSet: the hash of its pod template.
pub const POD_HASH: &str = "tenancy.x-k8s.io/pod-hash";
const HASH_DIGITS: usize = 16;
/// The port of `default/kubernetes`, which gets the ClusterIP of the apiserver's Service.
const IN_CLUSTER_PORT: u16 = 443;
/// Where the apiserver finds what it needs to talk to vn-agent.
const MOUNTS: &str = "/etc/virtualcluster";
/// In an apiserver's arguments, this stands for the ClusterIP of its Service.
const SERVICE_IP: &str = "$(VC_SERVICE_IP)";

/// The ClusterIPs of a control plane's Services.
#[derive(Clone, Copy, Debug)]
pub struct Addresses {
    pub api_server: IpAddr,
    /// `None` if its Service is headless.
    pub etcd: Option<IpAddr>,
}

/// An object that is ready to be applied.
#[derive(Debug)]
pub struct Manifest {
    pub component: Component,
    pub name: String,
    pub hash: String,
    pub object: Value,
}

impl Template {
    /// `type_` takes the place of the template's, for the apiserver.
    pub fn service(&self, tenant: &Tenant, type_: Option<ServiceType>) -> Option<Manifest> {
        let mut service = self.service.clone()?;
        if self.component == Component::ApiServer && service.spec.port(IN_CLUSTER_PORT).is_none() {
            let api = service.spec.port(API_PORT)?;
            let in_cluster = ServicePort {
                name: Some(IN_CLUSTER_PORT_NAME.into()),
                port: IN_CLUSTER_PORT.into(),
                target_port: api.target_port.clone().or(Some(IntOrString::Int(api.port))),
                ..ServicePort::default()
            };
            // Only a lone port may lack a name.
            service.spec.ports.first_mut()?.name.get_or_insert_with(|| "api".into());
            service.spec.ports.push(in_cluster);
        }
        // AWS's network plugin lets a pod reach a ClusterIP only if the policy's peer matches the Service's selector.
        let selector = service.spec.rest.get_mut("selector").and_then(Value::as_object_mut);
        if let Some(selector) = selector.filter(|it| self.component == Component::ApiServer && !it.is_empty()) {
            selector.insert(keys::COMPONENT.into(), self.component.name().into());
        }
        if let Some(type_) = type_.filter(|_| self.component == Component::ApiServer) {
            service.spec.rest.insert("type".into(), json!(type_));
        }
        Some(self.manifest(tenant, ("v1", "Service"), self.service_name()?, service.metadata, service.spec))
    }

    /// A Service beside the apiserver's own, since some load balancers take each of a Service's ports on every node.
    pub fn load_balancer(&self, tenant: &Tenant) -> Option<Manifest> {
        let (own, rendered) = (self.service.as_ref()?, self.service(tenant, None)?);
        let target = own.spec.port(API_PORT)?.target_port.clone().unwrap_or(IntOrString::Int(API_PORT.into()));
        let spec = json!({
            "type": ServiceType::LoadBalancer,
            "selector": rendered.object["spec"]["selector"],
            "ports": [{"name": "api", "port": tenant.load_balancer_port, "targetPort": target}],
        });
        Some(self.manifest(tenant, ("v1", "Service"), LOAD_BALANCER, own.metadata.clone(), spec))
    }

    /// Keeps a node drain from taking two replicas at once.
    pub fn disruption_budget(&self, tenant: &Tenant) -> Option<Manifest> {
        let selector = self.statefulset.spec.rest.get("selector").filter(|_| self.replicas() > 1)?;
        let spec = json!({"maxUnavailable": 1, "selector": selector});
        let kind = ("policy/v1", "PodDisruptionBudget");
        Some(self.manifest(tenant, kind, self.component.name(), ObjectMeta::default(), spec))
    }

    /// `replicas` is given the hash of the pod template.
    pub fn statefulset(
        &self,
        tenant: &Tenant,
        addresses: Addresses,
        secrets: &Secrets,
        replicas: impl FnOnce(&str) -> u16,
    ) -> Manifest {
        let mut set = self.statefulset.clone();
        // The manager changes a pod only when it must restart, and OnDelete would leave that undone.
        if set.spec.rest.get("updateStrategy").is_some_and(|strategy| strategy["type"] == "OnDelete") {
            set.spec.rest.remove("updateStrategy");
        }
        // In order, the members of etcd would wait for each other, and a broken pod would block its own repair.
        set.spec.rest.insert("podManagementPolicy".into(), "Parallel".into());
        let pod = &mut set.spec.template;
        self.adapt(&mut pod.spec, tenant, addresses, secrets);
        let labels = [(keys::CLUSTER, tenant.key.as_str()), (keys::COMPONENT, self.component.name())];
        pod.metadata.labels.get_or_insert_default().extend(labels.map(|(key, value)| (key.into(), value.into())));
        let read_at_start = pod.spec.mounted_secrets().filter(|name| *name != AUTHENTICATION);
        for (name, secret) in read_at_start.filter_map(|name| Some((name, secrets.get(name)?))) {
            // etcd reads its certificate at every handshake, and restarts only for another CA.
            let trust = text(secret, TRUST).filter(|_| self.component == Component::Etcd);
            let hash =
                names::short_hash(&trust.map_or_else(|| json!(secret.data).to_string(), Into::into), HASH_DIGITS);
            pod.metadata.annotations.get_or_insert_default().insert(format!("{name}-hash"), hash);
        }
        let pod_hash = names::short_hash(&json!(pod).to_string(), HASH_DIGITS);
        set.spec.replicas = Some(replicas(&pod_hash));
        set.metadata.annotations.get_or_insert_default().insert(POD_HASH.into(), pod_hash);
        self.manifest(tenant, ("apps/v1", "StatefulSet"), self.component.name(), set.metadata, set.spec)
    }

    fn adapt(&self, pod: &mut PodSpec, tenant: &Tenant, addresses: Addresses, secrets: &Secrets) {
        pod.rest.insert("automountServiceAccountToken".into(), false.into());
        let Some(main) = pod.containers.first_mut() else { return };
        // The end of the log is how a crash gets its cause into the status.
        main.rest.entry("terminationMessagePolicy").or_insert("FallbackToLogsOnError".into());
        match self.component {
            Component::Etcd => {
                let members: Vec<_> = self.members().map(|(pod, host)| format!("{pod}=https://{host}:2380")).collect();
                main.default_flag("initial-cluster", &members.join(","));
            }
            Component::ApiServer => {
                if let Some(etcd) = addresses.etcd {
                    main.default_flag("etcd-servers", &format!("https://{}", SocketAddr::new(etcd, ETCD_PORT)));
                }
                issuer::set(main, tenant, secrets);
                for argument in &mut main.args {
                    *argument = argument.replace(SERVICE_IP, &addresses.api_server.to_string());
                }
                main.force_flag("service-cluster-ip-range", &tenant.service_range.to_string());
                main.force_flag("kubelet-preferred-address-types", "InternalIP");
                // A subPath is never updated. An apiserver that sees its client certificate change drops the request
                // that it is making, so only its successor gets the new one.
                for (flag, secret, file) in [
                    ("kubelet-certificate-authority", VN_AGENT_CA, "ca.crt"),
                    ("kubelet-client-certificate", KUBELET_CLIENT, "tls.crt"),
                    ("kubelet-client-key", KUBELET_CLIENT, "tls.key"),
                ] {
                    let path = format!("{MOUNTS}/{secret}/{file}");
                    main.force_flag(flag, &path);
                    main.volume_mounts
                        .push(json!({"name": format!("vc-{secret}"), "mountPath": path, "subPath": file}));
                }
                let volume = |secret| json!({"name": format!("vc-{secret}"), "secret": {"secretName": secret}});
                pod.volumes.extend([VN_AGENT_CA, KUBELET_CLIENT].map(volume));
            }
            Component::ControllerManager => {
                // During a rotation, pods are to get both CAs.
                let has_two = secrets.get(USERS_CA).is_some_and(|secret| text(secret, TRUST).is_some());
                let folder = main.flag_values("root-ca-file").last().and_then(|file| file.strip_suffix("/tls.crt"));
                if let Some(both) = folder.filter(|_| has_two).map(|folder| format!("{folder}/{TRUST}")) {
                    main.force_flag("root-ca-file", &both);
                }
            }
            Component::Scheduler => {}
        }
    }

    fn manifest(
        &self,
        tenant: &Tenant,
        (api_version, kind): (&str, &str),
        name: &str,
        metadata: ObjectMeta,
        spec: impl Serialize,
    ) -> Manifest {
        let mut labels = metadata.labels.unwrap_or_default();
        labels.insert(keys::VC_NAME.into(), tenant.owner.vc_name.clone());
        labels.insert(keys::VC_NAMESPACE.into(), tenant.owner.vc_namespace.clone());
        let mut object = json!({
            "apiVersion": api_version,
            "kind": kind,
            "metadata": {"name": name, "labels": labels, "annotations": metadata.annotations},
            "spec": spec,
        });
        let hash = names::short_hash(&object.to_string(), HASH_DIGITS);
        object["metadata"]["annotations"][RENDERED_HASH] = hash.as_str().into();
        Manifest { component: self.component, name: name.into(), hash, object }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{original_templates, render, tenant};

    fn args(component: Component) -> Value {
        render(&original_templates(), component)["spec"]["template"]["spec"]["containers"][0]["args"].clone()
    }

    #[test]
    fn the_apiserver_gets_the_super_range_and_trusts_vn_agent() {
        let expected = json!([
            "--etcd-servers=https://etcd-0.etcd:2379",
            "--service-account-issuer=https://kubernetes.default.svc.red.example",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--kubelet-preferred-address-types=InternalIP",
            "--kubelet-certificate-authority=/etc/virtualcluster/vn-agent-ca/ca.crt",
            "--kubelet-client-certificate=/etc/virtualcluster/kubelet-client/tls.crt",
            "--kubelet-client-key=/etc/virtualcluster/kubelet-client/tls.key",
        ]);
        assert_eq!(args(Component::ApiServer), expected);
    }

    #[test]
    fn etcd_is_told_its_members() {
        let members = "--initial-cluster=etcd-0=https://etcd-0.etcd:2380,etcd-1=https://etcd-1.etcd:2380";
        assert_eq!(args(Component::Etcd), json!([members]));
    }

    #[test]
    fn unknown_fields_pass_and_on_delete_does_not() {
        let set = render(&original_templates(), Component::ApiServer);
        assert_eq!(set["spec"]["template"]["spec"]["fieldOfTheFuture"], 7);
        assert_eq!(set["spec"].get("updateStrategy"), None);
    }

    #[test]
    fn the_apiserver_service_selects_by_the_label_that_the_boundary_names() {
        let templates = original_templates();
        let mut template = templates.0[&Component::ApiServer].clone();
        template.service.as_mut().unwrap().spec.rest.insert("selector".into(), json!({"own": "label"}));
        let selector = &template.service(&tenant(), None).unwrap().object["spec"]["selector"];
        let pod = &render(&templates, Component::ApiServer)["spec"]["template"];
        assert_eq!(*selector, json!({"own": "label", keys::COMPONENT: "apiserver"}));
        assert_eq!(pod["metadata"]["labels"][keys::COMPONENT], "apiserver");
    }

    #[test]
    fn a_load_balancer_has_the_tenants_port_alone() {
        let tenant = Tenant { load_balancer_port: 7443, ..tenant() };
        let service = original_templates().0[&Component::ApiServer].load_balancer(&tenant).unwrap();
        assert_eq!(service.object["spec"]["ports"], json!([{"name": "api", "port": 7443, "targetPort": "api"}]));
    }

    #[test]
    fn the_apiserver_service_serves_443_too() {
        let service = original_templates().0[&Component::ApiServer].service(&tenant(), None).unwrap();
        let expected = json!([
            {"name": "api", "port": 6443, "targetPort": "api"},
            {"name": "in-cluster", "port": 443, "targetPort": "api"},
        ]);
        assert_eq!(service.object["spec"]["ports"], expected);
    }
}
