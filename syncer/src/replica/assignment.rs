//! Which replica should hold a tenant, and what this one has to do about it.

use std::net::SocketAddr;

use vc_tenancy::names::short_hash;

#[derive(Clone, Debug, Hash)]
pub struct Member {
    pub name: String,
    pub identity: String,
    /// Absent until the replica can take tenants.
    pub address: Option<SocketAddr>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// It is not this replica's concern.
    Ignore,
    Claim,
    Serve,
    /// Stop, and then delete the tenant's Lease.
    Release,
}

/// Rendezvous hashing: a replica that comes or goes moves only its own share.
pub fn preferred<'a>(members: impl IntoIterator<Item = &'a Member>, tenant: &str) -> Option<&'a Member> {
    members.into_iter().max_by_key(|member| short_hash(&format!("{} {tenant}", member.name), 16))
}

/// Among those that can take tenants.
pub fn is_preferred(me: &str, members: &[Member], tenant: &str) -> bool {
    preferred(members.iter().filter(|member| member.address.is_some()), tenant).is_some_and(|it| it.identity == me)
}

/// `holder` is from the tenant's Lease, if there is one, and must have been read before `members`.
pub fn next_step(me: &str, members: &[Member], tenant: &str, is_served: bool, holder: Option<&str>) -> Step {
    let is_preferred = is_preferred(me, members, tenant);
    match holder {
        Some(holder) if holder == me && is_served && is_preferred => Step::Serve,
        Some(holder) if holder == me => Step::Release,
        Some(holder) if members.iter().any(|member| member.identity == holder) => Step::Ignore,
        _ if is_preferred && is_served => Step::Claim,
        Some(_) if is_preferred => Step::Release,
        _ => Step::Ignore,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use syncer_translate::testing::seeded;

    fn members(count: usize) -> Vec<Member> {
        let member = |n| Member { name: format!("m{n}"), identity: format!("m{n}_1"), address: "[::1]:1".parse().ok() };
        (0..count).map(member).collect()
    }

    fn steps(members: &[Member], tenant: &str, is_served: bool, holder: Option<&str>) -> Vec<Step> {
        let steps = members.iter().map(|me| next_step(&me.identity, members, tenant, is_served, holder));
        steps.filter(|step| *step != Step::Ignore).collect()
    }

    #[test]
    fn tenants_spread_over_the_replicas() {
        let claims = |n| next_step("m0_1", &members(2), &format!("t{n}"), true, None) == Step::Claim;
        assert!((400..600).contains(&(0..1000).filter(|n| claims(*n)).count()));
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn one_replica_acts_and_none_takes_from_a_living_one(count in 1..5usize, tenant in "[a-z]{8}") {
            let members = members(count);
            prop_assert_eq!(steps(&members, &tenant, true, None), [Step::Claim]);
            prop_assert_eq!(steps(&members, &tenant, true, Some("m0_0")), [Step::Claim]);
            prop_assert_eq!(steps(&members, &tenant, false, Some("m0_0")), [Step::Release]);
            prop_assert_eq!(steps(&members, &tenant, false, None), []);
            let held = steps(&members, &tenant, true, Some("m0_1"));
            prop_assert!(held == [Step::Serve] || held == [Step::Release]);
        }
    }
}
