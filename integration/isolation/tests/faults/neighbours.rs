//! A tenant's apiserver misbehaves. Its own workload must stay, and a neighbour must not notice.

use std::sync::atomic::Ordering::SeqCst;

use isolation_integration::{Replica, Site, config_map, list, pending_pod};
use serde_json::json;
use vc_harness::eventually_eq;

use crate::front::{Front, Mode};
use crate::outages::await_sync_error;
use crate::witness::{SHAKY, Witness, alone, assert_synced};

/// The chart's `requestsInFlight`.
const IN_FLIGHT: usize = 8;
/// Requests for the tenant as a whole, such as its heartbeats, do not count against that.
const HOUSEKEEPING: usize = 4;

const RUBBISH: [&str; 5] = [
    "<html>It works!</html>",
    r#"{"metadata": {"resourceVersion": "1"}, "items": [{"metadata": {"name": "../../kube-system"}}]}"#,
    r#"{"metadata": {"resourceVersion": "1"}, "items": [{"metadata": {"name": "a"}, "spec": 7, "status": []}]}"#,
    // Every list is empty, but nothing proves that this is still the same cluster.
    r#"{"metadata": {"resourceVersion": "1"}, "items": []}"#,
    r#"{"type": "ADDED", "object": [[[[[[[["#,
];

fn beside_a_neighbour(prefix: &str, misbehave: impl FnOnce(&Front, &Witness, &Site)) {
    let _alone = alone();
    let (witness, neighbour) = (Witness::new(SHAKY, prefix), Site::new("beta", "neighbour"));
    let (front, syncer) = (Front::before(&witness.tenant), Replica::only().process());
    assert_synced(&witness);
    misbehave(&front, &witness, &neighbour);
    witness.assert_copies_unharmed();
    front.set(Mode::Faithful);
    witness.assert_unharmed();
    assert_eq!(Replica::only().process(), syncer, "the syncer should not have restarted");
}

#[test]
fn it_hangs() {
    beside_a_neighbour("hanging", |front, witness, neighbour| {
        front.set(Mode::Hanging);
        // More than the syncer has workers, and each needs an answer from the tenant.
        witness.apply(list((0..64).map(|index| config_map(&format!("c{index}"), "a"))));
        front.await_faults(IN_FLIGHT);
        assert!(front.seen.faults.load(SeqCst) <= IN_FLIGHT + HOUSEKEEPING);
        assert_synced(neighbour);
        assert!(!witness.below.exists("configmap/c63"), "the fault should still hold its own tenant up");
    });
}

#[test]
#[ignore = "slow: waits out the syncer's back-off"]
fn it_floods_and_then_outgrows_its_cache() {
    beside_a_neighbour("flooding", |front, witness, neighbour| {
        front.set(Mode::Flooding);
        front.await_faults(1);
        assert_synced(neighbour);
        front.set(Mode::Bloating);
        await_sync_error(&witness.tenant, "may be cached");
        assert_synced(neighbour);
    });
}

#[test]
#[ignore = "slow: waits out the syncer's back-off for each answer"]
fn it_answers_rubbish() {
    beside_a_neighbour("rubbish", |front, witness, neighbour| {
        for text in RUBBISH {
            front.set(Mode::Rubbish(text));
            front.await_faults(1);
            assert_synced(neighbour);
            witness.assert_copies_unharmed();
        }
    });
}

#[test]
fn its_watches_expire() {
    beside_a_neighbour("expired", |front, witness, _| {
        witness.apply(list([config_map("changed", "a"), pending_pod("deleted", json!({}), json!({}))]));
        witness.copy("configmap/changed");
        witness.copy("pod/deleted");
        front.set(Mode::Lagging);
        front.await_faults(1);
        witness.apply(list([config_map("changed", "b"), config_map("added", "a")]));
        witness.kubectl(&["delete", "pod/deleted", "--force"]);
        assert!(!witness.below.exists("configmap/added"), "the watches should show nothing");

        front.set(Mode::Faithful);
        witness.copy("configmap/added");
        witness.await_no_copy("pod/deleted");
        eventually_eq("the change", "b", || witness.below.field("configmap/changed", ".data.key"));
    });
}
