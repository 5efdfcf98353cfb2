//! The kinds that handlers read of each other, and what their objects can be looked up by.

use std::sync::LazyLock;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use syncer_cache::api::{Fields, Resource, field};
use syncer_cache::{Definition, Entry, Index, Keep, Kind, Side, Tag};
pub use syncer_engine::ownership::NAMESPACE;
use syncer_translate::json::{Json, Strings};
use syncer_translate::network::openings::NODE_DNS;
use syncer_translate::network::rules;
use syncer_translate::pod::networking::API_SERVER_VARIABLES;
use syncer_translate::pod::references::{self, Referent};
use syncer_translate::policy::survey;
use syncer_translate::reserved::Reserved;
use syncer_translate::{Key, node, pod};
use vc_tenancy::{keys, names};

pub static API_SERVER_SERVICE: LazyLock<Key> = LazyLock::new(|| Key::new("default", "kubernetes"));
pub static DNS_SERVICE: LazyLock<Key> = LazyLock::new(|| Key::new("kube-system", "kube-dns"));

/// What a ConfigMap or Secret holds. Only a digest of it is cached.
pub const CONTENT: &[&str] = &["data", "binaryData"];
pub const SECRETS: Resource = Resource::new("v1", "Secret", "secrets");
/// Selects what is no tenant's copy.
pub const NOT_COPIES: &str = "labelSelector=%21tenancy.x-k8s.io/vcname";
/// The labels of an EndpointSlice.
pub const SERVICE_NAME: &str = "kubernetes.io/service-name";
pub const SLICE_MANAGER: &str = "endpointslice.kubernetes.io/managed-by";
const PODS: Resource = Resource::new("v1", "Pod", "pods");
const NETWORKING: &str = "networking.k8s.io/v1";

const fn plain(api_version: &'static str, kind: &'static str, plural: &'static str) -> Definition {
    Definition::of(Resource::new(api_version, kind, plural))
}

pub static STORAGE_CLASS: Kind = Kind(&plain("storage.k8s.io/v1", "StorageClass", "storageclasses"));
pub static PRIORITY_CLASS: Kind = Kind(&plain("scheduling.k8s.io/v1", "PriorityClass", "priorityclasses"));
pub static RUNTIME_CLASS: Kind = Kind(&plain("node.k8s.io/v1", "RuntimeClass", "runtimeclasses"));
pub static SERVICE_ACCOUNT: Kind = Kind(&plain("v1", "ServiceAccount", "serviceaccounts"));
pub static SERVICE: Kind = Kind(&Definition { tags: image_tags, ..plain("v1", "Service", "services") });
pub static DEVICE_CLASS: Kind = Kind(&plain("resource.k8s.io/v1", "DeviceClass", "deviceclasses"));
pub static RESOURCE_CLAIM: Kind = Kind(&plain("resource.k8s.io/v1", "ResourceClaim", "resourceclaims"));
pub static CLAIM: Kind = Kind(&plain("v1", "PersistentVolumeClaim", "persistentvolumeclaims"));
pub static VOLUME: Kind =
    Kind(&Definition { tags: volume_tags, ..plain("v1", "PersistentVolume", "persistentvolumes") });
pub static NODE: Kind =
    Kind(&Definition { keep: Keep::Trimmed(trim_node), tags: node_tags, ..plain("v1", "Node", "nodes") });
pub static POD: Kind =
    Kind(&Definition { tags: pod_tags, fit_name: Some(names::super_pod_name), ..Definition::of(PODS) });
pub static INGRESS: Kind = Kind(&Definition { tags: ingress_tags, ..plain(NETWORKING, "Ingress", "ingresses") });
pub static ENDPOINT_SLICE: Kind =
    Kind(&Definition { tags: slice_tags, ..plain("discovery.k8s.io/v1", "EndpointSlice", "endpointslices") });
pub static CONFIG_MAP: Kind = Kind(&Definition {
    keep: Keep::DigestOf(CONTENT),
    reserved: Reserved::CONFIG_MAPS,
    tags: config_tags,
    ..plain("v1", "ConfigMap", "configmaps")
});
pub static SECRET: Kind = Kind(&Definition {
    keep: Keep::DigestOf(CONTENT),
    reserved: Reserved::SECRETS,
    tags: config_tags,
    ..Definition::of(SECRETS)
});
pub static NETWORK_POLICY: Kind = Kind(&Definition {
    reserved: Reserved::NETWORK_POLICIES,
    tags: policy_tags,
    ..plain(NETWORKING, "NetworkPolicy", "networkpolicies")
});
/// The pods that are no copies: the super cluster's own, and control planes. Only their tags are kept.
pub static OTHER_POD: Kind = Kind(&Definition {
    part: "OtherPod",
    keep: Keep::Trimmed(|_, pod| *pod = Value::Null),
    tags: other_pod_tags,
    ..Definition::of(PODS)
});

