//! What end-to-end tests and benchmarks in the lab share.
//!
//! Everything goes through stock kubectl and the `lab` script, as it would for a user. A step that fails panics with
//! its command and output, because the callers are tests.

pub mod bench;
mod cluster;
mod command;
pub mod lab;
mod namespace;
mod process;
mod tenant;
mod wait;

use std::net::TcpListener;

pub use cluster::{Cluster, some_cpu};
pub use command::{Background, Run};
pub use namespace::Namespace;
pub use process::{Frozen, Process};
use serde_json::{Value, json};
pub use tenant::Tenant;
pub use wait::{DEADLINE, eventually, eventually_eq, eventually_within};

/// A shell and the usual small tools.
pub const BUSYBOX: &str = "lab.local/busybox:1";
/// The same, and kubectl.
pub const KUBECTL_IMAGE: &str = "lab.local/kubectl:1";
/// Where the chart is installed.
pub const SYSTEM_NAMESPACE: &str = "vc-system";

#[track_caller]
pub fn assert_contains(text: &str, words: &str) {
    assert!(text.contains(words), "{words:?} is not in: {text}");
}

/// For programs that can't be told to pick their own.
pub fn free_port() -> u16 {
    TcpListener::bind("0.0.0.0:0").and_then(|listener| listener.local_addr()).expect("a free port").port()
}

/// Several manifests as one.
pub fn list(items: impl IntoIterator<Item = Value>) -> Value {
    json!({"apiVersion": "v1", "kind": "List", "items": Vec::from_iter(items)})
}
