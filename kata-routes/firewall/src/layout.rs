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
mod parts;
mod permits;
pub mod refusal;
mod rules;
pub mod services;

use kata_routes_kernel::nft::{Ruleset, Value};

pub use self::family::Family;
pub use self::link::{Attachment, Passage, Tap};
pub use self::parts::{Layout, Subject};
pub use self::permits::element;
use crate::compiler::{Direction, Groups};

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
}
