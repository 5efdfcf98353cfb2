//! What vn-agent's tests and its benchmark share: the agent as a process, a client that speaks as an apiserver does, and
//! a stand-in kubelet for speed and for faults.

mod agent;
mod caller;
pub mod clients;
pub mod installed;
mod kubelet;
mod pki;
mod process;
mod wire;
mod world;

pub use agent::Agent;
pub use caller::{Answer, Caller, Exec};
pub use kubelet::StandInKubelet;
pub use pki::{Authority, Identity};
pub use process::{Process, run_only_when_idle};
pub use vc_harness::free_port;
pub use wire::Wire;
pub use world::{Guest, NODE, World};
