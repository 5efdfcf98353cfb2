//! Keeps etcd's file below its quota, as far as its history and free pages are to blame.

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use vc_snapshot::etcd::Status;
use vc_tenancy::VirtualCluster;

use super::Member;

const USUAL_QUOTA: u64 = 2 << 30;
/// In percent of the quota: from where on something is done, and what has to be gained by defragmenting.
const FILLING: u64 = 60;
const WORTH_IT: u64 = 10;
/// An alarm that is lifted above this would be back at once.
const HAS_ROOM: u64 = 95;

pub fn quota(pod: &Pod) -> u64 {
    let Some(etcd) = pod.spec.as_ref().and_then(|spec| spec.containers.first()) else { return USUAL_QUOTA };
    let words = etcd.command.iter().chain(&etcd.args).flatten().flat_map(|word| word.splitn(2, '='));
    let words: Vec<&str> = words.collect();
    let flag =
        words.windows(2).rfind(|pair| pair[0].trim_start_matches('-') == "quota-backend-bytes").map(|pair| pair[1]);
    let variable =
        etcd.env.iter().flatten().find(|it| it.name == "ETCD_QUOTA_BACKEND_BYTES").and_then(|it| it.value.as_deref());
    flag.or(variable).and_then(|bytes| bytes.parse().ok()).filter(|bytes| *bytes > 0).unwrap_or(USUAL_QUOTA)
}

fn is_over(bytes: u64, percent: u64, quota: u64) -> bool {
    bytes > quota / 100 * percent
}

fn has_alarm(status: &Status) -> bool {
    status.errors.iter().any(|error| error.contains("NOSPACE"))
}

fn needs_defragmenting(status: &Status, quota: u64) -> bool {
    let gains_enough = is_over(status.size.saturating_sub(status.size_in_use), WORTH_IT, quota);
    // An older etcd refuses even deletions while its file is not below the quota, so then any gain counts.
    let gets_below_quota = status.size >= quota && status.size_in_use < quota;
    (is_over(status.size, FILLING, quota) && gains_enough) || gets_below_quota
}

/// It fails a snapshot that is being read. The apiserver drops old history anyway, so this is only for what fills fast.
fn needs_compacting(status: &Status, earlier_size: u64, is_being_read: bool) -> bool {
    has_alarm(status) || (status.size > earlier_size && !is_being_read)
}

/// `earlier_size` is that after the last look. Leaves each member's status as it is afterwards.
pub async fn free(
    vc: &VirtualCluster,
    members: &mut [Member<'_>],
    quota: u64,
    earlier_size: u64,
) -> anyhow::Result<()> {
    if let Some(filling) = members.iter_mut().find(|it| is_over(it.status.size, FILLING, quota)) {
        if needs_compacting(&filling.status, earlier_size, vc.backup().is_some_and(|it| it.started_at.is_some())) {
            filling.etcd.compact(filling.status.header.revision).await?;
        }
        for member in &mut *members {
            member.etcd.release_freed_pages().await?;
            member.status = member.etcd.status().await?;
            if needs_defragmenting(&member.status, quota) {
                member.etcd.defragment().await?;
                let before = std::mem::replace(&mut member.status, member.etcd.status().await?).size;
                tracing::info!(
                    tenant = vc.reference(),
                    pod = member.pod.name_any(),
                    before,
                    after = member.status.size,
                    "defragmented"
                );
            }
        }
    }
    let has_room = members.iter().all(|it| !is_over(it.status.size, HAS_ROOM, quota));
    if let Some(alarmed) = members.iter_mut().find(|it| has_room && has_alarm(&it.status)) {
        alarmed.etcd.lift_space_alarms().await?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::object;

    #[test]
    fn the_quota_is_read_in_each_spelling() {
        let quota = |container| quota(&object(json!({"spec": {"containers": [container]}})));
        assert_eq!(quota(json!({"args": ["--quota-backend-bytes=1", "--quota-backend-bytes", "2"]})), 2);
        assert_eq!(quota(json!({"env": [{"name": "ETCD_QUOTA_BACKEND_BYTES", "value": "3"}]})), 3);
        assert_eq!(quota(json!({"args": ["--quota-backend-bytes=0"]})), USUAL_QUOTA);
    }

    #[test]
    fn history_is_left_to_a_reader_unless_etcd_is_full() {
        let filling = Status { size: 700, ..Status::default() };
        let full = Status { errors: vec!["memberID:1 alarm:NOSPACE".into()], ..filling.clone() };
        let decide = |status| {
            [(600, false), (600, true), (700, false)].map(|(size, is_read)| needs_compacting(status, size, is_read))
        };
        assert_eq!([&filling, &full].map(decide), [[true, false, false], [true; 3]]);
    }

    #[test]
    fn a_member_is_disturbed_only_if_it_is_filling_and_would_gain() {
        let decide =
            |(size, size_in_use)| needs_defragmenting(&Status { size, size_in_use, ..Status::default() }, 1000);
        assert_eq!([(500, 10), (700, 10), (990, 950)].map(decide), [false, true, false]);
        assert_eq!([(1000, 990), (1020, 990), (1020, 1010)].map(decide), [true, true, false]);
    }
}
