//! The super cluster's Service range, which every tenant has.

use std::fmt;
use std::str::FromStr;

use ipnet::IpNet;

use crate::halt::Cause;

/// One CIDR, or two on a dual-stack cluster.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ServiceRange(Vec<IpNet>);

impl ServiceRange {
    pub fn check(&self, wish: Option<&str>) -> Result<(), Cause> {
        let Some(wish) = wish.filter(|wish| !wish.is_empty() && wish.parse().as_ref() != Ok(self)) else {
            return Ok(());
        };
        let message = format!(
            "spec.serviceCidr is {wish:?}, but every tenant shares the super cluster's Service range {self}; leave \
             the field out"
        );
        Err(Cause::new("ServiceCIDRMismatch", message))
    }
}

impl FromStr for ServiceRange {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let cidrs: Option<_> = text.split(',').map(|cidr| cidr.trim().parse().ok()).collect();
        cidrs.map(Self).ok_or_else(|| format!("{text:?} is not a range such as 10.96.0.0/12"))
    }
}

impl fmt::Display for ServiceRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cidrs: Vec<_> = self.0.iter().map(IpNet::to_string).collect();
        f.write_str(&cidrs.join(","))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::fixtures;

    proptest! {
        #![proptest_config(fixtures::seeded())]

        #[test]
        fn a_range_is_read_back(v4: [u8; 4], v6: [u16; 8], bits in 0..=32u8) {
            let range = ServiceRange(vec![IpNet::new_assert(v4.into(), bits), IpNet::new_assert(v6.into(), bits + 96)]);
            prop_assert_eq!(range.to_string().parse(), Ok(range));
        }
    }
}
