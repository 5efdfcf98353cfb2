//! What is refused is counted, and its flow is noted in the kernel, so the record is bounded and outlives the daemon.
//!
//! In a table that several pods share, each has its own chains and sets, whose names start with a `prefix`.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use kata_routes_kernel::nft::{DataType, Expression, Shape, Value};
use kata_routes_table::{Protocol, ip_from_bytes};

use super::family::{Family, Way, protocol, transport};
use super::parts::Layout;
use super::rules::rule;
use crate::compiler::Direction;

/// The chain that counts and drops.
pub const VERDICT: &str = "refused";
/// How long a flow stays in the record.
pub const MEMORY: Duration = Duration::from_mins(10);
const MAX_FLOWS: u32 = 256;
const NOTES_PER_SECOND: u32 = 50;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Flow {
    pub direction: Direction,
    pub source: IpAddr,
    pub destination: IpAddr,
    /// The IP protocol number.
    pub protocol: u8,
    /// The destination's, or 0.
    pub port: u16,
}

impl Flow {
    pub fn protocol_name(&self) -> String {
        match (Protocol::from_number(self.protocol), i32::from(self.protocol)) {
            (Some(protocol), _) => protocol.name().to_owned(),
            (None, libc::IPPROTO_ICMP | libc::IPPROTO_ICMPV6) => "icmp".to_owned(),
            (None, number) => number.to_string(),
        }
    }
}

impl fmt::Display for Flow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let to = SocketAddr::new(self.destination, self.port);
        write!(f, "{} from {} to {to}/{}", self.direction, self.source, self.protocol_name())
    }
}

pub fn set_name(prefix: &str, family: &Family) -> String {
    format!("{prefix}refusals{}", family.version)
}

pub fn add_verdict(layout: &mut Layout, prefix: &str, drops: bool) {
    let drop = Vec::from_iter(drops.then(|| Expression::verdict(&Value::DROP)));
    layout.chain(format!("{prefix}{VERDICT}"), vec![rule![Expression::count(), drop]]);
}

/// A jump to this chain comes back only when auditing.
pub fn add(layout: &mut Layout, prefix: &str, way: Way) {
    let (family, set) = (way.family, set_name(prefix, way.family));
    let fields = [family.address, family.address, DataType::PROTOCOL, DataType::PORT, DataType::NUMBER];
    layout.set(&set, Shape::dynamic(DataType::concatenate(&fields))).limit = Some(MAX_FLOWS);
    let (verdict, words) = (Value::goto(format!("{prefix}{VERDICT}")), 2 * family.words());
    let note = |port| {
        let direction = Expression::load_bytes(&(way.direction as u32).to_ne_bytes(), words + 2);
        let key = rule![family.source(0), family.destination(family.words()), protocol(words), port, direction];
        rule![key, Expression::remember(&set, MEMORY.as_secs() as u32), verdict.clone()]
    };
    let rules = vec![
        rule![Expression::exceeds(NOTES_PER_SECOND), verdict.clone()],
        rule![protocol(0), Expression::differs(&[family.icmp.protocol]), note(transport(2, 2, words + 1))],
        note(Expression::load_bytes(&[0; 4], words + 1)),
        rule![verdict.clone()],
    ];
    layout.chain(format!("{prefix}{}", way.chain("refuse")), rules);
}

/// Reads a key of the set.
pub fn flow(key: &[u8]) -> Option<Flow> {
    let (addresses, &[protocol, _, _, _, high, low, _, _, a, b, c, d]) = key.split_last_chunk()?;
    let (source, destination) = addresses.split_at(addresses.len() / 2);
    Some(Flow {
        direction: *Direction::BOTH.get(u32::from_ne_bytes([a, b, c, d]) as usize)?,
        source: ip_from_bytes(source)?,
        destination: ip_from_bytes(destination)?,
        protocol,
        port: u16::from_be_bytes([high, low]),
    })
}
