//! Gives each Service range an IP route. Without one, `connect` fails before NAT has seen the packet.

use std::net::IpAddr;

use anyhow::Context;
use futures::{TryStreamExt, future};
use kata_routes_table::IpNet;
use rtnetlink::packet_route::address::{AddressAttribute, AddressScope};
use rtnetlink::packet_route::link::LinkAttribute;
use rtnetlink::packet_route::route::{RouteAddress, RouteAttribute, RouteMessage, RouteProtocol, RouteType};
use rtnetlink::{Handle, RouteMessageBuilder};

/// Marks the routes that we add. No routing daemon is registered under this number.
const OURS: RouteProtocol = RouteProtocol::Other(107);

#[derive(Clone)]
pub struct IpRoutes(Handle);

impl IpRoutes {
    pub fn open() -> anyhow::Result<Self> {
        let (connection, handle, _) = rtnetlink::new_connection().context("can't open rtnetlink")?;
        tokio::spawn(connection);
        Ok(Self(handle))
    }

    /// Adds a route for each range that has none, unless the guest has no address of that family.
    /// Any link with an address will do: it supplies the source, and the packet is routed anew after NAT.
    pub async fn cover(&self, ranges: &[IpNet]) -> anyhow::Result<()> {
        for range in ranges {
            let ends = [range.hosts().next(), range.hosts().next_back()];
            if future::join_all(ends.into_iter().flatten().map(|end| self.get(end))).await.iter().all(Option::is_some) {
                continue;
            }
            if let Some(link) = self.link_with_address_like(range.network()).await? {
                let route = to(*range)?.output_interface(link).protocol(OURS).build();
                let request = self.0.route().add(route).replace();
                request.execute().await.with_context(|| format!("can't add a route to {range}"))?;
                tracing::info!(%range, "added a route");
            }
        }
        Ok(())
    }

    /// Removes the routes that we added for ranges other than these.
    pub async fn retain(&self, ranges: &[IpNet]) -> anyhow::Result<()> {
        let all = self.0.route().get(RouteMessageBuilder::<IpAddr>::new().build()).execute();
        let is_stale = |route: &RouteMessage| {
            route.header.protocol == OURS && destination(route).is_some_and(|range| !ranges.contains(&range))
        };
        let stale: Vec<_> = all.try_filter(|route| future::ready(is_stale(route))).try_collect().await?;
        for route in stale {
            self.0.route().del(route).execute().await.context("can't remove the route to a former Service range")?;
        }
        Ok(())
    }

    /// The route to `address`, in the words of `ip route get`.
    pub async fn describe(&self, address: IpAddr) -> Option<String> {
        let mut words = address.to_string();
        for attribute in self.get(address).await?.attributes {
            let (word, value) = match attribute {
                RouteAttribute::Gateway(gateway) => ("via", ip(&gateway)?.to_string()),
                RouteAttribute::PrefSource(source) => ("src", ip(&source)?.to_string()),
                RouteAttribute::Oif(link) => ("dev", self.link_name(link).await?),
                _ => continue,
            };
            words = format!("{words} {word} {value}");
        }
        Some(words)
    }

    async fn get(&self, address: IpAddr) -> Option<RouteMessage> {
        let route = self.0.route().get(to(address.into()).ok()?.build()).execute().try_next().await.ok()??;
        matches!(route.header.kind, RouteType::Unicast | RouteType::Local).then_some(route)
    }

    async fn link_name(&self, index: u32) -> Option<String> {
        let link = self.0.link().get().match_index(index).execute().try_next().await.ok()??;
        link.attributes.into_iter().find_map(|attribute| match attribute {
            LinkAttribute::IfName(name) => Some(name),
            _ => None,
        })
    }

    async fn link_with_address_like(&self, example: IpAddr) -> anyhow::Result<Option<u32>> {
        let addresses: Vec<_> = self.0.address().get().execute().try_collect().await.context("can't list addresses")?;
        let alike =
            |attribute: &_| matches!(attribute, AddressAttribute::Address(own) if own.is_ipv4() == example.is_ipv4());
        let mut global = addresses.iter().filter(|address| address.header.scope == AddressScope::Universe);
        Ok(global.find(|address| address.attributes.iter().any(alike)).map(|address| address.header.index))
    }
}

fn to(range: IpNet) -> anyhow::Result<RouteMessageBuilder<IpAddr>> {
    Ok(RouteMessageBuilder::<IpAddr>::new().destination_prefix(range.network(), range.prefix_len())?)
}

fn destination(route: &RouteMessage) -> Option<IpNet> {
    route.attributes.iter().find_map(|attribute| match attribute {
        RouteAttribute::Destination(address) => IpNet::new(ip(address)?, route.header.destination_prefix_length).ok(),
        _ => None,
    })
}

fn ip(address: &RouteAddress) -> Option<IpAddr> {
    match address {
        RouteAddress::Inet(address) => Some((*address).into()),
        RouteAddress::Inet6(address) => Some((*address).into()),
        _ => None,
    }
}
