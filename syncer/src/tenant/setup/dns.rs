//! Stock CoreDNS, as an ordinary Deployment of the tenant. The tenant's edits to it stay until the operator changes it.

use serde_json::{Value, json};
use syncer_cache::api::{ApiError, Deletion, Resource};
use syncer_engine::Context;
use syncer_kinds::catalog::{CONFIG_MAP, DNS_SERVICE, SERVICE, SERVICE_ACCOUNT};
use syncer_translate::Key;
use syncer_translate::json::Json;
use vc_tenancy::names::short_hash;

use super::objects::{is_ours, object};

const NAME: &str = "coredns";
const RBAC: &str = "rbac.authorization.k8s.io/v1";
const DEPLOYMENTS: Resource = Resource::new("apps/v1", "Deployment", "deployments");
const ROLES: Resource = Resource::new(RBAC, "ClusterRole", "clusterroles");
const BINDINGS: Resource = Resource::new(RBAC, "ClusterRoleBinding", "clusterrolebindings");
/// Annotation: a hash of the object as the syncer last wrote it.
const WRITTEN: &str = "tenancy.x-k8s.io/written";

fn is_wanted(tenant: &Context) -> bool {
    tenant.profile.installs_dns && tenant.cluster.cached(SERVICE, &DNS_SERVICE).is_none_or(|it| is_ours(&it.value()))
}

pub fn lacks_service(tenant: &Context) -> bool {
    tenant.profile.installs_dns && tenant.cluster.cached(SERVICE, &DNS_SERVICE).is_none()
}

pub async fn ensure_server(tenant: &Context) -> Result<(), ApiError> {
    let (local, global) = (Key::new(DNS_SERVICE.namespace(), NAME), Key::global("system:coredns"));
    let rules = json!([
        {"apiGroups": [""], "resources": ["endpoints", "services", "pods", "namespaces"], "verbs": ["list", "watch"]},
        {"apiGroups": ["discovery.k8s.io"], "resources": ["endpointslices"], "verbs": ["list", "watch"]},
    ]);
    let binding = json!({
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": global.name()},
        "subjects": [{"kind": "ServiceAccount", "namespace": local.namespace(), "name": NAME}],
    });
    tokio::try_join!(
        ensure(tenant, SERVICE_ACCOUNT.resource(), &local, json!({})),
        ensure(tenant, CONFIG_MAP.resource(), &local, json!({"data": {"Corefile": corefile(&tenant.profile.domain)}})),
        ensure(tenant, &ROLES, &global, json!({"rules": rules})),
        ensure(tenant, &BINDINGS, &global, binding),
    )?;
    ensure(tenant, &DEPLOYMENTS, &local, deployment(tenant)).await
}

pub async fn ensure_service(tenant: &Context) -> Result<(), ApiError> {
    let port = |name: &str, protocol: &str| json!({"name": name, "port": 53, "protocol": protocol});
    let service = json!({
        "metadata": {"labels": {"k8s-app": "kube-dns", "kubernetes.io/cluster-service": "true", "kubernetes.io/name": "CoreDNS"}},
        "spec": {"selector": {"k8s-app": "kube-dns"}, "ports": [port("dns", "UDP"), port("dns-tcp", "TCP")]},
    });
    ensure(tenant, SERVICE.resource(), &DNS_SERVICE, service).await
}

async fn ensure(tenant: &Context, resource: &Resource, key: &Key, fields: Value) -> Result<(), ApiError> {
    let (api, hash) = (&tenant.cluster.api, short_hash(&fields.to_string(), 12));
    let mut desired = object(resource, key, fields);
    desired.at("metadata").at("annotations").set(WRITTEN, hash.as_str());
    match api.get(resource, key).await? {
        None if is_wanted(tenant) => api.create(resource, &desired).await.map(drop),
        Some(existing) if is_ours(&existing) && !is_wanted(tenant) => {
            api.delete(resource, key, existing["metadata"]["uid"].text(), Deletion::default()).await
        }
        Some(existing) if is_ours(&existing) && existing["metadata"]["annotations"][WRITTEN] != hash => {
            api.apply(resource, &desired).await
        }
        _ => Ok(()),
    }
}

fn corefile(domain: &str) -> String {
    format!(
        ".:53 {{
    errors
    health
    ready
    kubernetes {domain} in-addr.arpa ip6.arpa {{
        pods insecure
        fallthrough in-addr.arpa ip6.arpa
    }}
    forward . /etc/resolv.conf {{
        max_concurrent 1000
    }}
    cache 30
    reload
    loadbalance
}}
"
    )
}

fn deployment(tenant: &Context) -> Value {
    let (dns, labels) = (&tenant.platform.settings.dns, json!({"k8s-app": "kube-dns"}));
    let container = json!({
        "name": NAME,
        "image": dns.image,
        "args": ["-conf", "/etc/coredns/Corefile"],
        "env": [{"name": "GOGC", "value": "50"}],
        "resources": dns.resources,
        "ports": [{"name": "dns", "containerPort": 53, "protocol": "UDP"}, {"name": "dns-tcp", "containerPort": 53, "protocol": "TCP"}],
        "startupProbe": {"httpGet": {"path": "/ready", "port": 8181}, "periodSeconds": 1, "failureThreshold": 600},
        "livenessProbe": {"httpGet": {"path": "/health", "port": 8080}, "periodSeconds": 30, "timeoutSeconds": 10},
        "volumeMounts": [{"name": "config", "mountPath": "/etc/coredns"}],
        "securityContext": {
            "allowPrivilegeEscalation": false,
            // The published binary has this file capability, and can't be executed without it.
            "capabilities": {"drop": ["ALL"], "add": ["NET_BIND_SERVICE"]},
            "readOnlyRootFilesystem": true,
        },
    });
    json!({
        "metadata": {"labels": labels},
        "spec": {
            "replicas": dns.replicas,
            "selector": {"matchLabels": labels},
            "template": {
                "metadata": {"labels": labels},
                "spec": {
                    "serviceAccountName": NAME,
                    "dnsPolicy": "Default",
                    "containers": [container],
                    "volumes": [{"name": "config", "configMap": {"name": NAME}}],
                    "securityContext": {
                        "runAsNonRoot": true,
                        "runAsUser": 65532,
                        "seccompProfile": {"type": "RuntimeDefault"},
                        // Port 53 itself, because that is the one that tenants' NetworkPolicies name.
                        "sysctls": [{"name": "net.ipv4.ip_unprivileged_port_start", "value": "53"}],
                    },
                },
            },
        },
    })
}
