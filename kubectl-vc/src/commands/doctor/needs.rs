//! What an installation needs of this super cluster, and the chart's values for that.

use std::collections::BTreeSet;

use anyhow::{Context, anyhow, bail, ensure};
use ipnet::IpNet;
use k8s_openapi::api::core::v1::{Node, NodeSystemInfo};
use k8s_openapi::api::storage::v1::StorageClass;
use kube::ResourceExt;
use serde_json::{Value, json};
use vc_tenancy::{Release, keys};

use super::facts::{Facts, OS};
use super::report::Finding::{self, Doubtful, Sound};

const CHART_VALUES: &str = include_str!("../../../../deploy/chart/values.yaml");
const OLDEST_RELEASE: Release = Release::new(1, 30);
const FIRST_WITH_SERVICE_CIDRS: Release = Release::new(1, 33);
/// From this release a kubelet lends a private image only to pods that have its Secret.
const FIRST_TO_VERIFY_PULLS: Release = Release::new(1, 35);
const OLDEST_KERNEL: (u32, u32) = (5, 16);
const POD_SECURITY: &str = "pod-security.kubernetes.io/enforce";

pub struct Needs {
    /// Each with its name, and what to do if it fails.
    pub checks: Vec<(&'static str, anyhow::Result<Finding>, &'static str)>,
    /// Those that differ from the chart's.
    pub values: Value,
}

pub fn of(facts: &Facts, system: &str) -> anyhow::Result<Needs> {
    let (usual, mut values) = (serde_saphyr::from_str::<Value>(CHART_VALUES)?, json!({}));
    let checks = vec![
        ("Kubernetes", kubernetes(facts), "upgrade the cluster"),
        ("kernels", kernels(&facts.nodes), "upgrade those nodes, or leave them out with firewall.nodeSelector"),
        (
            "container runtime",
            runtime(&facts.nodes, &usual, &mut values),
            "set kataRoutes.criSocket, and leave the nodes of other runtimes out with firewall.nodeSelector",
        ),
        (
            "Service range",
            service_range(facts, &mut values),
            "set manager.serviceCidr to its --service-cluster-ip-range",
        ),
        ("apiserver's address", api_server(facts, &usual, &mut values), ""),
        (
            "storage for etcd",
            storage(&facts.storage_classes, &mut values),
            "make a StorageClass the default, or name one in clusterVersion.etcd.storage.className",
        ),
        ("storage for tenants", Ok(public_storage(&facts.storage_classes)), ""),
        ("RuntimeClasses", Ok(kata(&facts.kata_classes, &usual, &mut values)), ""),
        ("Pod Security", Ok(pod_security(facts, system)), ""),
    ];
    if facts.has_other_systems {
        // Every tenant's pod needs the node agents, and its DNS is among those pods.
        values["syncer"]["policy"]["nodeSelector"][OS] = "linux".into();
    }
    Ok(Needs { checks, values })
}

fn kubernetes(facts: &Facts) -> anyhow::Result<Finding> {
    let release = facts.release;
    ensure!(release >= OLDEST_RELEASE, "it is {release}, and has to be {OLDEST_RELEASE} or later");
    Ok(if release >= FIRST_TO_VERIFY_PULLS {
        Doubtful(format!("on {release}, nodes must be able to pull the image, or syncer.helperImage, without a Secret"))
    } else {
        Sound(release.to_string())
    })
}

fn system_info(node: &Node) -> NodeSystemInfo {
    node.status.as_ref().and_then(|status| status.node_info.clone()).unwrap_or_default()
}

fn kernels(nodes: &[Node]) -> anyhow::Result<Finding> {
    ensure!(!nodes.is_empty(), "there is no Linux node");
    let (major, minor) = OLDEST_KERNEL;
    for node in nodes {
        let kernel = system_info(node).kernel_version;
        let mut numbers = kernel.split(['.', '-', '+']).map_while(|number| number.parse::<u32>().ok());
        let is_too_old = numbers.next().zip(numbers.next()).is_some_and(|version| version < OLDEST_KERNEL);
        ensure!(!is_too_old, "{} has Linux {kernel}, and the firewall needs {major}.{minor}", node.name_any());
    }
    Ok(Sound(format!("every Linux node ({}) has {major}.{minor} or later", nodes.len())))
}

