//! Sets of addresses in the form that NetworkPolicies have: a range with exceptions.

use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Block {
    pub cidr: IpNet,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub except: Vec<IpNet>,
}

impl From<&IpNet> for Block {
    fn from(cidr: &IpNet) -> Self {
        Self { cidr: cidr.trunc(), except: Vec::new() }
    }
}

/// Go reads `::ffff:10.0.0.0/104` as `10.0.0.0/8`, so to most network plugins it is no part of `::/0`.
fn canonical(range: IpNet) -> IpNet {
    let as_v4 = match (range.network().to_canonical(), range.prefix_len().checked_sub(96)) {
        (address @ IpAddr::V4(_), Some(bits)) => IpNet::new(address, bits).ok(),
        _ => None,
    };
    as_v4.unwrap_or(range)
}

impl Block {
    pub fn canonical(self) -> Self {
        Self { cidr: canonical(self.cidr), except: self.except.into_iter().map(canonical).collect() }
    }

    pub fn contains(&self, address: IpAddr) -> bool {
        self.cidr.contains(&address) && !self.except.iter().any(|range| range.contains(&address))
    }

    /// Two ranges are nested or apart, so what both blocks hold is one block again.
    pub fn intersection(&self, other: &Self) -> Option<Self> {
        let cidr = match (self.cidr.contains(&other.cidr), other.cidr.contains(&self.cidr)) {
            (true, _) => other.cidr.trunc(),
            (_, true) => self.cidr.trunc(),
            _ => return None,
        };
        let exceptions = || self.except.iter().chain(&other.except);
        if exceptions().any(|range| range.contains(&cidr)) {
            return None;
        }
        let mut except: Vec<IpNet> = exceptions().filter(|range| cidr.contains(*range)).map(IpNet::trunc).collect();
        except.sort();
        except.dedup();
        Some(Self { cidr, except })
    }
}

pub fn is_link_local(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => address.is_link_local(),
        IpAddr::V6(address) => address.is_unicast_link_local(),
    }
}

/// Whether it means something else on each host or link.
pub fn is_special(address: IpAddr) -> bool {
    let address = address.to_canonical();
    is_link_local(address) || address.is_loopback() || address.is_unspecified() || address.is_multicast()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    fn block() -> impl Strategy<Value = Block> {
        let range =
            || (any::<u8>(), 0..6u8).prop_map(|(first, bits)| IpNet::new([first, 0, 0, 0].into(), bits).unwrap());
        (range(), prop::collection::vec(range(), 0..3)).prop_map(|(cidr, except)| Block { cidr, except })
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn an_intersection_holds_what_both_hold_and_is_valid(a in block(), b in block()) {
            let both = a.intersection(&b);
            for address in (0..=255).map(|first| IpAddr::from([first, 1, 2, 3])) {
                let held = both.as_ref().is_some_and(|both| both.contains(address));
                prop_assert_eq!(held, a.contains(address) && b.contains(address));
            }
            prop_assert!(both.iter().all(|it| it.except.iter().all(|range| it.cidr.contains(range) && it.cidr != *range)));
        }
    }
}
