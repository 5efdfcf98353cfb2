//! The guest's routing table, and the three parts of the kernel that follow it: IP routes, nftables and conntrack.

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;

use kata_routes_kernel::netlink::Socket;
use kata_routes_table::{Destination, Installed, Route, Table};
use vc_proto::{Ack, Commit};

use crate::conntrack;
use crate::ip_routes::IpRoutes;
use crate::nft::Nftables;

/// For each destination its new route, or none.
pub type Changes = BTreeMap<Destination, Option<Arc<Route>>>;

pub struct Router {
    /// `None` until the first snapshot. Nothing is installed before it, so the start gate stays shut.
    table: Option<Table>,
    /// 0 while the kernel holds no generation that the node knows.
    generation: u64,
    repairs: u32,
    warning: String,
    nftables: Nftables,
    conntrack: Socket,
    ip_routes: IpRoutes,
}

impl Router {
    /// Takes over the rules of an earlier run, so that they are kept in repair even while the node daemon is away.
    pub fn new(ip_routes: IpRoutes) -> Self {
        let mut nftables = Nftables::default();
        let found = nftables.inspect().inspect_err(|error| tracing::error!("{error:#}")).ok();
        let table = found.filter(|found| found.faults.is_empty()).map(|found| found.table);
        let conntrack = Socket::default();
        Self { table, generation: 0, repairs: 0, warning: String::new(), nftables, conntrack, ip_routes }
    }

    /// Applies an update, unless it does not fit. The node sees that in the acknowledgement.
    pub async fn apply(&mut self, changes: Changes, commit: Commit) -> anyhow::Result<Ack> {
        match commit.base {
            None => self.apply_snapshot(changes, commit).await?,
            Some(base) if base == self.generation && base != 0 => self.apply_delta(changes, commit).await?,
            Some(base) => tracing::warn!(base, held = self.generation, "a delta builds on another generation"),
        }
        Ok(self.acknowledge())
    }

    async fn apply_snapshot(&mut self, changes: Changes, commit: Commit) -> anyhow::Result<()> {
        let mut table = Table::default();
        for (destination, route) in changes {
            table.set(destination, route);
        }
        anyhow::ensure!(table.digest() == commit.digest, "a snapshot does not match its digest");
        self.generation = 0;
        // Routes come first: the transaction opens the start gate.
        let ranges: Vec<_> = table.ranges().collect();
        self.ip_routes.cover(&ranges).await?;
        self.nftables.reconcile(&table)?;
        let former = self.table.replace(table).unwrap_or_default();
        self.generation = commit.generation;
        self.sweep_all(&former);
        self.ip_routes.retain(&ranges).await
    }

    async fn apply_delta(&mut self, changes: Changes, commit: Commit) -> anyhow::Result<()> {
        let table = self.table.get_or_insert_default();
        let undo: Changes = changes.iter().map(|(to, route)| (*to, table.set(*to, route.clone()))).collect();
        if table.digest() != commit.digest {
            tracing::warn!("a delta leads to another digest");
            for (destination, route) in undo {
                table.set(destination, route);
            }
            return Ok(());
        }
        self.generation = 0;
        let [before, after] = [&undo, &changes].map(|routes| routes.values().flatten().cloned().collect::<Vec<_>>());
        let repaired = self.nftables.update(table, &before, &after)?;
        if changes.keys().any(|destination| matches!(destination, Destination::Range(_))) {
            let ranges: Vec<_> = table.ranges().collect();
            self.ip_routes.cover(&ranges).await?;
            self.ip_routes.retain(&ranges).await?;
        }
        self.generation = commit.generation;
        self.sweep(changes.into_keys());
        if repaired {
            self.sweep_all(&Table::default());
        }
        Ok(())
    }

    /// Repairs the kernel if anyone else has changed nftables. Cheap enough to run every second.
    pub async fn watch(&mut self) -> anyhow::Result<()> {
        if self.nftables.is_untouched() { self.cover_ranges().await } else { self.repair().await }
    }

    /// Reads the whole table from the kernel, and repairs it.
    pub async fn repair(&mut self) -> anyhow::Result<()> {
        if let Some(table) = &self.table
            && self.nftables.reconcile(table)?
        {
            tracing::warn!("repaired rules that someone had changed");
            self.repairs = self.repairs.saturating_add(1);
            // Flows that began while the rules were gone were never translated.
            self.sweep_all(&Table::default());
        }
        self.cover_ranges().await
    }

    pub fn inspect(&mut self) -> anyhow::Result<Installed> {
        self.nftables.inspect()
    }

    pub fn acknowledge(&mut self) -> Ack {
        Ack {
            generation: self.generation,
            digest: self.table.as_ref().map_or(0, Table::digest),
            repairs: mem::take(&mut self.repairs),
            warning: mem::take(&mut self.warning),
        }
    }

    async fn cover_ranges(&mut self) -> anyhow::Result<()> {
        let ranges: Vec<_> = self.table.iter().flat_map(Table::ranges).collect();
        self.ip_routes.cover(&ranges).await
    }

    fn sweep_all(&mut self, former: &Table) {
        let routes = self.table.iter().chain([former]).flat_map(Table::routes);
        let destinations: Vec<_> = routes.map(|route| route.destination).collect();
        self.sweep(destinations.into_iter());
    }

    /// A failure is only a warning: new connections work, so it must not hold the pod back.
    fn sweep(&mut self, changed: impl Iterator<Item = Destination>) {
        if let Some(table) = &self.table
            && let Err(error) = conntrack::sweep(&mut self.conntrack, table, changed)
        {
            self.warning = format!("can't clear stale UDP flows: {error}");
            tracing::warn!("{}", self.warning);
        }
    }
}
