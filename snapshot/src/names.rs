//! What scheduled snapshots are called, and which of them are kept.

use k8s_openapi::jiff::Timestamp;
use vc_tenancy::names::short_hash;

pub const EXTENSION: &str = ".snapshot.age";

/// Names sort by time. The end tells a tenant from earlier ones of the same name, whose snapshots lie in the same folder.
pub fn backup(taken_at: Timestamp, vc_uid: &str) -> String {
    format!("{}-{}", taken_at.strftime("%Y%m%dT%H%M%SZ"), short_hash(vc_uid, 12))
}

/// The backup that a file is, if this very tenant took it.
pub fn own_backup<'a>(file: &'a str, vc_uid: &str) -> Option<&'a str> {
    let name = file.strip_suffix(EXTENSION)?;
    let (time, tenant) = name.split_once('-')?;
    let is_time = time.len() == 16 && time.bytes().all(|byte| byte.is_ascii_digit() || b"TZ".contains(&byte));
    (is_time && tenant == short_hash(vc_uid, 12)).then_some(name)
}

/// Those of a tenant's backups that are one too many. The one just taken stays whatever the clock said.
pub fn surplus<'a>(mut backups: Vec<&'a str>, latest: &str, keep: u16) -> Vec<&'a str> {
    backups.retain(|name| *name != latest);
    backups.sort_unstable();
    backups.truncate(backups.len().saturating_sub(keep.saturating_sub(1).into()));
    backups
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn a_predecessors_snapshots_and_other_files_are_not_a_tenants_own() {
        let name = backup("2026-01-02T03:04:05.6Z".parse().unwrap(), "uid");
        assert!(name.starts_with("20260102T030405Z-"), "{name}");
        assert_eq!(own_backup(&format!("{name}{EXTENSION}"), "uid"), Some(&*name));
        assert_eq!(own_backup(&format!("{name}{EXTENSION}"), "successor"), None);
        assert_eq!(own_backup(&format!("old{name}{EXTENSION}"), "uid"), None);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn the_latest_and_the_newest_stay(names in prop::collection::btree_set("[a-f]", 0..6), latest in "[a-f]", keep in 0..8u16) {
            let gone = surplus(names.iter().map(String::as_str).collect(), &latest, keep);
            let kept: Vec<_> = names.iter().filter(|name| **name != latest && !gone.contains(&name.as_str())).collect();
            prop_assert!(!gone.contains(&&*latest));
            prop_assert_eq!(kept.len() + 1, (kept.len() + gone.len() + 1).min(keep.max(1).into()));
            prop_assert!(gone.iter().all(|old| kept.iter().all(|new| new.as_str() > *old)));
        }
    }
}
