//! How a guest is doing, for `kata-routes status` and the metrics.

use serde::{Deserialize, Serialize};
use vc_proto::Capability;

use super::{Driver, Guest, Link, Node};
use crate::routing::Scope;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Health {
    Synced,
    Lagging,
    Failing,
}

impl Health {
    pub const ALL: [Self; 3] = [Self::Synced, Self::Lagging, Self::Failing];

    pub fn name(self) -> &'static str {
        match self {
            Self::Synced => "synced",
            Self::Lagging => "lagging",
            Self::Failing => "failing",
        }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct GuestStatus {
    pub node: String,
    /// The VirtualCluster, as NAMESPACE/NAME.
    pub tenant: Option<String>,
    /// As the pod's owner knows it.
    pub namespace: String,
    pub super_namespace: String,
    pub pod: String,
    pub sandbox: Option<String>,
    pub driver: Driver,
    /// What node and guest have agreed on. None while the guest is not connected.
    #[serde(default)]
    pub capabilities: Vec<String>,
    pub state: Health,
    pub generation: Option<u64>,
    pub wanted_generation: u64,
    pub lag_seconds: f64,
    pub repairs: u64,
    pub setup_seconds: Option<f64>,
    pub scan_seconds: Option<f64>,
    pub last_error: Option<String>,
}

pub fn status_of(node: &Node, guest: &Guest) -> GuestStatus {
    let state = guest.state().clone();
    let mut catalog = node.catalog.lock();
    let view = catalog.view(&guest.scope);
    let wanted_generation = view.generation();
    let stale_since = state.generation.map_or(Some(guest.found), |held| view.stale_since(held));
    let no_room = catalog.left_out(&guest.scope).next().map(|key| catalog.own_name(key));
    let no_room = no_room.map(|name| format!("the routing table is full, and the Service {name} is left out"));
    GuestStatus {
        node: node.name.clone(),
        tenant: match (&guest.scope, catalog.tenant_name(&guest.scope)) {
            (Scope::Super, _) => None,
            (Scope::Tenant(uid), name) => Some(name.map_or_else(|| uid.to_string(), ToString::to_string)),
        },
        namespace: catalog.own_name(&guest.pod.key).namespace.to_string(),
        super_namespace: guest.pod.key.namespace.to_string(),
        pod: guest.pod.key.name.to_string(),
        sandbox: guest.sandbox.clone().ok(),
        driver: guest.pod.driver,
        capabilities: state.link.as_ref().map(capabilities).unwrap_or_default(),
        state: match (&state.link, &state.last_error, stale_since) {
            (None, Some(_), _) => Health::Failing,
            (Some(_), _, None) => Health::Synced,
            _ => Health::Lagging,
        },
        generation: state.generation,
        wanted_generation,
        lag_seconds: stale_since.map_or(0.0, |since| since.elapsed().as_secs_f64()),
        repairs: state.repairs,
        setup_seconds: state.setup.map(|time| time.as_secs_f64()),
        scan_seconds: state.scan.map(|time| time.as_secs_f64()),
        last_error: no_room.filter(|_| state.link.is_some()).or(state.last_error),
    }
}

fn capabilities(link: &Link) -> Vec<String> {
    let agreed = Capability::ALL.into_iter().filter(|capability| link.can(*capability)).map(Capability::name);
    ["routes"].into_iter().chain(agreed).map(str::to_owned).collect()
}
