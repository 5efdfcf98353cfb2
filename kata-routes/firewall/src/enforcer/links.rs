//! A network namespace's links, routes and traffic-control filters.

use std::io;
use std::net::IpAddr;
use std::os::fd::{AsFd, AsRawFd};

use kata_routes_kernel::NetworkNamespace;
use kata_routes_kernel::netlink::{Attributes, Messages, Socket, Writer};
use kata_routes_table::{ip_from_bytes, ip_to_bytes};

/// From `linux/net_namespace.h` and `linux/pkt_cls.h`, which the libc crate lacks.
const NAMESPACE_ID: u16 = 1;
const NAMESPACE_DESCRIPTOR: u16 = 3;
const INGRESS: u32 = 0xffff_fff2;
const U32_CLASS: u16 = 1;
const U32_SELECTOR: u16 = 5;
const U32_ACTIONS: u16 = 7;
const ACTION_KIND: u16 = 1;
const ACTION_OPTIONS: u16 = 2;
const MIRRED_PARAMETERS: u16 = 2;
/// Where `struct tc_mirred` has its link.
const MIRRED_LINK_OFFSET: usize = 24;

/// Ahead of every other filter.
const FIRST_PRIORITY: u16 = 1;

#[derive(Clone, Debug, PartialEq)]
pub struct Link {
    pub index: u32,
    pub name: String,
    /// `None` for hardware.
    pub kind: Option<String>,
    pub is_loopback: bool,
    /// `None` unless it is Ethernet.
    pub mac: Option<[u8; 6]>,
    /// The id of the namespace that has its peer or parent, and that one's index.
    pub leads_to: Option<(u32, u32)>,
}

/// On a link's ingress.
#[derive(Debug, PartialEq)]
pub enum Filter {
    /// Sends frames out of the link with this index.
    Mirror(u32),
    /// Ours. It matches every frame and does nothing, so later filters see none and netfilter sees all.
    Bypass,
    /// It may send frames anywhere, past netfilter.
    Program,
}

pub struct Links(Socket);

impl Links {
    pub fn of(namespace: Option<NetworkNamespace>) -> Self {
        Self(Socket::routing(namespace))
    }

    pub fn all(&mut self) -> io::Result<Vec<Link>> {
        self.links(0, libc::NLM_F_DUMP)
    }

    pub fn get(&mut self, index: u32) -> io::Result<Option<Link>> {
        match self.links(index, 0) {
            Err(error) if error.raw_os_error() == Some(libc::ENODEV) => Ok(None),
            links => Ok(links?.pop()),
        }
    }

    /// What links here call another namespace.
    pub fn id_of(&mut self, other: &NetworkNamespace) -> io::Result<Option<u32>> {
        let (descriptor, mut id) = (other.as_fd().as_raw_fd().to_ne_bytes(), None);
        let request = |it: &mut Writer| _ = it.bytes(NAMESPACE_DESCRIPTOR, &descriptor);
        self.ask(libc::RTM_GETNSID, 0, &[0; 4], request, |_, reply| id = number(reply, NAMESPACE_ID))?;
        Ok(id)
    }

    /// The address from which this namespace connects to `address`, if it has a route there.
    pub fn source_towards(&mut self, address: IpAddr) -> Option<IpAddr> {
        let (mut route, bytes, mut source) = ([0; 12], ip_to_bytes(address), None);
        route[0] = if address.is_ipv4() { libc::AF_INET } else { libc::AF_INET6 } as u8;
        route[1] = 8 * bytes.len() as u8;
        let read =
            |_: &[u8], reply: Attributes| source = reply.get(libc::RTA_PREFSRC).and_then(|it| ip_from_bytes(it.0));
        self.ask(libc::RTM_GETROUTE, 0, &route, |it| _ = it.bytes(libc::RTA_DST, &bytes), read).ok()?;
        source
    }

    pub fn filters(&mut self, link: &Link) -> io::Result<Vec<Filter>> {
        let mut filters = Vec::new();
        let read = |header: &[u8], reply: Attributes| filters.extend(filter(header, reply));
        self.ask(libc::RTM_GETTFILTER, libc::NLM_F_DUMP, &filter_header(link, 0), |_| {}, read)?;
        Ok(filters)
    }

    pub fn has_bypass(&mut self, link: &Link) -> io::Result<bool> {
        Ok(self.filters(link)?.contains(&Filter::Bypass))
    }

