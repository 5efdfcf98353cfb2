//! What the TenantGrants that match a tenant add up to.

mod entries;
mod path;

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};
use vc_tenancy::{GrantOutcome, GrantReport, SharedKind, TenantGrant};

pub use self::entries::*;
pub use self::path::FieldPath;
use crate::Key;
use crate::settings::Settings;

#[derive(Default)]
pub struct Grants {
    /// The CRDs that the tenant gets, each with the references of its objects.
    pub crds: BTreeMap<String, Vec<Reference>>,
    /// In the order of their grants.
    shares: Vec<Share>,
    /// The entries that can work, each with its grant's name and its place there.
    pub entries: Vec<(String, String, Entry)>,
    /// As far as it is known without a look at the tenant.
    pub report: GrantReport,
}

impl Grants {
    /// `all` are in the order of their names.
    pub fn of(all: &[TenantGrant], settings: &Settings, namespace: &str, name: &str) -> Self {
        let mut sum = Self::default();
        for grant in all.iter().filter(|grant| grant.matches(namespace, name)) {
            let (grant_name, mut outcome) = (grant.metadata.name.clone().unwrap_or_default(), GrantOutcome::default());
            outcome.revision = grant.revision();
            outcome.problems = add_policy(&mut sum.report.policy, &grant.spec.policy, settings, (namespace, name));
            sum.report.grants.insert(grant_name.clone(), outcome);
            for (place, entry) in entries(grant) {
                let Ok(entry) = entry else { continue };
                sum.add(&entry);
                sum.entries.push((grant_name.clone(), place, entry));
            }
        }
        sum
    }

    fn add(&mut self, entry: &Entry) {
        entry.crds().into_iter().for_each(|crd| _ = self.crds.entry(crd.to_owned()).or_default());
        match entry {
            Entry::Down { crd, references } => {
                let known = self.crds.entry(crd.clone()).or_default();
                for reference in references {
                    known.retain(|other| other.path != reference.path);
                    known.push(reference.clone());
                }
            }
            Entry::Up(share) => {
                self.shares.retain(|other| (other.kind, &other.to) != (share.kind, &share.to));
                self.shares.push(share.clone());
            }
        }
    }

    pub fn shared(&self, kind: SharedKind) -> impl DoubleEndedIterator<Item = &Share> {
        self.shares.iter().filter(move |share| share.kind == kind)
    }

    pub fn shares_any(&self, kind: SharedKind) -> bool {
        self.shared(kind).next().is_some()
    }

    /// The super cluster's object that the tenant gets under this name.
    pub fn source_of(&self, kind: SharedKind, key: &Key) -> Option<&Key> {
        self.shared(kind).rfind(|share| share.leads_to(key)).map(|share| &share.from)
    }
}

/// Adds what is valid of a grant's policy to `patches`, and tells what is wrong with the rest. A slip in one setting
/// must not lift the limit that another sets.
pub fn add_policy(
    patches: &mut Vec<Value>,
    policy: &Map<String, Value>,
    settings: &Settings,
    (namespace, name): (&str, &str),
) -> BTreeMap<String, String> {
    let mut add = |patch: Value| {
        patches.push(patch);
        settings.patched_policy(namespace, name, patches).map(drop).inspect_err(|_| drop(patches.pop()))
    };
    let mut problems = BTreeMap::new();
    if policy.is_empty() || add(policy.clone().into()).is_ok() {
        return problems;
    }
    for (key, value) in policy {
        let Err(error) = add(json!({key: value})) else { continue };
        let has_parts = matches!(key.as_str(), "quota" | "network" | "metadata");
        match value.as_object().filter(|_| has_parts) {
            Some(parts) => problems.extend(parts.iter().filter_map(|(part, value)| {
                Some((format!("policy.{key}.{part}"), add(json!({key: {part: value}})).err()?.to_string()))
            })),
            None => drop(problems.insert(format!("policy.{key}"), error.to_string())),
        }
    }
    problems
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::quota::Amount;
    use crate::testing::{grant, granted, settings};

    #[test]
    fn grants_apply_in_order_on_top_of_the_chart_to_the_tenants_that_they_name() {
        let settings = settings(json!({"tenants": {"team/red": {"nodePorts": true, "loadBalancers": true}}}));
        let all = [
            grant("a", json!({"tenants": ["team/*"], "policy": {"nodePorts": false, "maxWeight": 1}})),
            grant("b", json!({"tenants": ["*/red"], "policy": {"maxWeight": 2}})),
            grant("c", json!({"tenants": ["team/re", "tea/red"], "policy": {"maxWeight": 3}})),
        ];
        let policy = |namespace, name| {
            let patches = Grants::of(&all, &settings, namespace, name).report.policy;
            let policy = settings.patched_policy(namespace, name, &patches).unwrap();
            (policy.node_ports, policy.load_balancers, policy.max_weight)
        };
        assert_eq!(policy("team", "red"), (false, true, 2));
        assert_eq!(policy("team", "blue"), (false, false, 1));
        assert_eq!(policy("other", "blue"), (false, false, 10));
    }

    #[test]
    fn a_slip_in_a_policy_is_named_and_the_rest_holds() {
        let policy = json!({"nodePort": true, "podSecurity": "restricted", "quota": {"pods": 3, "cpu": "lots"}});
        let profile = granted(json!({}), json!({"policy": policy}));
        let problems = &profile.grants.report.grants["grant"].problems;
        assert_eq!(Vec::from_iter(problems.keys()), ["policy.nodePort", "policy.quota.cpu"]);
        assert!(problems["policy.nodePort"].contains("unknown field `nodePort`"));
        assert_eq!(json!(profile.policy.pod_security), "restricted");
        assert_eq!(profile.quota.get(&Amount::Pods).unwrap().whole(), 3);
    }

    #[test]
    fn the_last_share_for_a_name_wins() {
        let up = json!([
            {"kind": "Secret", "from": "platform/all", "to": "*/login"},
            {"kind": "Secret", "from": "platform/special", "to": "shop/login"},
        ]);
        let grants = granted(json!({}), json!({"up": up})).grants;
        let source = |kind, namespace| grants.source_of(kind, &Key::new(namespace, "login")).map(Key::to_string);
        assert_eq!(source(SharedKind::Secret, "shop").unwrap(), "platform/special");
        assert_eq!(source(SharedKind::Secret, "other").unwrap(), "platform/all");
        assert_eq!(source(SharedKind::ConfigMap, "shop"), None);
    }
}
