//! Seeded random steps, taken in a tenant and in the plain cluster. At rest, a user must see the same in both.

#![cfg(test)]

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Mutex, PoisonError};
use std::thread::sleep;
use std::time::Duration;

use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde_json::{Value, json};
use syncer_integration::manifest::{claim, object, pod_with_volumes, service};
use syncer_integration::{IDLE, Site, items};
use vc_harness::{Cluster, SYSTEM_NAMESPACE, Tenant, eventually, lab};

/// Pods, Services and claims are each called by one of these, so that steps meet each other's objects.
const NAMES: [&str; 2] = ["a", "b"];
/// How long a view has to stay the same to count as at rest.
const REST: Duration = Duration::from_secs(1);

#[derive(Clone, Debug)]
enum Step {
    CreatePod {
        name: &'static str,
        app: &'static str,
        has_claim: bool,
    },
    LabelPod {
        name: &'static str,
        app: &'static str,
    },
    DeletePod {
        name: &'static str,
        by_force: bool,
    },
    Select {
        service: &'static str,
        app: &'static str,
    },
    DeleteService(&'static str),
    /// Points the Service `manual`, which has no selector, at this pod.
    WriteEndpoints(&'static str),
    DeleteEndpoints,
    CreateClaim(&'static str),
    LabelClaim(&'static str),
    DeleteClaim(&'static str),
    /// Writes a ConfigMap or a Secret.
    Configure(&'static str, u8),
    Unconfigure(&'static str),
}

fn steps(seed: u64, count: usize) -> Vec<Step> {
    let name = || prop::sample::select(&NAMES[..]);
    let source = || prop::sample::select(&["ConfigMap", "Secret"][..]);
    let step = prop_oneof![
        4 => (name(), name(), any::<bool>()).prop_map(|(name, app, has_claim)| Step::CreatePod { name, app, has_claim }),
        2 => (name(), name()).prop_map(|(name, app)| Step::LabelPod { name, app }),
        2 => (name(), any::<bool>()).prop_map(|(name, by_force)| Step::DeletePod { name, by_force }),
        3 => (name(), name()).prop_map(|(service, app)| Step::Select { service, app }),
        1 => name().prop_map(Step::DeleteService),
        2 => name().prop_map(Step::WriteEndpoints),
        1 => Just(Step::DeleteEndpoints),
        1 => name().prop_map(Step::LabelClaim),
        2 => name().prop_map(Step::CreateClaim),
        1 => name().prop_map(Step::DeleteClaim),
        2 => (source(), any::<u8>()).prop_map(|(kind, value)| Step::Configure(kind, value)),
        1 => source().prop_map(Step::Unconfigure),
    ];
    let mut runner = TestRunner::new(Config { rng_seed: RngSeed::Fixed(seed), ..Config::default() });
    prop::collection::vec(step, count).new_tree(&mut runner).unwrap().current()
}

impl Step {
    /// Says whether the apiserver took it.
    fn take(&self, site: &Site) -> bool {
        let run = |arguments: &[&str]| site.try_kubectl(arguments).is_ok();
        let apply = |manifest: Value| site.try_apply(manifest).is_ok();
        match *self {
            Self::CreatePod { name, app, has_claim } => {
                !site.exists(&format!("pod/{name}")) && apply(server(name, app, has_claim))
            }
            Self::LabelPod { name, app } => run(&["label", "--overwrite", "pod", name, &format!("app={app}")]),
            Self::DeletePod { name, by_force: true } => run(&["delete", "pod", name, "--force"]),
            Self::DeletePod { name, by_force: false } => run(&["delete", "pod", name]),
            Self::Select { service: name, app } => apply(service(name, json!({"selector": {"app": app}}))),
            Self::DeleteService(name) => run(&["delete", "service", name]),
            Self::WriteEndpoints(pod) => {
                let address = site.try_get(&format!("pod/{pod}")).unwrap_or_default()["status"]["podIP"].take();
                let subsets = json!([{"addresses": [{"ip": address}], "ports": [{"port": 8080}]}]);
                address.is_string() && apply(object("Endpoints", "manual", json!({"subsets": subsets})))
            }
            Self::CreateClaim(name) => !site.exists(&format!("pvc/{name}")) && apply(claim(name, json!({}))),
            Self::DeleteClaim(name) => run(&["delete", "pvc", name, "--wait=false"]),
            Self::DeleteEndpoints => run(&["delete", "endpoints", "manual"]),
            Self::LabelClaim(name) => run(&["label", "--overwrite", "pvc", name, "labelled=true"]),
            Self::Configure(kind, value) => apply(settings(kind, value)),
            Self::Unconfigure(kind) => run(&["delete", kind, "settings"]),
        }
    }
}

fn settings(kind: &str, value: u8) -> Value {
    let field = if kind == "Secret" { "stringData" } else { "data" };
    object(kind, "settings", json!({field: {kind: value.to_string()}}))
}

/// It serves its name and the settings that it started with, and mounts the claim of its own name.
fn server(name: &str, app: &str, has_claim: bool) -> Value {
    let volumes =
        Vec::from_iter(has_claim.then(|| json!({"name": "data", "persistentVolumeClaim": {"claimName": name}})));
    let script = format!("echo {name}-$ConfigMap-$Secret >/tmp/index.html; httpd -f -p 8080 -h /tmp");
    let source = json!({"name": "settings", "optional": true});
    let container =
        json!({"command": ["sh", "-c", script], "envFrom": [{"configMapRef": source}, {"secretRef": source}]});
    pod_with_volumes(name, json!(volumes), container, json!({"metadata": {"labels": {"app": app}}}))
}

/// Each object's state, and who answers at each Service.
fn view(site: &Site) -> Result<BTreeMap<String, String>, String> {
    let mut view = BTreeMap::new();
    for object in items(&site.try_get("pods,services,endpoints,persistentvolumeclaims")?["items"]) {
        let (metadata, status) = (&object["metadata"], &object["status"]);
        let state = match object["spec"]["clusterIP"].as_str() {
            Some(address) => {
                let ask = format!("timeout 1 wget -qO- {address} 2>/dev/null || {{ echo nobody; break; }}");
                site.exec("client", &format!("for i in $(seq 20); do {ask}; done | sort -u"))?
            }
            None if object["kind"] == "Endpoints" => {
                let addresses = items(&object["subsets"]).iter().flat_map(|subset| items(&subset["addresses"]));
                json!(BTreeSet::from_iter(addresses.map(|address| address["targetRef"]["name"].as_str()))).to_string()
            }
            None => {
                let is_ready = &status["containerStatuses"][0]["ready"];
                json!([status["phase"], is_ready, metadata["labels"], metadata["deletionTimestamp"].is_string()])
                    .to_string()
            }
        };
        view.insert(format!("{}/{}", object["kind"], metadata["name"]), state);
    }
    Ok(view)
}

/// Whether a pod is still on its way, which it is unless its claim is missing or going.
fn is_starting(site: &Site, name: &str) -> bool {
    let Ok(pod) = site.try_get(&format!("pod/{name}")) else { return false };
    let needs_claim = items(&pod["spec"]["volumes"]).iter().any(|volume| volume["name"] == "data");
    let has_claim =
        || site.try_get(&format!("pvc/{name}")).is_ok_and(|it| it["metadata"]["deletionTimestamp"].is_null());
    pod["status"]["phase"] == "Pending" && (!needs_claim || has_claim())
}

/// `disturb` is called with the number of each step, right after it.
fn compare(seed: u64, count: usize, disturb: impl Fn(usize)) {
    static TURN: Mutex<()> = Mutex::new(());
    let _alone = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    let (plain, tenant, steps) = (Site::in_super_cluster(), Site::in_tenant("alpha"), steps(seed, count));
    for site in [&plain, &tenant] {
        site.apply(settings("ConfigMap", 0));
        site.apply(service("manual", json!({"selector": null})));
        site.pod("client", IDLE, json!({}));
    }
    for (number, step) in steps.iter().enumerate() {
        let so_far = format!("seed {seed}: {:?}", &steps[..=number]);
        assert_eq!(step.take(&tenant), step.take(&plain), "{so_far}");
        disturb(number);
        eventually(&format!("the same view at rest, after {so_far}"), || {
            if NAMES.iter().any(|name| is_starting(&plain, name)) {
                return Err("a plain pod is starting".to_owned());
            }
            let expected = view(&plain)?;
            sleep(REST);
            let (seen, again) = (view(&tenant)?, view(&plain)?);
            if seen == expected && again == expected { Ok(()) } else { Err(format!("{seen:#?} against {again:#?}")) }
        });
    }
}

#[test]
#[ignore = "slow: waits for rest after each step"]
fn a_tenant_shows_what_a_plain_cluster_shows() {
    compare(1, 40, |_| {});
}

#[test]
#[ignore = "slow: restarts the syncer and both apiservers"]
fn so_it_does_across_restarts() {
    let host = Cluster::super_cluster();
    compare(2, 12, |number| {
        let tenant = Tenant::shared("alpha");
        match number {
            2 => {
                let syncer = ["delete", "pods", "--selector=app.kubernetes.io/name=vc-syncer"];
                host.within(SYSTEM_NAMESPACE).kubectl(&syncer);
            }
            5 => drop(host.within(&tenant.root_namespace()).kubectl(&["delete", "pod/apiserver-0"])),
            8 => drop(lab::stop("apiserver")),
            _ => return,
        }
        // The next step may need the webhook, and the apiserver of either side.
        let trial = ["create", "service", "clusterip", "trial", "--tcp=80", "--dry-run=server"];
        eventually("the tenant to serve", || tenant.try_kubectl(&trial));
    });
}
