//! The instructions of nftables' virtual machine that our rules use.

use std::time::Duration;

use super::abi;
use super::value::Value;
use crate::netlink::{Attributes, Writer};

/// A position in the register file, in 32-bit words. Keys and results start at the first.
pub type Word = u32;

const VERDICT_REGISTER: u32 = libc::NFT_REG_VERDICT as u32;
/// Attribute numbers of the expressions that are also read back.
const IMMEDIATE_DATA: u16 = 2;
const COMPARE_DATA: u16 = 3;
const BITWISE_MASK: u16 = 4;
const DYNSET_NAME: u16 = 1;
const DYNSET_TIMEOUT: u16 = 6;
const COUNTER_PACKETS: u16 = 2;

#[derive(Clone, Debug)]
pub struct Expression {
    name: String,
    attributes: Writer,
}

/// A register's number as the kernel reports it: by the older 128-bit name where there is one.
fn register(word: Word) -> u32 {
    if word.is_multiple_of(4) { libc::NFT_REG_1 as u32 + word / 4 } else { libc::NFT_REG32_00 as u32 + word }
}

impl Expression {
    /// Most attributes are numbers, counted from 1 in the order of the kernel's `NFTA_*` enum for `name`.
    fn new(name: &str, numbers: &[(u16, u32)]) -> Self {
        let mut attributes = Writer::default();
        for &(kind, number) in numbers {
            attributes.number(kind, number);
        }
        Self { name: name.to_owned(), attributes }
    }

    fn with(mut self, fill: impl FnOnce(&mut Writer)) -> Self {
        fill(&mut self.attributes);
        self
    }

    fn on_set(self, set: &str) -> Self {
        self.with(|attributes| {
            attributes.text(1, set);
        })
    }

    pub fn load_meta(key: i32, to: Word) -> Self {
        Self::new("meta", &[(1, register(to)), (2, key as u32)])
    }

    /// 0 for a packet that goes the way of its connection's first.
    pub fn load_direction() -> Self {
        Self::new("ct", &[(1, register(0)), (2, libc::NFT_CT_DIRECTION as u32)])
    }

    /// The address that the packet's connection was aimed at, before any translation.
    pub fn load_original_destination(is_ipv6: bool) -> Self {
        let key = if is_ipv6 { libc::NFT_CT_DST_IP6 } else { libc::NFT_CT_DST_IP };
        Self::new("ct", &[(1, register(0)), (2, key as u32)]).with(|writer| _ = writer.bytes(3, &[0]))
    }

    /// From an IPv6 extension header. The rule ends here if the packet has none of this type.
    pub fn load_extension(header: u8, offset: u32, bytes: u32, to: Word) -> Self {
        Self::new("exthdr", &[(1, register(to)), (3, offset), (4, bytes)]).with(|writer| _ = writer.bytes(2, &[header]))
    }

    pub fn load_header(base: i32, offset: u32, bytes: u32, to: Word) -> Self {
        Self::new("payload", &[(1, register(to)), (2, base as u32), (3, offset), (4, bytes)])
    }

    pub fn load_random(below: u32, to: Word) -> Self {
        Self::new("numgen", &[(1, register(to)), (2, below), (3, libc::NFT_NG_RANDOM as u32), (4, 0)])
    }

    pub fn load_bytes(bytes: &[u8], to: Word) -> Self {
        Self::new("immediate", &[(1, register(to))]).with(|writer| Value::write_bytes(bytes, IMMEDIATE_DATA, writer))
    }

    pub fn mask(mask: &[u8]) -> Self {
        Self::new("bitwise", &[(1, register(0)), (2, register(0)), (3, mask.len() as u32)]).with(|writer| {
            Value::write_bytes(mask, BITWISE_MASK, writer);
            Value::write_bytes(&vec![0; mask.len()], BITWISE_MASK + 1, writer);
        })
    }

    pub fn equals(bytes: &[u8]) -> Self {
        Self::compare(libc::NFT_CMP_EQ, bytes)
    }

    pub fn differs(bytes: &[u8]) -> Self {
        Self::compare(libc::NFT_CMP_NEQ, bytes)
    }

    pub fn at_least(bytes: &[u8]) -> Self {
        Self::compare(libc::NFT_CMP_GTE, bytes)
    }

    pub fn at_most(bytes: &[u8]) -> Self {
        Self::compare(libc::NFT_CMP_LTE, bytes)
    }

    fn compare(operator: i32, bytes: &[u8]) -> Self {
        Self::new("cmp", &[(1, register(0)), (2, operator as u32)])
            .with(|writer| Value::write_bytes(bytes, COMPARE_DATA, writer))
    }

    pub fn is_in(set: &str) -> Self {
        Self::new("lookup", &[(2, register(0)), (5, 0)]).on_set(set)
    }

