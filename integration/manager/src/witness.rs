//! Data and a pod, which have to outlast whatever a test does to their control plane.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use serde_json::json;
use vc_harness::{Cluster, eventually};

const POD: &str = "witness";

pub struct Witness {
    tenant: Cluster,
    container: String,
}

impl Witness {
    pub fn new(tenant: Cluster) -> Self {
        tenant.kubectl(&["create", "configmap", POD, "--from-literal=written=before"]);
        tenant.pod(POD, "echo started; sleep 10000", json!({}));
        let witness = Self { container: container(&tenant), tenant };
        witness.testify();
        witness
    }

    /// The data is there, the container is the same, and exec and logs reach it.
    #[track_caller]
    pub fn testify(&self) {
        assert_eq!(eventually("the data", || self.tenant.try_get("configmap/witness"))["data"]["written"], "before");
        assert_eq!(eventually("an exec", || self.tenant.exec(POD, "hostname")), POD);
        assert_eq!(eventually("the log", || self.tenant.try_kubectl(&["logs", POD])), "started");
        assert_eq!(container(&self.tenant), self.container, "the pod was restarted");
    }

    /// Runs one exec after another for as long as `change` takes, and none may fail.
    #[track_caller]
    pub fn execs_throughout(&self, change: impl FnOnce()) {
        let outcomes = throughout(change, || self.tenant.exec(POD, "true"));
        let failures: Vec<_> = outcomes.iter().filter_map(|outcome| outcome.as_ref().err()).collect();
        assert!(failures.is_empty(), "{} of {} execs failed: {failures:#?}", failures.len(), outcomes.len());
        self.testify();
    }
}

fn container(tenant: &Cluster) -> String {
    tenant.field("pod/witness", ".status.containerStatuses[0].containerID")
}

/// Repeats `probe` from before `change` until after it.
pub fn throughout<T: Send>(change: impl FnOnce(), mut probe: impl FnMut() -> T + Send) -> Vec<T> {
    /// Ends the probing even if `change` panics.
    struct Done<'a>(&'a AtomicBool);
    impl Drop for Done<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }

    let done = AtomicBool::new(false);
    thread::scope(|scope| {
        let prober = scope.spawn(|| {
            let mut outcomes = vec![probe()];
            while !done.load(Ordering::Relaxed) {
                thread::sleep(std::time::Duration::from_millis(200));
                outcomes.push(probe());
            }
            outcomes
        });
        let guard = Done(&done);
        change();
        drop(guard);
        prober.join().expect("the probe does not panic")
    })
}