    /// Returns whether that changed anything.
    pub fn set_bypass(&mut self, link: &Link, wanted: bool) -> io::Result<bool> {
        if self.has_bypass(link)? == wanted {
            return Ok(false);
        }
        let header = filter_header(link, u32::from(FIRST_PRIORITY) << 16 | u32::from((libc::ETH_P_ALL as u16).to_be()));
        if !wanted {
            return self.ask(libc::RTM_DELTFILTER, 0, &header, |_| {}, |_, _| {}).map(|()| true);
        }
        // A `struct tc_u32_sel` that is terminal, and its one key, whose mask is 0.
        let mut selector = [0; 32];
        selector[..3].copy_from_slice(&[1, 0, 1]);
        let request = |it: &mut Writer| {
            it.text(libc::TCA_KIND, "u32").nested(libc::TCA_OPTIONS, |options| {
                options.bytes(U32_CLASS, &0x0001_0001_u32.to_ne_bytes()).bytes(U32_SELECTOR, &selector);
            });
        };
        self.ask(libc::RTM_NEWTFILTER, libc::NLM_F_CREATE, &header, request, |_, _| {}).map(|()| true)
    }

    fn links(&mut self, index: u32, flags: i32) -> io::Result<Vec<Link>> {
        let (header, mut links) = ([0, index, 0, 0].map(u32::to_ne_bytes).concat(), Vec::new());
        self.ask(libc::RTM_GETLINK, flags, &header, |_| {}, |header, reply| links.extend(link(header, reply)))?;
        Ok(links)
    }

    /// A reply starts with the same structure as its request.
    fn ask(
        &mut self,
        kind: u16,
        flags: i32,
        header: &[u8],
        fill: impl FnOnce(&mut Writer),
        visit: impl FnMut(&[u8], Attributes),
    ) -> io::Result<()> {
        let mut request = Messages::default();
        request.push_raw(kind, flags, header, fill);
        self.0.exchange_raw(&request, header.len(), visit)
    }
}

/// A `struct tcmsg`.
fn filter_header(link: &Link, priority_and_protocol: u32) -> Vec<u8> {
    [0, link.index, 0, INGRESS, priority_and_protocol].map(u32::to_ne_bytes).concat()
}

fn number(attributes: Attributes, kind: u16) -> Option<u32> {
    attributes.array(kind).map(u32::from_ne_bytes)
}

fn number_at(structure: &[u8], offset: usize) -> Option<u32> {
    structure.get(offset..)?.first_chunk().copied().map(u32::from_ne_bytes)
}

fn link(header: &[u8], attributes: Attributes) -> Option<Link> {
    let hardware = u16::from_ne_bytes(*header.get(2..)?.first_chunk()?);
    let kind = attributes.get(libc::IFLA_LINKINFO).and_then(|info| info.text(libc::IFLA_INFO_KIND));
    let index = number_at(header, 4)?;
    // The kernel leaves out an index that is the link's own.
    let other_index = number(attributes, libc::IFLA_LINK).unwrap_or(index);
    Some(Link {
        index,
        name: attributes.text(libc::IFLA_IFNAME)?.to_owned(),
        kind: kind.map(str::to_owned),
        is_loopback: hardware == libc::ARPHRD_LOOPBACK,
        mac: attributes.array(libc::IFLA_ADDRESS).filter(|_| hardware == libc::ARPHRD_ETHER),
        leads_to: number(attributes, libc::IFLA_LINK_NETNSID).map(|namespace| (namespace, other_index)),
    })
}

fn filter(header: &[u8], attributes: Attributes) -> Option<Filter> {
    if attributes.text(libc::TCA_KIND)? == "bpf" {
        return Some(Filter::Program);
    }
    let is_first = number_at(header, 16)? >> 16 == u32::from(FIRST_PRIORITY);
    let options = attributes.get(libc::TCA_OPTIONS).filter(|_| attributes.text(libc::TCA_KIND) == Some("u32"))?;
    options.get(U32_SELECTOR)?;
    let Some(actions) = options.get(U32_ACTIONS) else { return is_first.then_some(Filter::Bypass) };
    let (_, mirred) = actions.iter().find(|(_, action)| action.text(ACTION_KIND) == Some("mirred"))?;
    let target = number_at(mirred.get(ACTION_OPTIONS)?.get(MIRRED_PARAMETERS)?.0, MIRRED_LINK_OFFSET)?;
    Some(if is_first { Filter::Program } else { Filter::Mirror(target) })
}
