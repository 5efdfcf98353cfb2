//! Kinds come and go while the syncer runs.

use serde_json::json;
use syncer_cache::api::Deletion;
use syncer_cache::{Definition, Kind};
use syncer_engine::{Context, Handler, Next, Outcome, Pair};
use syncer_translate::Key;
use syncer_translate::json::Json;

use super::rig::{Rig, pass, until};

async fn copy_spec(tenant: &Context, kind: Kind, key: &Key) -> Outcome {
    let pair = Pair::load(tenant, kind, key)?;
    let Some(original) = pair.current_original(Deletion::default()).await? else { return Ok(Next::Rest) };
    let mut desired = pair.blank_copy(&original.value());
    desired.copy_from(&original.value(), &["spec"]);
    pair.apply(&desired, &["spec"]).await.map(|_| Next::Rest)
}

#[tokio::test(start_paused = true)]
async fn a_kind_is_synced_from_when_it_is_registered_and_served_until_it_is_removed() {
    let rig = Rig::new();
    let (syncer, tenant, without) = (rig.syncer("one").await, rig.tenant("red").await, rig.tenant("blue").await);
    let gadget = |name: &str| json!({"metadata": {"namespace": "default", "name": name}, "spec": {"size": 1}});
    without.set_served("gadgets", false);
    for tenant in [&tenant, &without] {
        tenant.create("gadgets", gadget("first"));
    }
    let (registry, kind) =
        (&syncer.engine.platform.registry, Kind::named("example.com/v1", "Gadget", "gadgets", Definition::of).unwrap());
    registry.add(Handler::down(kind, |tenant, kind, key| Box::pin(copy_spec(tenant, kind, key))));
    pass(2).await;
    assert_eq!(rig.copy(&tenant, "gadgets", "first").unwrap()["spec"]["size"], 1);

    rig.run_pod(&without, "unhindered").await;
    assert!(rig.copy(&without, "gadgets", "first").is_none());
    without.set_served("gadgets", true);
    until("the other tenant's gadget", || rig.copy(&without, "gadgets", "first").is_some()).await;

    registry.remove(kind);
    pass(1).await;
    tenant.remove("gadgets", "default", "first");
    tenant.create("gadgets", gadget("second"));
    pass(90).await;
    assert_eq!(["first", "second"].map(|name| rig.copy(&tenant, "gadgets", name).is_some()), [true, false]);
    assert_eq!(tenant.requests(&["list-all"])["pods"], 1);
}
