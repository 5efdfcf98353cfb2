//! The quota is summed over a tenant's namespaces, and exact however many requests race for it.

use std::collections::BTreeSet;

use isolation_integration::{Client, Site, config_map, items, object, pending_pod};
use serde_json::{Value, json};
use vc_harness::{Cluster, Run, Tenant, eventually, eventually_eq};
use vc_tenancy::keys;

use crate::assert_refused;
use crate::forbidden::{claim_spec, service};

const TENANT: &str = "metered";
/// Requests at once in each of the two namespaces.
const RACERS: usize = 12;

/// Something of which only `room` fit.
struct Contest {
    amount: &'static str,
    collection: &'static str,
    room: usize,
    object: fn(&str) -> Value,
}

fn pod(name: &str, cpu: &str, memory: &str) -> Value {
    pending_pod(name, json!({"resources": {"requests": {"cpu": cpu, "memory": memory}}}), json!({}))
}

/// The tenant's DNS takes one pod, 10m, 32Mi and one Service.
const QUOTA: &str = r#"{"cpu": "510m", "memory": "432Mi", "storage": "3Mi", "pods": "7", "services": "4",
    "namespaces": "8", "syncedBytes": "1Mi"}"#;

const CONTESTS: [Contest; 6] = [
    Contest { amount: "cpu", collection: "pods", room: 5, object: |name| pod(name, "100m", "1Mi") },
    Contest { amount: "memory", collection: "pods", room: 4, object: |name| pod(name, "1m", "100Mi") },
    Contest { amount: "pods", collection: "pods", room: 6, object: |name| pod(name, "1m", "1Mi") },
    Contest { amount: "services", collection: "services", room: 3, object: |name| service(name, json!({})) },
    Contest {
        amount: "storage",
        collection: "persistentvolumeclaims",
        room: 3,
        object: |name| object("PersistentVolumeClaim", name, json!({"spec": claim_spec(json!({}))})),
    },
    Contest {
        amount: "syncedBytes",
        collection: "configmaps",
        room: 3,
        object: |name| config_map(name, &"x".repeat(300_000)),
    },
];

/// Creates them all at once, and returns the refusals.
fn race(sites: &[Site; 2], contest: &Contest, round: &str) -> Vec<String> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let client = &runtime.block_on(Client::new(&sites[0].tenant)).unwrap();
    let requests =
        sites.iter().flat_map(|site| (0..RACERS).map(move |index| (site, index))).map(async |(site, index)| {
            let mut object = (contest.object)(&format!("{round}-{}-{index}", contest.amount.to_lowercase()));
            object["metadata"]["labels"] = json!({"racer": "true"});
            client.create(&format!("/api/v1/namespaces/{}/{}", site.name(), contest.collection), &object).await
        });
    let outcomes = runtime.block_on(futures::future::join_all(requests));
    outcomes.into_iter().filter_map(|outcome| Some(format!("{:#}", outcome.err()?))).collect()
}

fn copies(contest: &Contest) -> usize {
    let selector = format!("--selector=racer,{}={TENANT}", keys::VC_NAME);
    Cluster::super_cluster()
        .kubectl(&["get", contest.collection, "--all-namespaces", &selector, "--output=name"])
        .lines()
        .count()
}

fn clear(tenant: &Tenant, contest: &Contest) {
    tenant.kubectl(&["delete", contest.collection, "--all-namespaces", "--selector=racer", "--wait=false"]);
    eventually_eq("the copies to go", 0, || copies(contest));
}

fn usage(tenant: &Tenant, amount: &str) -> Value {
    tenant.virtual_cluster()["status"]["usage"][amount].take()
}

#[test]
#[ignore = "slow: needs a tenant of its own"]
fn each_amount_is_exact_under_concurrency_with_and_without_the_webhook() {
    let sites = ["left", "right"].map(|prefix| Site::new(TENANT, prefix));
    let (tenant, quota) = (&sites[0].tenant, serde_json::from_str::<Value>(QUOTA).unwrap());
    let patch = json!({"spec": {"quota": quota}}).to_string();
    Cluster::super_cluster().kubectl(&["patch", "virtualcluster", TENANT, "--type=merge", "--patch", &patch]);
    let too_large = pod("large", "1", "1Mi").to_string();
    eventually("the quota to apply", || {
        let outcome = sites[0].command(&["create", "--dry-run=server", "--filename=-"]).input(&too_large).attempt();
        outcome.err().filter(|error| error.contains("exceeded quota")).ok_or("it was not refused")
    });
    assert_refused(sites[0].try_apply(pending_pod("uncounted", json!({}), json!({}))), "must request cpu");

    for contest in &CONTESTS {
        let refusals = race(&sites, contest, "guarded");
        assert_eq!(refusals.len(), 2 * RACERS - contest.room, "{}: {refusals:?}", contest.amount);
        assert!(refusals.iter().all(|text| text.contains(&format!("limited: {}=", contest.amount))), "{refusals:?}");
        eventually_eq(contest.amount, contest.room, || copies(contest));
        if contest.amount != "syncedBytes" {
            eventually_eq("the usage", quota[contest.amount].clone(), || usage(tenant, contest.amount));
        }
        clear(tenant, contest);
    }

    // The tenant starts with four namespaces, and has two more.
    let namespace = |name: &str| tenant.try_apply(object("Namespace", name, json!({})));
    ["seventh", "eighth"].into_iter().try_for_each(|name| namespace(name).map(drop)).unwrap();
    assert_refused(namespace("ninth"), "limited: namespaces=8");
    eventually_eq("the usage", "8", || usage(tenant, "namespaces"));

    for contest in [&CONTESTS[0], &CONTESTS[4]] {
        unguarded(&sites, contest);
    }
    tenant.clone().delete();
}

/// The tenant has all that it asks for, and the super cluster only what fits.
fn unguarded(sites: &[Site; 2], contest: &Contest) {
    let tenant = &sites[0].tenant;
    sites[0].without_webhooks(|| {
        let refusals = race(sites, contest, "unguarded");
        refusals.into_iter().find(|text| !text.contains("already exists")).map_or(Ok(String::new()), Err)
    });
    eventually_eq("a warning for all that do not fit", 2 * RACERS - contest.room, || {
        let events: Value =
            serde_json::from_str(&tenant.kubectl(&["get", "events", "--all-namespaces", "--output=json"])).unwrap();
        let words = format!("limited: {}=", contest.amount);
        let warnings = items(&events["items"]).iter().filter(|event| event["message"].to_string().contains(&words));
        warnings.map(|event| event["involvedObject"]["uid"].to_string()).collect::<BTreeSet<_>>().len()
    });
    eventually_eq(contest.amount, contest.room, || copies(contest));
}