    pub fn is_not_in(set: &str) -> Self {
        Self::new("lookup", &[(2, register(0)), (5, libc::NFT_LOOKUP_F_INV as u32)]).on_set(set)
    }

    pub fn map(map: &str) -> Self {
        Self::new("lookup", &[(2, register(0)), (3, register(0))]).on_set(map)
    }

    pub fn verdict_map(map: &str) -> Self {
        Self::new("lookup", &[(2, register(0)), (3, VERDICT_REGISTER)]).on_set(map)
    }

    /// Adds the key to `set`, or renews it there. The rule ends here if the set is full.
    pub fn remember(set: &str, seconds: u32) -> Self {
        Self::insert(libc::NFT_DYNSET_OP_UPDATE, set, seconds)
    }

    /// The same, but a key that is there keeps its time.
    pub fn remember_if_new(set: &str, seconds: u32) -> Self {
        Self::insert(libc::NFT_DYNSET_OP_ADD, set, seconds)
    }

    fn insert(operation: i32, set: &str, seconds: u32) -> Self {
        let milliseconds = u64::from(seconds) * 1000;
        Self::new("dynset", &[(3, operation as u32), (4, register(0))]).on_set(set).with(|writer| {
            writer.bytes(DYNSET_TIMEOUT, &milliseconds.to_be_bytes());
        })
    }

    pub fn verdict(verdict: &Value) -> Self {
        Self::new("immediate", &[(1, VERDICT_REGISTER)]).with(|writer| verdict.write(IMMEDIATE_DATA, writer))
    }

    /// Sends the connection to the address in the first word and the port in `port`.
    pub fn translate(family: u8, port: Word) -> Self {
        Self::new("nat", &[(1, libc::NFT_NAT_DNAT as u32), (2, family.into()), (3, register(0)), (5, register(port))])
    }

    /// Sends the frame out of the link whose index is in the first word.
    pub fn forward() -> Self {
        Self::new("fwd", &[(1, register(0))])
    }

    pub fn count() -> Self {
        Self::new("counter", &[])
    }

    /// The rule goes on only for packets beyond this many a second.
    pub fn exceeds(per_second: u32) -> Self {
        Self::new("limit", &[(3, per_second), (5, libc::NFT_LIMIT_F_INV as u32)]).with(|writer| {
            writer.bytes(1, &u64::from(per_second).to_be_bytes()).bytes(2, &1_u64.to_be_bytes());
        })
    }

    pub fn reset() -> Self {
        Self::new("reject", &[(1, libc::NFT_REJECT_TCP_RST as u32)])
    }

    pub fn port_unreachable() -> Self {
        Self::new("reject", &[(1, libc::NFT_REJECT_ICMPX_UNREACH as u32)]).with(|writer| {
            writer.bytes(2, &[libc::NFT_REJECT_ICMPX_PORT_UNREACH as u8]);
        })
    }

    /// Whether this, from the kernel, is `wanted`. The kernel adds attributes with their defaults.
    pub fn satisfies(&self, wanted: &Self) -> bool {
        let held = self.attributes.read();
        self.name == wanted.name && wanted.attributes.read().iter().all(|(kind, value)| held.get(kind) == Some(value))
    }

    pub fn loaded_bytes(&self) -> Option<Vec<u8>> {
        Value::read(IMMEDIATE_DATA, self.attributes_if("immediate")?).into_bytes()
    }

    pub fn masked_bytes(&self) -> Option<Vec<u8>> {
        Value::read(BITWISE_MASK, self.attributes_if("bitwise")?).into_bytes()
    }

    pub fn compared_bytes(&self) -> Option<Vec<u8>> {
        Value::read(COMPARE_DATA, self.attributes_if("cmp")?).into_bytes()
    }

    /// The set and the time of [`Self::remember`].
    pub fn remembered(&self) -> Option<(&str, Duration)> {
        let attributes = self.attributes_if("dynset")?;
        let milliseconds = u64::from_be_bytes(attributes.array(DYNSET_TIMEOUT)?);
        Some((attributes.text(DYNSET_NAME)?, Duration::from_millis(milliseconds)))
    }

    /// The packets that [`Self::count`] has seen.
    pub fn counted(&self) -> Option<u64> {
        self.attributes_if("counter")?.array(COUNTER_PACKETS).map(u64::from_be_bytes)
    }

    fn attributes_if(&self, name: &str) -> Option<Attributes<'_>> {
        (self.name == name).then(|| self.attributes.read())
    }

    pub fn write(&self, writer: &mut Writer) {
        writer.text(abi::EXPRESSION_NAME, &self.name).bytes(abi::EXPRESSION_DATA, self.attributes.read().0);
    }

    pub fn read(item: Attributes) -> Self {
        Self {
            name: item.text(abi::EXPRESSION_NAME).unwrap_or_default().to_owned(),
            attributes: item.get(abi::EXPRESSION_DATA).map(Attributes::to_writer).unwrap_or_default(),
        }
    }
}
