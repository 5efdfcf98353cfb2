//! What a table is laid out from, and the table while its parts are added.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use kata_routes_kernel::nft::{Chain, Hook, Rule, Ruleset, Set, Shape};
use kata_routes_table::IpNet;

use super::family::Family;
use crate::compiler::{Group, Rights};

/// A pod, as far as its tables depend on it.
#[derive(Clone, Debug, PartialEq)]
pub struct Subject {
    pub addresses: Vec<IpAddr>,
    /// Those from which its node reaches it.
    pub node_addresses: Vec<IpAddr>,
    /// The Service ranges, if packets to them are judged in the [`services`] table.
    pub translated_ranges: Vec<IpNet>,
    pub rights: Rights,
    /// Whether what is refused is dropped too.
    pub drops: bool,
}

/// A table without the members of its groups, which change far more often than the rest.
#[derive(Debug, Default)]
pub struct Layout {
    pub ruleset: Ruleset,
    /// What each such set holds, by the set's name.
    pub groups: BTreeMap<String, (Arc<Group>, &'static Family)>,
}

impl Layout {
    pub(super) fn chain(&mut self, name: impl Into<String>, rules: Vec<Rule>) {
        self.ruleset.chains.insert(name.into(), Chain { hook: None, rules });
    }

    pub(super) fn hooked_chain(&mut self, name: impl Into<String>, hook: Hook, rules: Vec<Rule>) {
        self.ruleset.chains.insert(name.into(), Chain { hook: Some(hook), rules });
    }

    pub(super) fn set(&mut self, name: &str, shape: Shape) -> &mut Set {
        self.ruleset.sets.entry(name.to_owned()).or_insert_with(|| Set { shape, ..Set::default() })
    }
}
