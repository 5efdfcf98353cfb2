//! Finds where a sandbox's frames can be caught, out of the reach of what runs in it.

use anyhow::{Context, ensure};
use kata_routes_kernel::NetworkNamespace;
use kata_routes_kernel::nft::TableName;

use super::links::{Filter, Link, Links};
use crate::layout::{Attachment, Passage, Tap};

const TABLE_PREFIX: &str = "kata-routes-pod-";
/// How both of Kata's runtimes name a guest's tap.
const TAP_SUFFIX: &str = "_kata";
/// Cilium's programs, which rtnetlink does not show, carry frames past the hooks of links with this name.
const CILIUM_PREFIX: &str = "lxc";

/// One way out of a sandbox.
#[derive(Debug)]
pub struct Interface {
    pub link: Link,
    mac: [u8; 6],
    /// Whether it is a veth whose peer is the node's.
    pub leads_to_node: bool,
    pub wiring: Wiring,
}

#[derive(Debug)]
pub enum Wiring {
    /// Kata's filters copy frames between the link and the guest's tap. We do that instead, in the sandbox's namespace.
    Mirrored { tap: Link },
    /// It is a veth, and we stand on the node's end.
    Paired { peer: Link },
    /// It has no end of its own elsewhere, so we stand on it.
    Direct,
}

/// `is_guest` is `None` if the pod is not known. `node` is this process's namespace.
pub fn find(
    sandbox: &NetworkNamespace,
    is_guest: Option<bool>,
    (node, node_links): (&NetworkNamespace, &mut Links),
) -> anyhow::Result<Vec<Interface>> {
    let mut links = Links::of(Some(sandbox.clone()));
    let mut all = links.all().context("can't read the sandbox's links")?;
    let taps: Vec<_> = all.extract_if(.., |link| is_guest != Some(false) && link.name.ends_with(TAP_SUFFIX)).collect();
    let node_id = links.id_of(node)?;
    let mut interfaces = Vec::new();
    for link in all.into_iter().filter(|it| !it.is_loopback && (it.leads_to.is_some() || it.kind.is_none())) {
        let mac = link.mac.with_context(|| format!("its interface {} is not Ethernet", link.name))?;
        let filters = links.filters(&link)?;
        let tap = taps.iter().find(|tap| filters.contains(&Filter::Mirror(tap.index)));
        let on_node = link.leads_to.filter(|(id, _)| Some(*id) == node_id && link.kind.as_deref() == Some("veth"));
        let wiring = match (tap, on_node.map(|(_, index)| plain_peer(node_links, index)).transpose()?.flatten()) {
            (Some(tap), _) => Wiring::Mirrored { tap: tap.clone() },
            (None, Some(peer)) => Wiring::Paired { peer },
            (None, None) => {
                let name = &link.name;
                ensure!(is_guest != Some(true), "its guest is not joined to {name} by Kata's tcfilter model");
                Wiring::Direct
            }
        };
        interfaces.push(Interface { link, mac, leads_to_node: on_node.is_some(), wiring });
    }
    ensure!(
        !interfaces.is_empty(),
        "its sandbox has no network interface on the node: a device that is passed through by VFIO can't be filtered"
    );
    Ok(interfaces)
}

/// `None` if frames can pass it without meeting netfilter.
fn plain_peer(node_links: &mut Links, index: u32) -> std::io::Result<Option<Link>> {
    let Some(peer) = node_links.get(index)?.filter(|it| !it.name.starts_with(CILIUM_PREFIX)) else { return Ok(None) };
    Ok((!node_links.filters(&peer)?.contains(&Filter::Program)).then_some(peer))
}

/// The index of the link that one of our tables guards.
pub fn guarded_link(table: &TableName) -> Option<u32> {
    table.name.strip_prefix(TABLE_PREFIX)?.parse().ok()
}

impl Interface {
    pub fn is_guarded_on_node(&self) -> bool {
        matches!(self.wiring, Wiring::Paired { .. })
    }

    pub fn table(&self) -> TableName {
        let index = if let Wiring::Paired { peer } = &self.wiring { peer.index } else { self.link.index };
        TableName::netdev(format!("{TABLE_PREFIX}{index}"))
    }

    /// The links whose mirroring we bypass.
    pub fn mirrored_links(&self) -> Vec<&Link> {
        if let Wiring::Mirrored { tap } = &self.wiring { vec![&self.link, tap] } else { Vec::new() }
    }

    pub fn attachment(&self) -> Attachment {
        let on = |link: &Link, passage| Tap { link: link.name.clone(), passage };
        let own = &self.link;
        let taps = match &self.wiring {
            Wiring::Mirrored { tap } => {
                [on(own, Passage::Forwarded(tap.index)), on(tap, Passage::Forwarded(own.index))]
            }
            Wiring::Paired { peer } => [on(peer, Passage::Sent), on(peer, Passage::Received)],
            Wiring::Direct => [on(own, Passage::Received), on(own, Passage::Sent)],
        };
        Attachment { mac: self.mac, taps, carries_all_clear: self.is_guarded_on_node() }
    }

    pub fn place(&self) -> String {
        match &self.wiring {
            Wiring::Mirrored { tap } => format!("between {} and {} in the sandbox", self.link.name, tap.name),
            Wiring::Paired { peer } => format!("on {} of the node", peer.name),
            Wiring::Direct => format!("on {} of the pod", self.link.name),
        }
    }
}
