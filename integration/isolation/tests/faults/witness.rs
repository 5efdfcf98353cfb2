//! A workload that shows whether a fault did harm.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;
use std::process::Stdio;
use std::sync::{Mutex, MutexGuard, PoisonError};

use isolation_integration::{Site, items, list, object, pending_pod, pod};
use serde_json::{Value, json};
use vc_harness::{Background, Cluster, Run, eventually, eventually_eq, some_cpu};
use vc_tenancy::keys;

/// The tenant that these tests may disturb.
pub const SHAKY: &str = "shaky";

pub fn alone() -> MutexGuard<'static, ()> {
    static LAB: Mutex<()> = Mutex::new(());
    LAB.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A running pod with a volume, and a finished Job that has logged its run there.
pub struct Witness {
    site: Site,
    /// The UID and restart count of each of the above, in the tenant and in the super cluster.
    original: Identities,
    copies: Identities,
}

type Identities = BTreeMap<String, (Value, Value)>;

fn identities(cluster: &Cluster) -> Identities {
    let identity = |object: &Value| {
        let (metadata, restarts) = (&object["metadata"], &object["status"]["containerStatuses"][0]["restartCount"]);
        assert!(metadata["deletionTimestamp"].is_null(), "{} is being deleted", metadata["name"]);
        (format!("{}/{}", object["kind"], metadata["name"]), (metadata["uid"].clone(), restarts.clone()))
    };
    let found = cluster.kubectl(&["get", "pods,persistentvolumeclaims", "--selector=witness", "--output=json"]);
    items(&serde_json::from_str::<Value>(&found).expect("kubectl prints JSON")["items"]).iter().map(identity).collect()
}

fn pod_with_the_log(name: &str, script: &str) -> Value {
    let mounts = json!([{"name": "log", "mountPath": "/log"}]);
    let container = json!({"command": ["sh", "-c", script], "volumeMounts": mounts, "resources": some_cpu()});
    pod(name, container, json!({"volumes": [{"name": "log", "persistentVolumeClaim": {"claimName": "log"}}]}))
}

/// A Job whose every run adds a line to the log: its name and its index.
pub fn job(name: &str, runs: usize) -> Value {
    let mut spec = pod_with_the_log(name, &format!("echo {name}-$JOB_COMPLETION_INDEX >>/log/runs"))["spec"].take();
    spec["restartPolicy"] = json!("Never");
    let spec =
        json!({"completions": runs, "parallelism": runs, "completionMode": "Indexed", "template": {"spec": spec}});
    object("Job", name, json!({"spec": spec}))
}

/// Starts creating this many pods that stay Pending. `errors` gets a line for each that fails.
pub fn burst(cluster: &Cluster, pods: usize, errors: Stdio) -> Background {
    let pods = list((0..pods).map(|index| pending_pod(&format!("burst-{index}"), json!({}), json!({}))));
    cluster
        .command(&["create", "--validate=false", "--filename=-"])
        .input(pods.to_string())
        .stdout(Stdio::null())
        .stderr(errors)
        .background()
}

impl Witness {
    pub fn new(tenant: &str, prefix: &str) -> Self {
        let site = Site::new(tenant, prefix);
        let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}});
        let mut claim = object("PersistentVolumeClaim", "log", json!({"spec": spec}));
        let (mut steady, mut once) = (pod_with_the_log("steady", "sleep 3600"), job("once", 1));
        for owner in [&mut claim, &mut steady, &mut once["spec"]["template"]] {
            owner["metadata"]["labels"] = json!({"witness": "true"});
        }
        site.apply(list([claim, steady, once]));
        site.await_condition("pod/steady", "Ready");
        site.await_condition("job/once", "Complete");
        let (original, copies) = (identities(&site), identities(&site.below));
        assert_eq!((original.len(), copies.len()), (3, 3));
        Self { site, original, copies }
    }

    /// The Job runs so far, sorted.
    pub fn runs(&self) -> Vec<String> {
        let log = eventually("the log", || self.below.exec("steady", "sort /log/runs"));
        log.lines().map(str::to_owned).collect()
    }

    #[track_caller]
    pub fn assert_copies_unharmed(&self) {
        assert_eq!(identities(&self.below), self.copies);
        let runs = self.runs();
        assert_eq!(runs.len(), BTreeSet::from_iter(&runs).len(), "a Job ran twice: {runs:?}");
    }

    /// Waits until the tenant is synced again, and every pod has exactly its own copy.
    #[track_caller]
    pub fn assert_unharmed(&self) {
        assert_synced(&self.site);
        let sorted = |cluster: &Cluster, path: &str| -> BTreeSet<String> {
            cluster.field("pods", path).split_whitespace().map(str::to_owned).collect()
        };
        let origin = format!(".items[*].metadata.annotations.{}", keys::UID.replace('.', "\\."));
        eventually_eq("no pod without a copy, and no orphan", BTreeSet::new(), || {
            &sorted(&self.site, ".items[*].metadata.uid") ^ &sorted(&self.below, &origin)
        });
        assert_eq!(identities(&self.site), self.original);
        self.assert_copies_unharmed();
    }

    /// For a test that has deleted the finished pod's copy on purpose.
    pub fn forget_copy(&mut self, pod: &str) {
        self.copies.retain(|name, _| !name.contains(pod));
    }
}

impl Deref for Witness {
    type Target = Site;

    fn deref(&self) -> &Site {
        &self.site
    }
}

/// A new pod goes down, its status comes up, and its copy goes with it.
#[track_caller]
pub fn assert_synced(site: &Site) {
    eventually("the tenant to take a pod", || site.try_apply(pending_pod("probe", json!({}), json!({}))));
    eventually_eq("the probe's status", "Unschedulable", || site.field("pod/probe", ".status.conditions[0].reason"));
    site.kubectl(&["delete", "pod/probe", "--timeout=180s"]);
    site.await_no_copy("pod/probe");
}