/// Where the node's distribution has it, unless that is containerd's usual place.
fn cri_socket(node: &Node) -> Option<&'static str> {
    let info = system_info(node);
    let is_from = |distribution: &str| info.kubelet_version.contains(&format!("+{distribution}"));
    match () {
        () if info.container_runtime_version.starts_with("cri-o") => Some("/var/run/crio/crio.sock"),
        () if is_from("k3s") || is_from("rke2") => Some("/run/k3s/containerd/containerd.sock"),
        () if is_from("k0s") => Some("/run/k0s/containerd.sock"),
        () if node.labels().contains_key("microk8s.io/cluster") => {
            Some("/var/snap/microk8s/common/run/containerd.sock")
        }
        () => None,
    }
}

fn runtime(nodes: &[Node], usual: &Value, values: &mut Value) -> anyhow::Result<Finding> {
    let usual = usual["kataRoutes"]["criSocket"].as_str().unwrap_or_default();
    let sockets = Vec::from_iter(BTreeSet::from_iter(nodes.iter().map(|node| cri_socket(node).unwrap_or(usual))));
    ensure!(sockets.len() <= 1, "the nodes have different sockets: {}", sockets.join(", "));
    let socket = sockets.first().copied().unwrap_or(usual);
    if socket != usual {
        values["kataRoutes"]["criSocket"] = socket.into();
    }
    Ok(Sound(format!("its socket should be {socket}")))
}

/// The manager finds it by itself, but before ServiceCIDRs the syncer and kata-routes have to be told.
fn service_range(facts: &Facts, values: &mut Value) -> anyhow::Result<Finding> {
    let range = facts.service_range.as_ref().map_err(|error| anyhow!("{error:#}"))?;
    if facts.release < FIRST_WITH_SERVICE_CIDRS {
        values["manager"]["serviceCidr"] = range.as_str().into();
    }
    Ok(Sound(range.clone()))
}

/// Tenants may reach whatever is outside `clusterRanges`.
fn api_server(facts: &Facts, usual: &Value, values: &mut Value) -> anyhow::Result<Finding> {
    let ranges = usual["syncer"]["policy"]["network"]["clusterRanges"].clone();
    let ranges: Vec<IpNet> = serde_json::from_value(ranges).context("the chart's clusterRanges can't be read")?;
    let public = facts.api_server_addresses.iter().filter(|address| !ranges.iter().any(|it| it.contains(*address)));
    let public: Vec<IpNet> = public.map(|address| IpNet::from(*address)).collect();
    if public.is_empty() {
        return Ok(Sound("it is private, so tenants can't reach it".into()));
    }
    values["syncer"]["policy"]["network"]["clusterRanges"] = json!([ranges, public].concat());
    Ok(Sound("it is public, so the values close it to tenants".into()))
}

pub fn is_default(class: &StorageClass) -> bool {
    class.annotations().get("storageclass.kubernetes.io/is-default-class").is_some_and(|it| it == "true")
}

fn storage(classes: &[StorageClass], values: &mut Value) -> anyhow::Result<Finding> {
    let name = match (classes.iter().find(|class| is_default(class)), classes) {
        (Some(default), _) => default.name_any(),
        (None, [only]) => {
            values["clusterVersion"]["etcd"]["storage"]["className"] = only.name_any().into();
            only.name_any()
        }
        (None, []) => bail!("there is no StorageClass"),
        (None, _) => bail!("no StorageClass is the default"),
    };
    Ok(Sound(format!("StorageClass {name}")))
}

fn public_storage(classes: &[StorageClass]) -> Finding {
    let public = classes.iter().filter(|class| class.labels().get(keys::PUBLIC).is_some_and(|it| it == "true"));
    let public: Vec<String> = public.map(ResourceExt::name_any).collect();
    if !public.is_empty() {
        return Sound(public.join(", "));
    }
    let likely = classes.iter().find(|class| is_default(class)).or(classes.first());
    let name = likely.map_or("NAME".into(), ResourceExt::name_any);
    Doubtful(format!("they get no volumes until `kubectl label storageclass {name} {}=true`", keys::PUBLIC))
}

fn kata(classes: &[String], usual: &Value, values: &mut Value) -> Finding {
    if classes.is_empty() {
        return Sound("none is Kata's, so tenants will share the nodes' kernels".into());
    }
    if json!(classes) != usual["kataRoutes"]["runtimeClasses"] {
        values["syncer"]["policy"]["runtimeClasses"] = json!(classes);
        values["kataRoutes"]["runtimeClasses"] = json!(classes);
    }
    Sound(format!("of Kata's, tenants may use {}", classes.join(", ")))
}