/// A Secret that a tenant's object needs in the super cluster.
pub static USES_SECRET: Index = Index::new("uses-secret");
/// A pod's node and, for a copy, its cluster key. A DaemonSet's pod, which only follows the others, has [`DAEMON`] instead.
pub static ON_NODE: Index = Index::new("on-node");
const DAEMON: &str = "_daemon";
/// The node of a pod that has not ended, and the pod's [share](node::room::share_of) of it.
pub static SHARE: Index = Index { name: "share", is_always_kept: true };
/// One that a node or a running pod has, or that a hand-written endpoint names.
pub static ADDRESS: Index = Index { name: "address", is_always_kept: true };
/// A node's range for pods, or a range of a policy that may hold the addresses of pods.
pub static RANGE: Index = Index::new("range");
/// The claim that a volume is bound to.
pub static BOUND_TO: Index = Index::new("bound-to");
/// The namespace of a copy that may reach its node's resolvers.
pub static USES_NODE_DNS: Index = Index::new("uses-node-dns");
/// On a tenant's object that may be an image of the super cluster's. It has no value.
pub static IMAGE: Index = Index::new("image");
/// On a tenant's ConfigMap or Secret that may have a key such as `KUBERNETES_SERVICE_HOST`. It has no value.
pub static NAMES_API_SERVER: Index = Index::new("names-api-server");
/// The root namespace of a controller-manager that takes a node without a fresh Lease for dead.
pub static MONITORS_NODES: Index = Index::new("monitors-nodes");

pub fn kind_of(referent: Referent) -> Kind {
    match referent {
        Referent::ConfigMap => CONFIG_MAP,
        Referent::Secret => SECRET,
        Referent::Claim => CLAIM,
    }
}

pub fn node_of(pod: &Entry) -> Option<&str> {
    ON_NODE.keys(&pod.tags).next().map(Key::namespace)
}

/// The claim that a volume of the super cluster is bound to.
pub fn claim_of(volume: &Entry) -> Option<&Key> {
    BOUND_TO.keys(&volume.tags).next()
}

fn image_tags(side: Side, _: &str, object: &Fields<'_>) -> Vec<Tag> {
    let is_marked = side == Side::Tenant && object.get("metadata").is_some_and(|it| it.get().contains(keys::MIRROR));
    Vec::from_iter(is_marked.then(|| IMAGE.key(Key::first())))
}

fn config_tags(side: Side, namespace: &str, object: &Fields<'_>) -> Vec<Tag> {
    let has_key = side == Side::Tenant && object.get("data").is_some_and(|it| it.get().contains(API_SERVER_VARIABLES));
    let mut tags = image_tags(side, namespace, object);
    tags.extend(has_key.then(|| NAMES_API_SERVER.key(Key::first())));
    tags
}

fn address_tag(text: &Value) -> Option<Tag> {
    text.text().parse().ok().map(|address| ADDRESS.address(address))
}

/// The little that is read of each part of a pod, so that the rest need not be built.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodFacts {
    phase: String,
    #[serde(rename = "podIPs")]
    pod_ips: Value,
    labels: Strings,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Binding {
    node_name: String,
}

/// What of a pod's spec says where it is, and how large.
#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct Footing {
    node_name: String,
    init_containers: Vec<Size>,
    containers: Vec<Size>,
    resources: Value,
    overhead: Value,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct Size {
    resources: Value,
    restart_policy: Value,
}

fn facts(pod: &Fields<'_>, part: &str) -> PodFacts {
    field(pod, part).unwrap_or_default()
}

/// What a pod of the super cluster holds until it ends: its addresses, and a share of its node.
fn holding_tags(pod: &Fields<'_>, footing: &Footing) -> Vec<Tag> {
    let status = facts(pod, "status");
    if matches!(&*status.phase, "Succeeded" | "Failed") {
        return Vec::new();
    }
    let node = Some(&footing.node_name).filter(|node| !node.is_empty());
    let share = node.map(|node| SHARE.key(Key::new(node, &node::room::share_of(&json!(footing)))));
    status.pod_ips.items().iter().filter_map(|address| address_tag(&address["ip"])).chain(share).collect()
}

