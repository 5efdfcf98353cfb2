//! Where IPv4 and IPv6 packets have their fields, and which of them are the pod's.

use std::net::IpAddr;

use kata_routes_kernel::nft::{DataType, Expression, Rule, Value, Word};
use kata_routes_table::{IpNet, ip_to_bytes};

use super::rules::rule;
use crate::compiler::Direction;

pub const TCP: u8 = libc::IPPROTO_TCP as u8;

#[derive(Debug, PartialEq)]
pub struct Family {
    pub version: u8,
    pub number: u8,
    pub ether_type: u16,
    pub address: DataType,
    pub source_offset: u32,
    pub icmp: Icmp,
}

#[derive(Debug, PartialEq)]
pub struct Icmp {
    pub protocol: u8,
    pub echo_request: u8,
    pub echo_reply: u8,
    pub errors: &'static [u8],
}

pub static IPV4: Family = Family {
    version: 4,
    number: libc::NFPROTO_IPV4 as u8,
    ether_type: libc::ETH_P_IP as u16,
    address: DataType::IPV4,
    source_offset: 12,
    icmp: Icmp { protocol: libc::IPPROTO_ICMP as u8, echo_request: 8, echo_reply: 0, errors: &[3, 11, 12] },
};

pub static IPV6: Family = Family {
    version: 6,
    number: libc::NFPROTO_IPV6 as u8,
    ether_type: libc::ETH_P_IPV6 as u16,
    address: DataType::IPV6,
    source_offset: 8,
    icmp: Icmp { protocol: libc::IPPROTO_ICMPV6 as u8, echo_request: 128, echo_reply: 129, errors: &[1, 2, 3, 4] },
};

impl Family {
    /// Those that one of these addresses has.
    pub fn of_all(addresses: &[IpAddr]) -> impl Iterator<Item = &'static Self> {
        [&IPV4, &IPV6].into_iter().filter(|family| addresses.iter().any(|address| family.has(*address)))
    }

    pub fn has(&self, address: IpAddr) -> bool {
        address.is_ipv6() == self.is_ipv6()
    }

    pub fn is_ipv6(&self) -> bool {
        self.version == 6
    }

    /// The bytes of those that are of this family.
    pub fn among(&self, addresses: &[IpAddr]) -> impl Iterator<Item = Vec<u8>> {
        addresses.iter().copied().filter(|address| self.has(*address)).map(ip_to_bytes)
    }

    /// How many registers an address takes.
    pub fn words(&self) -> Word {
        self.address.bytes / 4
    }

    pub fn source(&self, to: Word) -> Expression {
        network(self.source_offset, self.address.bytes, to)
    }

    pub fn destination(&self, to: Word) -> Expression {
        network(self.source_offset + self.address.bytes, self.address.bytes, to)
    }

    pub fn way(&'static self, direction: Direction) -> Way {
        Way { family: self, direction }
    }
}

/// The packets of one family that travel to the pod, or from it.
#[derive(Clone, Copy)]
pub struct Way {
    pub family: &'static Family,
    pub direction: Direction,
}

impl Way {
    pub fn is_egress(self) -> bool {
        self.direction == Direction::Egress
    }

    pub fn name(self) -> String {
        format!("{}{}", self.direction, self.family.version)
    }

    pub fn chain(self, step: &str) -> String {
        format!("{}-{step}", self.name())
    }

    pub fn goto(self, step: &str) -> Value {
        Value::goto(self.chain(step))
    }

    pub fn local(self, to: Word) -> Expression {
        if self.is_egress() { self.family.source(to) } else { self.family.destination(to) }
    }

    pub fn remote(self, to: Word) -> Expression {
        if self.is_egress() { self.family.destination(to) } else { self.family.source(to) }
    }

    /// The offsets of the pod's port and of the other end's. TCP, UDP and SCTP all start with their ports.
    pub fn port_offsets(self) -> (u32, u32) {
        if self.is_egress() { (0, 2) } else { (2, 0) }
    }
}

pub fn network(offset: u32, bytes: u32, to: Word) -> Expression {
    Expression::load_header(libc::NFT_PAYLOAD_NETWORK_HEADER, offset, bytes, to)
}

/// The rule ends here in a fragment that is not the first.
pub fn transport(offset: u32, bytes: u32, to: Word) -> Expression {
    Expression::load_header(libc::NFT_PAYLOAD_TRANSPORT_HEADER, offset, bytes, to)
}

pub fn protocol(to: Word) -> Expression {
    Expression::load_meta(libc::NFT_META_L4PROTO, to)
}

pub fn is_protocol(number: u8) -> Rule {
    rule![protocol(0), Expression::equals(&[number])]
}

/// Of ICMP.
pub fn is_type(number: u8) -> Rule {
    rule![transport(0, 1, 0), Expression::equals(&[number])]
}

/// Tests the address in the first registers.
pub fn is_within(range: IpNet) -> Rule {
    rule![Expression::mask(&ip_to_bytes(range.netmask())), Expression::equals(&ip_to_bytes(range.network()))]
}
