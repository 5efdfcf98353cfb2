//! The quota, summed over all of a tenant's namespaces. One lock around one ledger makes it exact under concurrency.

use std::collections::{BTreeMap, HashMap};
use std::hash::Hash;
use std::time::{Duration, Instant};

pub use super::amounts::{Amount, Limits, Usage};
use super::quantity::Quantity;
use crate::{Refusal, refuse};

/// How long the webhook's yes counts while the object has not appeared.
const HOLD: Duration = Duration::from_secs(15);
const MAX_HOLDS: usize = 2000;
/// Of the extended resources without a limit. A tenant chooses their names.
const MAX_REPORTED: usize = 10;

/// What each object counts as.
pub struct Ledger<Object> {
    limits: Limits,
    charges: HashMap<Object, Usage>,
    /// Wide enough that no sum overflows, so that what was added can be taken off again.
    total: BTreeMap<Amount, u128>,
    holds: HashMap<Object, (Instant, Usage)>,
}

impl<Object: Clone + Eq + Hash> Ledger<Object> {
    pub fn new(limits: Limits) -> Self {
        Self { limits, charges: HashMap::new(), total: BTreeMap::new(), holds: HashMap::new() }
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
        let is_extra = |amount: &Amount| matches!(amount, Amount::Extended(_)) && self.limits.get(amount).is_none();
        let (extra, rest): (Vec<_>, Vec<_>) = self.total.iter().partition(|(amount, _)| is_extra(amount));
        let reported = rest.into_iter().chain(extra.into_iter().take(MAX_REPORTED));
        reported.fold(Usage::default(), |usage, (amount, sum)| usage.with(amount.clone(), capped(*sum)))
    }

    /// Counts an object as using this much from now on, unless that is more than before and does not fit.
    pub fn charge(&mut self, object: &Object, usage: Usage) -> Result<(), Refusal> {
        self.check(object, &usage, |_| 0)?;
        self.record(object, usage);
        Ok(())
    }

    /// Counts an object whether it fits or not.
    pub fn record(&mut self, object: &Object, usage: Usage) {
        self.release(object);
        for (amount, used) in usage.iter() {
            *self.total.entry(amount.clone()).or_default() += u128::from(used.0);
        }
        self.charges.insert(object.clone(), usage);
    }

    pub fn is_charged(&self, object: &Object) -> bool {
        self.charges.contains_key(object)
    }

    pub fn release(&mut self, object: &Object) {
        self.holds.remove(object);
        for (amount, used) in self.charges.remove(object).unwrap_or_default().iter() {
            let left = self.total.remove(amount).unwrap_or_default() - u128::from(used.0);
            self.total.extend((left > 0).then(|| (amount.clone(), left)));
        }
    }

    /// For the webhook: whether the object fits beside those that it has just let in. Except in a dry run, the room is
    /// kept for it.
    pub fn hold(&mut self, object: &Object, usage: Usage, now: Instant, is_dry_run: bool) -> Result<(), Refusal> {
        self.holds.retain(|held, (until, _)| *until > now && held != object);
        let held = |amount: &Amount| self.holds.values().map(|(_, growth)| u128::from(growth.get(amount).0)).sum();
        let growth = self.check(object, &usage, held)?;
        if !is_dry_run && self.holds.len() < MAX_HOLDS {
            self.holds.insert(object.clone(), (now + HOLD, growth));
        }
        Ok(())
    }

    /// Returns by how much the object grows in what is limited.
    fn check(&self, object: &Object, usage: &Usage, held: impl Fn(&Amount) -> u128) -> Result<Usage, Refusal> {
        let (before, mut growth) = (self.charges.get(object), Usage::default());
        for (amount, wanted) in usage.iter() {
            let more = Quantity(wanted.0.saturating_sub(before.map_or(0, |before| before.get(amount).0)));
            let Some(limit) = self.limits.get(amount).filter(|_| more.0 > 0) else { continue };
            let used = self.total.get(amount).copied().unwrap_or_default() + held(amount);
            if used + u128::from(more.0) > u128::from(limit.0) {
                let [more, used, limit] =
                    [more, capped(used), limit].map(|it| format!("{}={}", amount.name(), amount.show(it)));
                refuse!("exceeded quota of the whole cluster, requested: {more}, used: {used}, limited: {limit}");
            }
            growth = growth.with(amount.clone(), more);
        }
        Ok(growth)
    }
}

fn capped(sum: u128) -> Quantity {
    Quantity(sum.try_into().unwrap_or(u64::MAX))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::{Value, json};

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
        assert_eq!(merged, limits(json!({"cpu": 2, "pods": 1, "memory": 3})));
    }

    #[test]
    fn an_extended_resource_is_limited_under_any_of_its_spellings_and_a_typo_is_refused() {
        let gpus = |count: u64| Usage::default().with(Amount::of_resource("nvidia.com/gpu"), Quantity(count * 1000));
        for quota in [
            json!({"nvidia.com/gpu": 2}),
            json!({"requests.nvidia.com/gpu": 2}),
            json!({"extended": {"nvidia.com/gpu": "2"}}),
        ] {
            let mut ledger = Ledger::new(limits(quota));
            assert!(ledger.charge(&"first", gpus(2)).is_ok());
            assert!(ledger.charge(&"second", gpus(1)).unwrap_err().0.ends_with("limited: nvidia.com/gpu=2"));
            assert_eq!(ledger.total().amounts()["extended"], json!({"nvidia.com/gpu": "2"}));
        }
        let error = serde_json::from_value::<Limits>(json!({"gpus": 2})).unwrap_err().to_string();
        assert!(error.contains(r#""gpus" can't be limited"#), "{error}");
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
