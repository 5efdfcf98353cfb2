//! kubectl, aimed at one cluster.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

use crate::{BUSYBOX, Run, eventually, lab};

/// A kubeconfig, and the namespace that commands default to.
#[derive(Clone, Debug)]
pub struct Cluster {
    kubeconfig: PathBuf,
    namespace: Option<String>,
}

impl Cluster {
    /// The lab's super cluster, as its administrator.
    pub fn super_cluster() -> Self {
        Self::from_kubeconfig(lab::folder().join("super-admin.conf"))
    }

    pub fn from_kubeconfig(kubeconfig: impl Into<PathBuf>) -> Self {
        Self { kubeconfig: kubeconfig.into(), namespace: None }
    }

    pub fn kubeconfig(&self) -> &Path {
        &self.kubeconfig
    }

    /// The same cluster, with commands aimed at an existing namespace.
    pub fn within(&self, namespace: &str) -> Self {
        Self { kubeconfig: self.kubeconfig.clone(), namespace: Some(namespace.to_owned()) }
    }

    /// Any program, with `KUBECONFIG` set.
    pub fn program(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        command.env("KUBECONFIG", &self.kubeconfig);
        command
    }

    /// kubectl with these arguments, not yet run: see [`Run`].
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.program("kubectl");
        // kubectl takes no flag before a plugin's name.
        let (verb, rest) = arguments.split_at(arguments.len().min(1));
        command.args(verb).args(self.namespace.iter().map(|name| format!("--namespace={name}"))).args(rest);
        command
    }

    /// The output of a kubectl that must succeed.
    #[track_caller]
    pub fn kubectl(&self, arguments: &[&str]) -> String {
        self.command(arguments).succeeds()
    }

    pub fn try_kubectl(&self, arguments: &[&str]) -> Result<String, String> {
        self.command(arguments).attempt()
    }

    /// Applies YAML text or a JSON value.
    #[track_caller]
    pub fn apply(&self, manifest: impl Display) -> String {
        self.command(&["apply", "--filename=-"]).input(manifest.to_string()).succeeds()
    }

    pub fn try_apply(&self, manifest: impl Display) -> Result<String, String> {
        self.command(&["apply", "--filename=-"]).input(manifest.to_string()).attempt()
    }

    /// An object such as `pod/web`, or a list such as `pods`.
    #[track_caller]
    pub fn get(&self, object: &str) -> Value {
        serde_json::from_str(&self.kubectl(&["get", object, "--output=json"])).expect("kubectl prints JSON")
    }

    pub fn try_get(&self, object: &str) -> Result<Value, String> {
        serde_json::from_str(&self.try_kubectl(&["get", object, "--output=json"])?).map_err(|error| error.to_string())
    }

    /// A JSONPath such as `.status.phase`; empty while the object or the field is absent.
    #[track_caller]
    pub fn field(&self, object: &str, path: &str) -> String {
        self.kubectl(&["get", object, "--ignore-not-found", &format!("--output=jsonpath={{{path}}}")])
    }

    /// Panics if the cluster cannot say.
    #[track_caller]
    pub fn exists(&self, object: &str) -> bool {
        !self.kubectl(&["get", object, "--ignore-not-found", "--output=name"]).is_empty()
    }

    /// Waits until the object exists and has this condition; a timeout shows its status.
    #[track_caller]
    pub fn await_condition(&self, object: &str, condition: &str) -> Value {
        eventually(&format!("{object} to be {condition}"), || {
            let found = self.try_get(object)?;
            let mut conditions = found["status"]["conditions"].as_array().into_iter().flatten();
            if conditions.any(|each| each["type"] == condition && each["status"] == "True") {
                Ok(found)
            } else {
                Err(found["status"].to_string())
            }
        })
    }

    /// Creates a busybox pod whose one container is named like it. `spec` is merged in as a strategic patch.
    #[track_caller]
    pub fn start_pod(&self, name: &str, script: &str, mut spec: Value) {
        if spec["terminationGracePeriodSeconds"].is_null() {
            spec["terminationGracePeriodSeconds"] = json!(1);
        }
        if spec["containers"].is_null() {
            spec["containers"] = json!([{"name": name}]);
        }
        for container in spec["containers"].as_array_mut().expect("containers are a list") {
            if container["resources"].is_null() {
                container["resources"] = some_cpu();
            }
        }
        let overrides = format!("--overrides={}", json!({ "spec": spec }));
        self.command(&["run", name, "--image", BUSYBOX, "--restart=Never", "--override-type=strategic", &overrides])
            .args(["--", "sh", "-c", script])
            .succeeds();
    }

    /// [`Self::start_pod`], then returns the pod once it is Ready.
    #[track_caller]
    pub fn pod(&self, name: &str, script: &str, spec: Value) -> Value {
        self.start_pod(name, script, spec);
        self.await_condition(&format!("pod/{name}"), "Ready")
    }

    /// Runs a shell script in a pod.
    pub fn exec(&self, pod: &str, script: &str) -> Result<String, String> {
        self.try_kubectl(&["exec", pod, "--", "sh", "-c", script])
    }

    /// Runs the function `case_NAME` of `integration/cases/FILE.sh`.
    #[track_caller]
    pub fn run_case(&self, file: &str, name: &str) {
        let cases = lab::integration().join("cases");
        self.program(cases.join("run")).arg(cases.join(format!("{file}.sh"))).arg(name).succeeds();
    }
}

/// The resources of a test's container. One that requests nothing all but stops while a tenant starts beside it.
pub fn some_cpu() -> Value {
    json!({"requests": {"cpu": "10m"}})
}

/// One test for each case of `integration/cases/FILE.sh`, and one that fails if the file has a case not named here:
/// `case_tests!("streams", Tenant::shared("alpha"), [cp_round_trip, log_options])`.
#[macro_export]
macro_rules! case_tests {
    ($file:literal, $cluster:expr, [$($(#[$attribute:meta])* $case:ident),* $(,)?]) => {
        $(
            #[test]
            $(#[$attribute])*
            fn $case() {
                $cluster.run_case($file, stringify!($case));
            }
        )*

        #[test]
        fn no_case_is_left_out() {
            let mut named = vec![$(stringify!($case)),*];
            named.sort_unstable();
            assert_eq!(named, $crate::lab::case_names($file));
        }
    };
}
