//! Keeps one nftables table equal to its layout.

use std::collections::HashMap;
use std::io;
use std::mem;
use std::time::Duration;

use kata_routes_kernel::NetworkNamespace;
use kata_routes_kernel::netlink::Socket;
use kata_routes_kernel::nft::plan::{self, Step};
use kata_routes_kernel::nft::{Expression, TableName, Value, read, write};

use crate::compiler::{Delta, Groups, Member};
use crate::layout::refusal::{self, Flow};
use crate::layout::{self, Family, Layout};

/// A ruined table can differ in every chain, and a few examples tell as much as all.
const MAX_FAULTS: usize = 20;

/// By group name.
pub type Deltas = HashMap<String, Delta>;

/// The nftables of one network namespace.
pub struct Nftables {
    socket: Socket,
    /// The kernel counts everyone's transactions. This is its count if all since the last look were ours.
    expected: Option<u32>,
}

impl Nftables {
    pub fn of(namespace: Option<NetworkNamespace>) -> Self {
        Self { socket: Socket::netfilter(namespace), expected: None }
    }

    /// Whether anyone else may have changed a table since the last call.
    pub fn was_touched(&mut self) -> bool {
        let count = read::transaction_count(&mut self.socket).ok();
        mem::replace(&mut self.expected, count) != count || count.is_none()
    }

    pub fn netdev_tables(&mut self) -> io::Result<Vec<TableName>> {
        read::netdev_tables(&mut self.socket)
    }

    pub fn remove(&mut self, table: &TableName) -> io::Result<()> {
        self.commit(table, &[Step::RemoveTable(table)])
    }

    fn commit(&mut self, table: &TableName, steps: &[Step]) -> io::Result<()> {
        write::commit(&mut self.socket, table, steps)?;
        self.expected = self.expected.map(|count| count.wrapping_add(u32::from(!steps.is_empty())));
        Ok(())
    }
}

pub struct Table {
    pub name: TableName,
    layout: Layout,
    /// Whether the kernel got everything up to the last deltas.
    is_written: bool,
}

impl Table {
    pub fn new(name: TableName) -> Self {
        Self { name, layout: Layout::default(), is_written: false }
    }

    /// Writes only what has changed, so the cost does not depend on the size of the groups.
    pub fn update(
        &mut self,
        nft: &mut Nftables,
        groups: &Groups,
        deltas: &Deltas,
        next: Option<Layout>,
    ) -> io::Result<()> {
        let before = next.map(|next| mem::replace(&mut self.layout, next));
        if self.is_written {
            match self.write_changes(nft, groups, deltas, before.as_ref()) {
                Ok(()) => return Ok(()),
                Err(error) => tracing::debug!(table = %self.name, %error, "the kernel refused a delta"),
            }
        }
        self.reconcile(nft, groups).map(drop)
    }

    pub fn exists(&self, nft: &mut Nftables) -> io::Result<bool> {
        Ok(read::ruleset(&mut nft.socket, &self.name)?.is_some())
    }

    /// For one that is to miss some deltas.
    pub fn distrust(&mut self) {
        self.is_written = false;
    }

    fn write_changes(
        &self,
        nft: &mut Nftables,
        groups: &Groups,
        deltas: &Deltas,
        before: Option<&Layout>,
    ) -> io::Result<()> {
        let mut changes = Vec::new();
        for (set, (group, family)) in &self.layout.groups {
            let keys = |members: &mut dyn Iterator<Item = Member>| -> Vec<_> {
                members.filter_map(|member| layout::element(group, family, member)).collect()
            };
            if before.is_some_and(|before| !before.groups.contains_key(set)) {
                changes.push((set, Vec::new(), keys(&mut groups.members(group))));
            } else if let Some(Delta { joined, left }) = deltas.get(&group.name) {
                changes.push((set, keys(&mut left.iter().copied()), keys(&mut joined.iter().copied())));
            }
        }
        let mut steps = before.map(|before| plan::between(&before.ruleset, &self.layout.ruleset)).unwrap_or_default();
        for (set, left, joined) in &changes {
            steps.extend(
                (!left.is_empty())
                    .then(|| Step::RemoveElements(set, left.iter().map(|key| (&key[..], false)).collect())),
            );
            let joined: Vec<_> = joined.iter().map(|key| (key.as_slice(), &Value::None)).collect();
            steps.extend((!joined.is_empty()).then_some(Step::AddElements(set, joined)));
        }
        nft.commit(&self.name, &steps)
    }

    /// Reads the kernel and changes what differs, so flows survive. Returns whether anything did.
    pub fn reconcile(&mut self, nft: &mut Nftables, groups: &Groups) -> io::Result<bool> {
        self.is_written = false;
        let wanted = self.layout.with_members(groups);
        let held = read::ruleset(&mut nft.socket, &self.name)?.filter(|held| held.can_become(&wanted));
        let steps = held.as_ref().map(|held| plan::between(held, &wanted));
        if steps.as_ref().is_none_or(|steps| nft.commit(&self.name, steps).is_err()) {
            nft.commit(&self.name, &plan::from_nothing(&self.name, &wanted))?;
        }
        self.is_written = true;
        Ok(steps.is_none_or(|steps| !steps.is_empty()))
    }

    /// How the kernel differs from the layout.
    pub fn faults(&self, nft: &mut Nftables, groups: &Groups) -> Vec<String> {
        match read::ruleset(&mut nft.socket, &self.name) {
            Ok(Some(held)) => {
                let wanted = self.layout.with_members(groups);
                let steps = plan::between(&held, &wanted);
                steps.iter().take(MAX_FAULTS).map(|step| format!("in table {}, {step}", self.name)).collect()
            }
            Ok(None) => vec![Step::ReplaceTable(&self.name).to_string()],
            Err(error) => vec![format!("table {} can't be read: {error}", self.name)],
        }
    }

    /// The packets that the chains with this prefix have refused.
    pub fn refused_packets(&self, nft: &mut Nftables, prefix: &str) -> io::Result<u64> {
        let rules = read::rules(&mut nft.socket, &self.name, &format!("{prefix}{}", refusal::VERDICT))?;
        Ok(rules.iter().flatten().filter_map(Expression::counted).sum())
    }

    /// Each with its age.
    pub fn refused_flows(
        &self,
        nft: &mut Nftables,
        prefix: &str,
        family: &Family,
    ) -> io::Result<Vec<(Flow, Duration)>> {
        let keys = read::remembered(&mut nft.socket, &self.name, &refusal::set_name(prefix, family))?;
        let read = |(key, left): (Vec<u8>, _)| Some((refusal::flow(&key)?, refusal::MEMORY.saturating_sub(left)));
        Ok(keys.into_iter().filter_map(read).collect())
    }
}
