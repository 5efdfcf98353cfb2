//! The contents of an nftables table, as plain data.

use std::collections::{BTreeMap, HashMap};
use std::fmt;

use super::expression::Expression;
use super::value::Value;

pub type Rule = Vec<Expression>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TableName {
    pub family: u8,
    pub name: String,
}

#[derive(Clone, Debug, Default)]
pub struct Ruleset {
    pub sets: BTreeMap<String, Set>,
    pub chains: BTreeMap<String, Chain>,
}

#[derive(Clone, Debug, Default)]
pub struct Set {
    pub shape: Shape,
    /// How many elements packets may add. The kernel's default is 65,535.
    pub limit: Option<u32>,
    /// Empty for a set that packets fill.
    pub elements: HashMap<Vec<u8>, Value>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Shape {
    pub flags: u32,
    pub key: DataType,
    /// `None` for a set that is no map.
    pub value: Option<DataType>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DataType {
    /// Only `nft` looks at this, to print elements.
    pub id: u32,
    pub bytes: u32,
}

#[derive(Clone, Debug, Default)]
pub struct Chain {
    pub hook: Option<Hook>,
    pub rules: Vec<Rule>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hook {
    pub kind: String,
    pub number: u32,
    pub priority: i32,
    pub policy: u32,
    /// In the `netdev` family, the link's name.
    pub device: Option<String>,
}

impl TableName {
    /// For IPv4 and IPv6 packets in the IP stack.
    pub fn inet(name: impl Into<String>) -> Self {
        Self { family: libc::NFPROTO_INET as u8, name: name.into() }
    }

    /// For all frames on a link.
    pub fn netdev(name: impl Into<String>) -> Self {
        Self { family: libc::NFPROTO_NETDEV as u8, name: name.into() }
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let family = if i32::from(self.family) == libc::NFPROTO_NETDEV { "netdev" } else { "inet" };
        write!(f, "{family} {}", self.name)
    }
}

impl Shape {
    /// Of a set that packets fill, and whose elements expire.
    pub fn dynamic(key: DataType) -> Self {
        Self { flags: (libc::NFT_SET_TIMEOUT | libc::NFT_SET_EVAL) as u32, key, value: None }
    }

    pub fn is_dynamic(self) -> bool {
        self.flags & libc::NFT_SET_EVAL as u32 != 0
    }

    pub fn has_intervals(self) -> bool {
        self.flags & libc::NFT_SET_INTERVAL as u32 != 0
    }

    pub fn map(key: DataType, value: DataType) -> Self {
        Self { flags: libc::NFT_SET_MAP as u32, key, value: Some(value) }
    }
}

/// With nft's type numbers.
impl DataType {
    pub const IPV4: Self = Self { id: 7, bytes: 4 };
    pub const IPV6: Self = Self { id: 8, bytes: 16 };
    pub const PROTOCOL: Self = Self { id: 12, bytes: 4 };
    pub const PORT: Self = Self { id: 13, bytes: 4 };
    pub const NUMBER: Self = Self { id: 19, bytes: 4 };
    pub const VERDICT: Self = Self { id: libc::NFT_DATA_VERDICT, bytes: 16 };

    /// Each field takes whole words, and six bits of the type number.
    pub fn concatenate(types: &[Self]) -> Self {
        let join = |all: Self, next: &Self| Self { id: all.id << 6 | next.id, bytes: all.bytes + next.bytes };
        types.iter().fold(Self::default(), join)
    }
}

impl Ruleset {
    pub fn forget(&mut self, name: &str) {
        self.sets.remove(name);
        self.chains.remove(name);
    }

    /// The kernel can't change a set's shape or a chain's hook in place.
    pub fn can_become(&self, wanted: &Self) -> bool {
        wanted.sets.iter().all(|(name, set)| self.sets.get(name).is_none_or(|held| held.shape == set.shape))
            && wanted
                .chains
                .iter()
                .all(|(name, chain)| self.chains.get(name).is_none_or(|held| held.hook == chain.hook))
    }
}

impl Chain {
    pub fn has_rules(&self, wanted: &[Rule]) -> bool {
        let same = |(held, wanted): (&Rule, &Rule)| {
            held.len() == wanted.len() && held.iter().zip(wanted).all(|(held, wanted)| held.satisfies(wanted))
        };
        self.rules.len() == wanted.len() && self.rules.iter().zip(wanted).all(same)
    }
}