/// No API tells the level of a namespace that names none.
fn pod_security(facts: &Facts, system: &str) -> Finding {
    let label = format!("`kubectl label --overwrite namespace {system} {POD_SECURITY}=privileged`");
    match facts.namespace.as_ref().map(|namespace| namespace.labels().get(POD_SECURITY)) {
        Some(Some(level)) if level == "privileged" => Sound(format!("{system} admits the node agents")),
        Some(Some(level)) => Doubtful(format!("{system} is {level}, which refuses the node agents until {label}")),
        _ => Doubtful(format!("if the cluster's default is not privileged, create {system} and run {label}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn object<T: serde::de::DeserializeOwned>(value: Value) -> T {
        serde_json::from_value(value).unwrap()
    }

    fn node(kubelet: &str, runtime: &str, kernel: &str) -> Node {
        let info = json!({"kubeletVersion": kubelet, "containerRuntimeVersion": runtime, "kernelVersion": kernel});
        object(json!({"metadata": {"name": "n"}, "status": {"nodeInfo": info}}))
    }

    fn class(name: &str, is_default: bool) -> StorageClass {
        let annotations = json!({"storageclass.kubernetes.io/is-default-class": is_default.to_string()});
        object(json!({"metadata": {"name": name, "annotations": annotations}}))
    }

    /// The values for a stock kubeadm cluster after `edit`, and the checks that fail.
    fn verdict(edit: impl FnOnce(&mut Facts)) -> (Value, Vec<&'static str>) {
        let mut facts = Facts {
            release: Release::parse("v1.34.3").unwrap(),
            nodes: vec![node("v1.34.3", "containerd://2.1.4", "6.1.0-40-amd64")],
            has_other_systems: false,
            storage_classes: vec![class("slow", false), class("usual", true)],
            kata_classes: vec!["kata".into()],
            service_range: Ok("10.96.0.0/12".into()),
            api_server_addresses: vec![[10, 0, 0, 1].into()],
            namespace: None,
        };
        edit(&mut facts);
        let needs = of(&facts, "vc-system").unwrap();
        (needs.values, needs.checks.iter().filter(|check| check.1.is_err()).map(|check| check.0).collect())
    }

    #[test]
    fn only_what_differs_from_the_chart_gets_a_value() {
        assert_eq!(verdict(|_| {}), (json!({}), vec![]));
        let values = |edit: fn(&mut Facts)| verdict(edit).0;
        let k3s = values(|it| it.nodes = vec![node("v1.34.1+k3s1", "containerd://2.1.4-k3s2", "6.8.0")]);
        assert_eq!(k3s, json!({"kataRoutes": {"criSocket": "/run/k3s/containerd/containerd.sock"}}));
        let old = values(|it| it.release = Release::parse("v1.31.2-eks-7f9249a").unwrap());
        assert_eq!(old, json!({"manager": {"serviceCidr": "10.96.0.0/12"}}));
        let lone = values(|it| it.storage_classes = vec![class("gp2", false)]);
        assert_eq!(lone["clusterVersion"]["etcd"]["storage"]["className"], "gp2");
        let deployed = values(|it| it.kata_classes = vec!["kata-qemu".into()]);
        assert_eq!(deployed["syncer"]["policy"]["runtimeClasses"], json!(["kata-qemu"]));
        let mixed = values(|it| it.has_other_systems = true);
        assert_eq!(mixed, json!({"syncer": {"policy": {"nodeSelector": {OS: "linux"}}}}));
        let public = values(|it| it.api_server_addresses = vec![[192, 0, 2, 1].into()]);
        let ranges = public["syncer"]["policy"]["network"]["clusterRanges"].as_array().unwrap();
        assert!(ranges.contains(&json!("192.0.2.1/32")) && ranges.contains(&json!("10.0.0.0/8")));
    }

    #[test]
    fn what_no_value_mends_fails() {
        let failures = |edit: fn(&mut Facts)| verdict(edit).1;
        assert_eq!(failures(|it| it.release = Release::parse("v1.29.9").unwrap()), ["Kubernetes"]);
        assert_eq!(failures(|it| it.nodes.push(node("", "", "5.15.0-1092-azure"))), ["kernels"]);
        assert_eq!(failures(|it| it.nodes.push(node("", "cri-o://1.34", "6.1"))), ["container runtime"]);
        assert_eq!(failures(|it| it.storage_classes.clear()), ["storage for etcd"]);
        assert_eq!(failures(|it| it.service_range = Err(anyhow!("forbidden"))), ["Service range"]);
    }
}
