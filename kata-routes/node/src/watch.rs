//! Feeds the catalog, the fleet and the firewall from the super cluster.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;
use std::sync::Arc;

use futures::future;
use k8s_openapi::api::core::v1 as core;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use k8s_openapi::api::networking::v1::{NetworkPolicy, ServiceCIDR};
use kata_routes_firewall::{Firewall, Mode, Pod, PodObject, Policy};
use kata_routes_table::IpNet;
use kube::core::DeserializeGuard;
use kube::runtime::watcher::Config;
use kube::{Resource, ResourceExt};
use serde::de::DeserializeOwned;
use tokio::sync::oneshot;
use vc_tenancy::{VirtualCluster, keys};

use crate::firewall::Keeper;
use crate::guests::{Fleet, Node};
use crate::routing::{Key, Service, Slice, Tenancy, Tenant};

const ZONE: &str = "topology.kubernetes.io/zone";

/// Returns once everything has been listed. The watches go on in the background.
pub async fn start(fleet: &Arc<Fleet>, firewall: &Arc<Firewall>, ranges: Vec<IpNet>, more_ranges: Vec<IpNet>) {
    let (node, all) = (fleet.node(), Config::default);
    let (fleet, name) = (fleet.clone(), &node.name);
    let set_ranges = {
        let firewall = firewall.clone();
        move |node: &Node, ranges: Vec<IpNet>| {
            firewall.change(|cluster| cluster.set_service_ranges(ranges.clone()));
            node.catalog.lock().set_ranges(ranges);
        }
    };
    let firewall = firewall.clone();
    let mut listed = vec![
        follow(
            node,
            all().labels("!service.kubernetes.io/service-proxy-name"),
            |node, key, it: Option<core::Service>| {
                let service = it.map(Service::from);
                node.catalog.lock().set_service(key, service);
            },
        ),
        follow(node, all().labels("!service.kubernetes.io/headless"), |node, key, it: Option<EndpointSlice>| {
            let slice = it.and_then(|slice| Slice::read(slice, &node.name));
            node.catalog.lock().set_slice(key, slice);
        }),
        follow(node, all(), move |node, key, it: Option<core::Namespace>| {
            node.catalog.lock().set_namespace(key.name.clone(), it.as_ref().map(|it| Tenancy::read(it.annotations())));
            let shared = it.as_ref().and_then(|it| it.annotations().get(keys::SHARED_SERVICES));
            let shared = shared.into_iter().flat_map(|list| list.split(',')).filter_map(|name| name.split_once('/'));
            node.catalog
                .lock()
                .set_shared(key.name.clone(), shared.map(|(namespace, name)| Key::new(namespace, name)).collect());
            firewall.change(|cluster| cluster.set_namespace(key.name, it.map(|it| it.metadata.into())));
        }),
        follow(node, all(), |node, key, it: Option<DeserializeGuard<VirtualCluster>>| {
            match it.map(|guard| guard.0.map_err(|invalid| invalid.error)).transpose() {
                Ok(vc) => node.catalog.lock().set_tenant(key, vc.and_then(Tenant::read)),
                Err(error) => tracing::warn!(tenant = %key, %error, "can't read a VirtualCluster"),
            }
        }),
        follow(node, all().fields(&format!("metadata.name={name}")), |node, _, it: Option<core::Node>| {
            node.catalog.lock().set_zone(it.and_then(|own| own.labels().get(ZONE).cloned()));
        }),
        follow(node, all().fields(&format!("spec.nodeName={name}")), move |_, key, it: Option<core::Pod>| {
            fleet.set_pod(key, it);
        }),
    ];
    if ranges.is_empty() {
        let mut objects = BTreeMap::new();
        set_ranges(node, more_ranges.clone());
        listed.push(follow(node, all(), move |node, key, it: Option<ServiceCIDR>| {
            match it.and_then(|object| object.spec?.cidrs) {
                Some(ranges) => objects.insert(key, ranges),
                None => objects.remove(&key),
            };
            let listed = objects.values().flatten().filter_map(|text| text.parse().ok());
            let all: BTreeSet<IpNet> = listed.chain(more_ranges.iter().copied()).collect();
            set_ranges(node, all.into_iter().collect());
        }));
    } else {
        set_ranges(node, ranges);
    }
    future::join_all(listed).await;
}

/// The result is ready once everything has been listed. While it is off, the firewall needs only this node's pods.
pub fn start_for_firewall(node: &Arc<Node>, keeper: &Arc<Keeper>) -> impl Future + use<> {
    let (keeper, firewall, mut pods) = (keeper.clone(), keeper.firewall.clone(), Config::default());
    let mut listed = Vec::new();
    if firewall.mode == Mode::Off {
        pods = pods.fields(&format!("spec.nodeName={}", node.name));
    } else {
        listed.push(follow(node, Config::default(), move |_, key, it: Option<NetworkPolicy>| {
            let policy = it.map(Policy::from);
            firewall.change(|cluster| cluster.set_policy(key, policy));
        }));
    }
    listed.push(follow(node, pods, move |node, key, it: Option<PodObject>| {
        keeper.set_pod(key, it.map(|object| Pod::read(object, &node.name)));
    }));
    future::join_all(listed)
}

/// [`vc_daemon::watch::follow`], with the node at hand.
fn follow<K>(
    node: &Arc<Node>,
    config: Config,
    mut set: impl FnMut(&Node, Key, Option<K>) + Send + 'static,
) -> oneshot::Receiver<()>
where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static,
{
    let own = node.clone();
    vc_daemon::watch::follow(&node.client, config, move |(namespace, name), it| {
        set(&own, Key::new(&namespace, &name), it)
    })
}
