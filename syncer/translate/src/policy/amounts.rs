//! What a quota can limit, how much of it something uses, and how much is allowed.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::quantity::Quantity;
use crate::json::Json;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Amount {
    Cpu,
    Memory,
    Storage,
    Pods,
    Services,
    Namespaces,
    SyncedBytes,
    EphemeralStorage,
    Devices,
    /// Such as `nvidia.com/gpu`, `hugepages-2Mi` or `count/certificates.cert-manager.io`.
    Extended(Arc<str>),
}

impl Amount {
    /// These are reported even while nothing uses them.
    const USUAL: [Self; 7] =
        [Self::Cpu, Self::Memory, Self::Storage, Self::Pods, Self::Services, Self::Namespaces, Self::SyncedBytes];

    /// What a container's request of this resource counts as.
    pub fn of_resource(name: &str) -> Self {
        match name {
            "cpu" => Self::Cpu,
            "memory" => Self::Memory,
            "ephemeral-storage" => Self::EphemeralStorage,
            other => Self::Extended(other.into()),
        }
    }

    /// Takes a ResourceQuota's spellings too.
    fn parse(name: &str) -> Option<Self> {
        let name = name.strip_prefix("requests.").unwrap_or(name);
        // Only granted kinds are counted, and each of those has a group.
        if name.starts_with("limits.") || name.strip_prefix("count/").is_some_and(|kind| !kind.contains('.')) {
            return None;
        }
        let mut known = Self::USUAL.into_iter().chain([Self::EphemeralStorage, Self::Devices]);
        let is_resource = name.contains('/') || name.starts_with("hugepages-") || name == "ephemeral-storage";
        known.find(|amount| amount.name() == name).or_else(|| is_resource.then(|| Self::of_resource(name)))
    }

    pub fn name(&self) -> &str {
        match self {
            Self::Cpu => "cpu",
            Self::Memory => "memory",
            Self::Storage => "storage",
            Self::Pods => "pods",
            Self::Services => "services",
            Self::Namespaces => "namespaces",
            Self::SyncedBytes => "syncedBytes",
            Self::EphemeralStorage => "ephemeralStorage",
            Self::Devices => "devices",
            Self::Extended(name) => name,
        }
    }

    pub fn show(&self, quantity: Quantity) -> String {
        let is_bytes = matches!(self, Self::Memory | Self::Storage | Self::SyncedBytes | Self::EphemeralStorage);
        if is_bytes || self.name().starts_with("hugepages-") { quantity.binary() } else { quantity.decimal() }
    }
}

/// In the form of `vc_tenancy::Amounts`.
fn amounts<'a>(all: impl IntoIterator<Item = (&'a Amount, Quantity)>) -> Value {
    let mut amounts = json!({});
    for (amount, quantity) in all {
        let holder = if matches!(amount, Amount::Extended(_)) { amounts.at("extended") } else { &mut amounts };
        holder.set(amount.name(), amount.show(quantity));
    }
    amounts
}

/// Sorted and without zeros. Most objects use only their size, and there is one of these for each.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Usage(Vec<(Amount, Quantity)>);

impl Usage {
    pub fn one(amount: Amount) -> Self {
        Self::default().with(amount, Quantity::ONE)
    }

    pub fn with(mut self, amount: Amount, quantity: Quantity) -> Self {
        match (self.0.binary_search_by(|(known, _)| known.cmp(&amount)), quantity.0) {
            (Ok(index), 0) => drop(self.0.remove(index)),
            (Ok(index), _) => self.0[index].1 = quantity,
            (Err(_), 0) => {}
            (Err(index), _) => {
                self.0.reserve_exact(1);
                self.0.insert(index, (amount, quantity));
            }
        }
        self
    }

    pub fn with_bytes(self, bytes: usize) -> Self {
        self.with(Amount::SyncedBytes, Quantity((bytes as u64).saturating_mul(1000)))
    }

    pub fn get(&self, amount: &Amount) -> Quantity {
        self.0.binary_search_by(|(known, _)| known.cmp(amount)).map_or(Quantity(0), |index| self.0[index].1)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Amount, Quantity)> {
        self.0.iter().map(|(amount, quantity)| (amount, *quantity))
    }

    /// The larger of each amount.
    pub fn max(self, other: Self) -> Self {
        other.0.into_iter().fold(self, |usage, (amount, quantity)| {
            let larger = usage.get(&amount).max(quantity);
            usage.with(amount, larger)
        })
    }

    pub fn amounts(&self) -> Value {
        let usual = Amount::USUAL;
        amounts(usual.iter().map(|amount| (amount, Quantity(0))).chain(self.iter()))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(try_from = "Map<String, Value>")]
pub struct Limits(BTreeMap<Amount, Quantity>);

impl TryFrom<Map<String, Value>> for Limits {
    type Error = String;

    fn try_from(mut limits: Map<String, Value>) -> Result<Self, String> {
        // A CRD's schema has no room for such names beside fixed ones.
        if let Some(Value::Object(extended)) = limits.remove("extended") {
            limits.extend(extended);
        }
        let parse = |(name, limit): (String, Value)| match Amount::parse(&name) {
            Some(amount) => Ok((amount, Quantity::try_from(limit)?)),
            None => Err(format!(
                "{name:?} can't be limited: use cpu, memory, storage, ephemeralStorage, pods, services, namespaces, \
                 devices, syncedBytes, or a name such as nvidia.com/gpu"
            )),
        };
        limits.into_iter().map(parse).collect::<Result<_, _>>().map(Self)
    }
}

impl Limits {
    pub fn lowered_by(mut self, other: Self) -> Self {
        for (amount, limit) in other.0 {
            self.0.entry(amount).and_modify(|own| *own = limit.min(*own)).or_insert(limit);
        }
        self
    }

    pub fn get(&self, amount: &Amount) -> Option<Quantity> {
        self.0.get(amount).copied()
    }

    pub fn amounts(&self) -> Value {
        amounts(self.0.iter().map(|(amount, limit)| (amount, *limit)))
    }
}