fn pod_tags(side: Side, namespace: &str, pod: &Fields<'_>) -> Vec<Tag> {
    let (mut tags, mut cluster_key) = (Vec::new(), String::new());
    let footing = match side {
        Side::Super => field(pod, "spec").unwrap_or_default(),
        Side::Tenant => {
            let Binding { node_name } = field(pod, "spec").unwrap_or_default();
            Footing { node_name, ..Footing::default() }
        }
    };
    if side == Side::Super {
        let mut labels = facts(pod, "metadata").labels;
        cluster_key = labels.remove(keys::CLUSTER).unwrap_or_default();
        tags = holding_tags(pod, &footing);
        tags.extend(labels.contains_key(NODE_DNS).then(|| USES_NODE_DNS.key(Key::global(namespace))));
    } else if pod.get("spec").is_some_and(|spec| references::may_name_secrets(spec.get())) {
        let used = references::of(&field(pod, "spec").unwrap_or_default()).into_iter();
        let secrets = used.filter(|(referent, _)| *referent == Referent::Secret);
        tags.extend(secrets.map(|(_, name)| USES_SECRET.key(Key::new(namespace, &name))));
    }
    if is_daemon(side, pod) {
        cluster_key = DAEMON.to_owned();
    }
    let node = Some(footing.node_name).filter(|node| !node.is_empty());
    tags.extend(node.map(|node| ON_NODE.key(Key::new(&node, &cluster_key))));
    tags
}

fn is_daemon(side: Side, pod: &Fields<'_>) -> bool {
    // A look at the text spares most pods the rest.
    if !pod.get("metadata").is_some_and(|metadata| metadata.get().contains("DaemonSet")) {
        return false;
    }
    let metadata: Value = field(pod, "metadata").unwrap_or_default();
    let owners = match side {
        Side::Tenant => metadata["ownerReferences"].clone(),
        Side::Super => serde_json::from_str(metadata["annotations"][keys::OWNER_REFERENCES].text()).unwrap_or_default(),
    };
    pod::is_daemon(&owners)
}

fn other_pod_tags(_: Side, namespace: &str, pod: &Fields<'_>) -> Vec<Tag> {
    let (mut tags, labels) =
        (holding_tags(pod, &field(pod, "spec").unwrap_or_default()), facts(pod, "metadata").labels);
    let is_controller_manager = labels.get(keys::COMPONENT).is_some_and(|name| name == "controller-manager");
    if is_controller_manager && labels.get(keys::TRUSTS_NODES).is_none_or(|value| value != "true") {
        tags.push(MONITORS_NODES.key(Key::global(namespace)));
    }
    tags
}

/// Without its version, a real node's heartbeat changes nothing that is cached, and so concerns no tenant.
fn trim_node(side: Side, object: &mut Value) {
    node::trim(object);
    if side == Side::Super {
        object.at("metadata").unset("resourceVersion");
    }
}

fn part_on(wanted: Side, side: Side, object: &Fields<'_>, name: &str) -> Value {
    if side == wanted { field(object, name).unwrap_or_default() } else { Value::Null }
}

fn node_tags(side: Side, _: &str, node: &Fields<'_>) -> Vec<Tag> {
    let [spec, status] = ["spec", "status"].map(|name| part_on(Side::Super, side, node, name));
    let ranges = survey::pod_ranges(&spec).map(|range| RANGE.range(range));
    survey::node_addresses(&status).map(|(_, address)| ADDRESS.address(address)).chain(ranges).collect()
}

fn volume_tags(side: Side, _: &str, volume: &Fields<'_>) -> Vec<Tag> {
    let claim = &part_on(Side::Super, side, volume, "spec")["claimRef"];
    Vec::from_iter(claim["name"].as_str().map(|name| BOUND_TO.key(Key::new(claim["namespace"].text(), name))))
}

fn policy_tags(side: Side, _: &str, policy: &Fields<'_>) -> Vec<Tag> {
    rules::blocks_for_pods(&part_on(Side::Tenant, side, policy, "spec")).iter().map(|it| RANGE.range(it.cidr)).collect()
}

fn slice_tags(_: Side, _: &str, fields: &Fields<'_>) -> Vec<Tag> {
    let endpoints: Value = field(fields, "endpoints").unwrap_or_default();
    let addresses = endpoints.items().iter().flat_map(|endpoint| endpoint["addresses"].items());
    addresses.filter_map(address_tag).collect()
}

fn ingress_tags(side: Side, namespace: &str, ingress: &Fields<'_>) -> Vec<Tag> {
    let spec = part_on(Side::Tenant, side, ingress, "spec");
    let names = spec["tls"].items().iter().filter_map(|tls| tls["secretName"].as_str());
    names.map(|name| USES_SECRET.key(Key::new(namespace, name))).collect()
}
