//! How rights become nftables tables. No I/O.
//!
//! Each of a pod's interfaces has a table of the `netdev` family, which sees every frame but has no conntrack. For
//! IPv4 packets from the pod, and likewise for the other family and direction:
//!
//! ```text
//! chain egress             link:    the pod's own MAC and ARP, and nothing but IP
//! chain egress4            packet:  its own address; then, by the sets of flows, one of the next two
//! chain egress4-answer     permits: the ingress rules, mirrored, so a reply too needs a right that still holds
//! chain egress4-initiate   permits: the egress rules
//! chain egress4-initiated  flows:   notes or renews the flow, as does egress4-answered
//! chain egress4-refuse     refusal: notes it, counts it and, unless auditing, drops it
//! ```

mod family;
mod flows;
mod link;
mod packet;
mod permits;
pub mod refusal;
pub mod services;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use kata_routes_kernel::nft::{Chain, Expression, Hook, Rule, Ruleset, Set, Shape, Value};
use kata_routes_table::IpNet;

pub use self::family::Family;
pub use self::link::{Attachment, Passage, Tap};
pub use self::permits::element;
use crate::compiler::{Direction, Group, Groups, Rights};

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

/// The table for one of a pod's interfaces.
pub fn of_interface(subject: &Subject, attachment: &Attachment) -> Layout {
    let mut layout = Layout::default();
    refusal::add_verdict(&mut layout, "", subject.drops);
    for direction in Direction::BOTH {
        link::add(&mut layout, subject, attachment, direction);
        for family in Family::of_all(&subject.addresses) {
            let way = family.way(direction);
            packet::add(&mut layout, subject, way);
            permits::add(&mut layout, subject, way);
            flows::add(&mut layout, way);
            refusal::add(&mut layout, "", way);
        }
    }
    layout
}

impl Layout {
    pub fn with_members(&self, groups: &Groups) -> Ruleset {
        let mut ruleset = self.ruleset.clone();
        for (name, (group, family)) in &self.groups {
            let keys = groups.members(group).filter_map(|member| element(group, family, member));
            ruleset.sets.entry(name.clone()).or_default().elements.extend(keys.map(|key| (key, Value::None)));
        }
        ruleset
    }

    fn chain(&mut self, name: impl Into<String>, rules: Vec<Rule>) {
        self.ruleset.chains.insert(name.into(), Chain { hook: None, rules });
    }

    fn hooked_chain(&mut self, name: impl Into<String>, hook: Hook, rules: Vec<Rule>) {
        self.ruleset.chains.insert(name.into(), Chain { hook: Some(hook), rules });
    }

    fn set(&mut self, name: &str, shape: Shape) -> &mut Set {
        self.ruleset.sets.entry(name.to_owned()).or_insert_with(|| Set { shape, ..Set::default() })
    }
}

/// Joins expressions, and lists of them, into a rule.
macro_rules! rule {
    ($($part:expr),* $(,)?) => {{
        let mut rule = Vec::new();
        $($crate::layout::Part::add_to($part, &mut rule);)*
        rule
    }};
}
use rule;

trait Part {
    fn add_to(self, rule: &mut Rule);
}

impl Part for Expression {
    fn add_to(self, rule: &mut Rule) {
        rule.push(self);
    }
}

impl Part for Rule {
    fn add_to(self, rule: &mut Rule) {
        rule.extend(self);
    }
}

impl Part for Value {
    fn add_to(self, rule: &mut Rule) {
        rule.push(Expression::verdict(&self));
    }
}
