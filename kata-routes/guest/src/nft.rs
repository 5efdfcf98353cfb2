//! Keeps one nftables table equal to a routing table.
//!
//! `layout` turns routes into a [`Ruleset`], and `interpret` undoes that, for people to see.

mod interpret;
mod layout;

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Context;
use kata_routes_kernel::netlink::Socket;
use kata_routes_kernel::nft::plan::{self, Step};
use kata_routes_kernel::nft::{Ruleset, read, write};
use kata_routes_table::{Destination, Installed, Route, Table};

use self::layout::TABLE;

/// A ruined table can differ in every element, and a few examples tell as much as all.
const MAX_FAULTS: usize = 20;
const NEEDS: &str = "it needs NF_TABLES_INET, NFT_NAT, NFT_CT, NFT_NUMGEN and NFT_REJECT, as from Kata 3.23";

#[derive(Default)]
pub struct Nftables {
    socket: Socket,
    /// The kernel counts everyone's transactions. While its count is this one, it holds what we last wrote.
    clean_at: Option<u32>,
    /// How many routes use each chain or set that routes share.
    users: HashMap<String, usize>,
    /// The layout of the table with this digest. Most scans look for the same as the one before.
    laid_out: Option<(u64, Ruleset)>,
}

impl Nftables {
    /// Whether nobody else has changed any table since our last transaction. It is one small system call.
    pub fn is_untouched(&mut self) -> bool {
        self.clean_at.is_some() && self.clean_at == read::transaction_count(&mut self.socket).ok()
    }

    /// Replaces the routes `before` with `after`, at a cost that does not depend on the rest of `table`.
    /// Returns whether it had to repair anything else.
    pub fn update(&mut self, table: &Table, before: &[Arc<Route>], after: &[Arc<Route>]) -> anyhow::Result<bool> {
        // All ranges are rules of one chain, so they can't be laid out apart.
        let moves_range = before.iter().chain(after).any(|route| matches!(route.destination, Destination::Range(_)));
        let touched = !self.is_untouched();
        if let Some(count) = self.clean_at.filter(|_| !moves_range && !touched) {
            let (mut from, mut to) = (layout::of(before), layout::of(after));
            for name in self.hand_over(before, after) {
                from.forget(&name);
                to.forget(&name);
            }
            match self.commit(count, &plan::between(&from, &to)) {
                Ok(()) => return Ok(false),
                Err(error) => tracing::warn!(%error, "the kernel refused a delta; comparing the whole table"),
            }
        }
        Ok(self.reconcile(table)? && touched)
    }

    /// Reads the kernel and changes what differs from `table`, so affinity survives. Returns whether anything did.
    pub fn reconcile(&mut self, table: &Table) -> anyhow::Result<bool> {
        self.clean_at = None;
        self.users.clear();
        self.hand_over([], table.routes());
        let current = self.laid_out.take().filter(|(digest, _)| *digest == table.digest());
        let (digest, wanted) = current.unwrap_or_else(|| (table.digest(), layout::of(table.routes())));
        let has_changed = self.install(&wanted);
        self.laid_out = Some((digest, wanted));
        has_changed
    }

    fn install(&mut self, wanted: &Ruleset) -> anyhow::Result<bool> {
        let count = read::transaction_count(&mut self.socket)
            .with_context(|| format!("the guest's kernel offers no nftables ({NEEDS})"))?;
        if let Some(held) = self.read()?.filter(|held| held.can_become(wanted)) {
            let steps = plan::between(&held, wanted);
            match self.commit(count, &steps) {
                Ok(()) => return Ok(!steps.is_empty()),
                Err(error) => tracing::warn!(%error, "the kernel refused a repair; replacing the table"),
            }
        }
        self.commit(count, &plan::from_nothing(&TABLE, wanted))
            .with_context(|| format!("the guest's kernel refused the nftables rules ({NEEDS})"))?;
        Ok(true)
    }

    /// What the kernel holds, whatever was meant.
    pub fn inspect(&mut self) -> anyhow::Result<Installed> {
        let Some(held) = self.read()? else {
            return Ok(Installed { faults: vec![Step::ReplaceTable(&TABLE).to_string()], ..Installed::default() });
        };
        let table = interpret::routes(&held);
        let proper = layout::of(table.routes());
        let faults = plan::between(&held, &proper).iter().take(MAX_FAULTS).map(Step::to_string).collect();
        Ok(Installed { table, faults })
    }

    fn read(&mut self) -> anyhow::Result<Option<Ruleset>> {
        read::ruleset(&mut self.socket, &TABLE).context("can't read the guest's nftables")
    }

    fn commit(&mut self, count: u32, steps: &[Step]) -> std::io::Result<()> {
        self.clean_at = None;
        write::commit(&mut self.socket, &TABLE, steps)?;
        self.clean_at = Some(count.wrapping_add(u32::from(!steps.is_empty())));
        Ok(())
    }

    /// Counts the new users of shared objects in and the old ones out. Returns the objects that are there throughout.
    fn hand_over<'a>(
        &mut self,
        before: impl IntoIterator<Item = &'a Arc<Route>>,
        after: impl IntoIterator<Item = &'a Arc<Route>>,
    ) -> Vec<String> {
        let mut growth = HashMap::<String, isize>::new();
        for (route, change) in before.into_iter().map(|route| (route, -1)).chain(after.into_iter().map(|r| (r, 1))) {
            layout::shared_objects(route).into_iter().for_each(|name| *growth.entry(name).or_default() += change);
        }
        let mut lasting = Vec::new();
        for (name, growth) in growth {
            let had = self.users.remove(&name).unwrap_or(0);
            let has = had.saturating_add_signed(growth);
            if had > 0 && has > 0 {
                lasting.push(name.clone());
            }
            if has > 0 {
                self.users.insert(name, has);
            }
        }
        lasting
    }
}
