//! The quota, summed over all of a tenant's namespaces. One lock around one ledger makes it exact under concurrency.

use std::collections::{BTreeMap, HashMap};
use std::hash::Hash;
use std::time::{Duration, Instant};

use serde::Deserialize;
use serde_json::Value;

use super::quantity::Quantity;
use crate::{Refusal, refuse};

/// How long the webhook's yes counts while the object has not appeared.
const HOLD: Duration = Duration::from_secs(15);
const MAX_HOLDS: usize = 2000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Amount {
    Cpu,
    Memory,
    Storage,
    Pods,
    Services,
    Namespaces,
    SyncedBytes,
}

impl Amount {
    const ALL: [Self; 7] =
        [Self::Cpu, Self::Memory, Self::Storage, Self::Pods, Self::Services, Self::Namespaces, Self::SyncedBytes];

    pub fn name(self) -> &'static str {
        ["cpu", "memory", "storage", "pods", "services", "namespaces", "syncedBytes"][self as usize]
    }

    fn show(self, quantity: Quantity) -> String {
        if matches!(self, Self::Memory | Self::Storage | Self::SyncedBytes) {
            quantity.binary()
        } else {
            quantity.decimal()
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage([Quantity; Amount::ALL.len()]);

impl Usage {
    pub fn one(amount: Amount) -> Self {
        Self::default().with(amount, Quantity::ONE)
    }

    pub fn with(mut self, amount: Amount, quantity: Quantity) -> Self {
        self.0[amount as usize] = quantity;
        self
    }

    /// The larger of each amount.
    pub fn max(self, other: Self) -> Self {
        Self(std::array::from_fn(|index| self.0[index].max(other.0[index])))
    }

    pub fn with_bytes(self, bytes: usize) -> Self {
        self.with(Amount::SyncedBytes, Quantity((bytes as u64).saturating_mul(1000)))
    }

    /// In the form of `vc_tenancy::Amounts`.
    pub fn amounts(&self) -> Value {
        Value::Object(
            Amount::ALL.map(|it| (it.name().to_owned(), it.show(self.0[it as usize]).into())).into_iter().collect(),
        )
    }
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(from = "BTreeMap<Amount, Quantity>")]
pub struct Limits([Option<Quantity>; Amount::ALL.len()]);

impl From<BTreeMap<Amount, Quantity>> for Limits {
    fn from(limits: BTreeMap<Amount, Quantity>) -> Self {
        Self(Amount::ALL.map(|amount| limits.get(&amount).copied()))
    }
}

impl Limits {
    pub fn lowered_by(self, other: Self) -> Self {
        Self(std::array::from_fn(|index| self.0[index].into_iter().chain(other.0[index]).min()))
    }

    pub fn limits(&self, amount: Amount) -> bool {
        self.0[amount as usize].is_some()
    }
}

/// Wide enough that no sum overflows, so that what was added can be taken off again.
type Sums = [u128; Amount::ALL.len()];

/// What each object counts as.
pub struct Ledger<Object> {
    limits: Limits,
    charges: HashMap<Object, Usage>,
    total: Sums,
    holds: HashMap<Object, (Instant, Usage)>,
}

impl<Object: Clone + Eq + Hash> Ledger<Object> {
    pub fn new(limits: Limits) -> Self {
        Self { limits, charges: HashMap::new(), total: Sums::default(), holds: HashMap::new() }
    }

    pub fn set_limits(&mut self, limits: Limits) {
        self.limits = limits;
    }

    /// Releases every other object.
    pub fn retain(&mut self, keep: impl Fn(&Object) -> bool) {
        let gone: Vec<Object> = self.charges.keys().filter(|object| !keep(object)).cloned().collect();
        gone.iter().for_each(|object| self.release(object));
    }

    pub fn total(&self) -> Usage {
        Usage(self.total.map(|sum| Quantity(sum.try_into().unwrap_or(u64::MAX))))
    }

    /// Counts an object as using this much from now on, unless that is more than before and does not fit.
    pub fn charge(&mut self, object: &Object, usage: Usage) -> Result<(), Refusal> {
        self.check(object, usage, self.total)?;
        self.record(object, usage);
        Ok(())
    }

    /// Counts an object whether it fits or not.
    pub fn record(&mut self, object: &Object, usage: Usage) {
        self.release(object);
        self.total.iter_mut().zip(usage.0).for_each(|(sum, used)| *sum += u128::from(used.0));
        self.charges.insert(object.clone(), usage);
    }

    pub fn release(&mut self, object: &Object) {
        self.holds.remove(object);
        let usage = self.charges.remove(object).unwrap_or_default();
        self.total.iter_mut().zip(usage.0).for_each(|(sum, used)| *sum -= u128::from(used.0));
    }

    /// For the webhook: whether the object fits beside those that it has just let in. Except in a dry run, the room is
    /// kept for it.
    pub fn hold(&mut self, object: &Object, usage: Usage, now: Instant, is_dry_run: bool) -> Result<(), Refusal> {
        self.holds.retain(|held, (until, _)| *until > now && held != object);
        let mut expected = self.total;
        for (_, growth) in self.holds.values() {
            expected.iter_mut().zip(growth.0).for_each(|(sum, more)| *sum += u128::from(more.0));
        }
        let growth = self.check(object, usage, expected)?;
        if !is_dry_run && self.holds.len() < MAX_HOLDS {
            self.holds.insert(object.clone(), (now + HOLD, growth));
        }
        Ok(())
    }

    /// Returns by how much the object grows.
    fn check(&self, object: &Object, usage: Usage, total: Sums) -> Result<Usage, Refusal> {
        let before = self.charges.get(object).copied().unwrap_or_default();
        let growth = Usage(std::array::from_fn(|index| Quantity(usage.0[index].0.saturating_sub(before.0[index].0))));
        for (index, amount) in Amount::ALL.into_iter().enumerate() {
            let (more, Some(limit)) = (growth.0[index], self.limits.0[index]) else { continue };
            if more.0 > 0 && total[index] + u128::from(more.0) > u128::from(limit.0) {
                let used = Quantity(total[index].try_into().unwrap_or(u64::MAX));
                let [more, used, limit] =
                    [more, used, limit].map(|it| format!("{}={}", amount.name(), amount.show(it)));
                refuse!("exceeded quota of the whole cluster, requested: {more}, used: {used}, limited: {limit}");
            }
        }
        Ok(growth)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::testing::seeded;

    fn limits(limits: Value) -> Limits {
        serde_json::from_value(limits).unwrap()
    }

    fn cpu(thousandths: u64) -> Usage {
        Usage::default().with(Amount::Cpu, Quantity(thousandths))
    }

    #[test]
    fn a_virtual_cluster_can_only_lower_the_operators_quota() {
        let merged = limits(json!({"cpu": 2, "pods": 5})).lowered_by(limits(json!({"cpu": 9, "pods": 1, "memory": 3})));
        assert_eq!(merged.0, limits(json!({"cpu": 2, "pods": 1, "memory": 3})).0);
    }

    #[test]
    fn a_hold_keeps_room_until_it_expires_and_a_dry_run_keeps_none() {
        let (mut ledger, now) = (Ledger::new(limits(json!({"cpu": 1}))), Instant::now());
        let mut hold = |name, now| ledger.hold(&name, cpu(600), now, name == "dry");
        assert!(hold("dry", now).is_ok() && hold("first", now).is_ok());
        let Refusal(reason) = hold("second", now).unwrap_err();
        assert!(reason.ends_with("requested: cpu=600m, used: cpu=600m, limited: cpu=1"), "{reason}");
        assert!(hold("second", now + HOLD).is_ok());
    }

    #[test]
    fn what_is_over_a_lowered_quota_may_stay_and_shrink() {
        let (mut ledger, key) = (Ledger::new(limits(json!({"cpu": 1}))), "p");
        ledger.record(&key, cpu(5000));
        assert_eq!([5000, 4000, 4001].map(|amount| ledger.charge(&key, cpu(amount)).is_ok()), [true, true, false]);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn the_total_is_the_sum_and_within_the_limit(steps in prop::collection::vec((0..5u8, prop::option::of(0..700u64)), 0..40)) {
            let (mut ledger, mut granted) = (Ledger::new(limits(json!({"cpu": 1}))), BTreeMap::new());
            for (name, amount) in steps {
                let key = name;
                match amount {
                    Some(amount) if ledger.charge(&key, cpu(amount)).is_ok() => drop(granted.insert(name, amount)),
                    Some(_) => {}
                    None => {
                        ledger.release(&key);
                        granted.remove(&name);
                    }
                }
                let sum: u64 = granted.values().sum();
                prop_assert!(sum <= 1000 && ledger.total() == cpu(sum));
            }
        }
    }
}
