//! The steps from one ruleset to another.

use std::collections::BTreeMap;
use std::fmt;

use super::ruleset::{Hook, Rule, Ruleset, Set, TableName};
use super::value::Value;

#[derive(Debug)]
pub enum Step<'a> {
    ReplaceTable(&'a TableName),
    RemoveTable(&'a TableName),
    AddSet(&'a str, &'a Set),
    AddChain(&'a str, Option<&'a Hook>),
    SetRules(&'a str, &'a [Rule]),
    /// Each key, and whether it ends an interval.
    RemoveElements(&'a str, Vec<(&'a [u8], bool)>),
    AddElements(&'a str, Vec<(&'a [u8], &'a Value)>),
    RemoveChain(&'a str),
    RemoveSet(&'a str),
}

/// The order makes each object exist before its first user and outlast its last.
pub fn between<'a>(from: &'a Ruleset, to: &'a Ruleset) -> Vec<Step<'a>> {
    let mut steps = Vec::new();
    for (name, set) in &to.sets {
        if from.sets.get(name).is_none_or(|held| held.shape != set.shape) {
            steps.push(Step::AddSet(name, set));
        }
    }
    for (name, chain) in &to.chains {
        if from.chains.get(name).is_none_or(|held| held.hook != chain.hook) {
            steps.push(Step::AddChain(name, chain.hook.as_ref()));
        }
    }
    for (name, chain) in &to.chains {
        if from.chains.get(name).is_none_or(|held| !held.has_rules(&chain.rules)) {
            steps.push(Step::SetRules(name, &chain.rules));
        }
    }
    for (name, set) in &to.sets {
        let held = from.sets.get(name);
        let (stale, fresh) = match held {
            // An interval is two elements, which the kernel takes only together and in order.
            _ if set.shape.has_intervals() && held.is_none_or(|held| held.elements != set.elements) => {
                (held.map(in_order).unwrap_or_default(), in_order(set))
            }
            Some(held) => (beyond(held, Some(set)).collect(), beyond(set, Some(held)).collect()),
            None => (Vec::new(), beyond(set, None).collect()),
        };
        let stale: Vec<_> = stale.into_iter().map(|(key, value)| (key, *value == Value::IntervalEnd)).collect();
        steps.extend((!stale.is_empty()).then_some(Step::RemoveElements(name, stale)));
        steps.extend((!fresh.is_empty()).then_some(Step::AddElements(name, fresh)));
    }
    steps.extend(from.chains.keys().filter(|name| !to.chains.contains_key(*name)).map(|name| Step::RemoveChain(name)));
    steps.extend(from.sets.keys().filter(|name| !to.sets.contains_key(*name)).map(|name| Step::RemoveSet(name)));
    steps
}

/// The steps that make `table` anew, whatever the kernel holds.
pub fn from_nothing<'a>(table: &'a TableName, to: &'a Ruleset) -> Vec<Step<'a>> {
    static NOTHING: Ruleset = Ruleset { sets: BTreeMap::new(), chains: BTreeMap::new() };
    [Step::ReplaceTable(table)].into_iter().chain(between(&NOTHING, to)).collect()
}

/// The elements of `set` that `other` lacks or maps to something else.
fn beyond<'a>(set: &'a Set, other: Option<&'a Set>) -> impl Iterator<Item = (&'a [u8], &'a Value)> {
    let differs = move |(key, value): &(&Vec<u8>, &Value)| other.and_then(|set| set.elements.get(*key)) != Some(value);
    set.elements.iter().filter(differs).map(|(key, value)| (key.as_slice(), value))
}

fn in_order(set: &Set) -> Vec<(&[u8], &Value)> {
    let mut elements: Vec<_> = beyond(set, None).collect();
    elements.sort_unstable_by_key(|(key, _)| *key);
    elements
}

/// Says what is wrong with a kernel that needs this step.
impl fmt::Display for Step<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::ReplaceTable(table) => write!(f, "table {table} is missing or dormant"),
            Self::RemoveTable(table) => write!(f, "table {table} serves no purpose"),
            Self::AddSet(set, _) => write!(f, "set {set} is missing or altered"),
            Self::AddChain(chain, _) => write!(f, "chain {chain} is missing or altered"),
            Self::SetRules(chain, _) => write!(f, "chain {chain} has the wrong rules"),
            Self::RemoveElements(set, keys) => write!(f, "set {set} has stray elements: {}", keys.len()),
            Self::AddElements(set, elements) => write!(f, "set {set} lacks elements: {}", elements.len()),
            Self::RemoveChain(chain) => write!(f, "chain {chain} serves no purpose"),
            Self::RemoveSet(set) => write!(f, "set {set} serves no purpose"),
        }
    }
}
