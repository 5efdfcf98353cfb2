//! The addresses that a rule's `ipBlock`s hold.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;

use k8s_openapi::api::networking::v1::IPBlock;
use kata_routes_table::IpNet;

/// The first and the last address of each range. They are in order, and no two touch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ranges(Arc<[(IpAddr, IpAddr)]>);

impl Ranges {
    /// A block with a part that can't be read holds nothing.
    pub fn of<'a>(blocks: impl IntoIterator<Item = &'a IPBlock>) -> Self {
        let mut pieces: Vec<_> = blocks.into_iter().filter_map(pieces).flatten().collect();
        pieces.sort_unstable();
        let mut merged: Vec<(IpAddr, IpAddr)> = Vec::new();
        for (first, last) in pieces {
            match merged.last_mut() {
                Some((_, end)) if first <= *end || Self::after(*end) == Some(first) => *end = last.max(*end),
                _ => merged.push((first, last)),
            }
        }
        Self(merged.into())
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (IpAddr, IpAddr)> {
        self.0.iter().copied()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains(&self, address: IpAddr) -> bool {
        self.0.get(self.0.partition_point(|(_, last)| *last < address)).is_some_and(|(first, _)| *first <= address)
    }

    /// `None` for the last address of its family.
    pub fn after(address: IpAddr) -> Option<IpAddr> {
        step(address, 1)
    }
}

fn step(address: IpAddr, by: i8) -> Option<IpAddr> {
    Some(match address {
        IpAddr::V4(address) => Ipv4Addr::from_bits(address.to_bits().checked_add_signed(by.into())?).into(),
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits().checked_add_signed(by.into())?).into(),
    })
}

/// What lies between a block's exceptions.
fn pieces(block: &IPBlock) -> Option<Vec<(IpAddr, IpAddr)>> {
    let (first, last) = bounds(&block.cidr)?;
    let mut holes: Vec<_> = block.except.iter().flatten().map(|range| bounds(range)).collect::<Option<_>>()?;
    holes.retain(|(start, end)| *end >= first && *start <= last);
    holes.sort_unstable();
    let (mut pieces, mut next) = (Vec::new(), first);
    for (start, end) in holes {
        if start > next {
            pieces.push((next, step(start, -1)?));
        }
        if end >= last {
            return Some(pieces);
        }
        next = next.max(step(end, 1)?);
    }
    pieces.push((next, last));
    Some(pieces)
}

/// Kubernetes reads `::ffff:10.0.0.0/104` as `10.0.0.0/8`.
fn bounds(range: &str) -> Option<(IpAddr, IpAddr)> {
    let range: IpNet = range.parse().ok()?;
    let (first, last) = (range.network(), range.broadcast());
    Some(if first.to_canonical() == first { (first, last) } else { (first.to_canonical(), last.to_canonical()) })
}
