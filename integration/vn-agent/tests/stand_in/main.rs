//! The agent as a process, between a raw client and a stand-in kubelet, with a real apiserver for its super cluster.

mod access;
mod guests;
mod lifecycle;
mod limits;
mod records;
mod upstream;

use vn_agent_integration::{Agent, Caller, Guest, World};

/// A tenant of this name, and an agent with these flags.
fn setup(name: &str, flags: &[&str]) -> (Guest, Agent, Caller) {
    let guest = World::shared().guest(name);
    let agent = Agent::start(World::shared(), flags);
    let caller = agent.caller(&guest);
    (guest, agent, caller)
}

/// The message of a Status that must be a failure.
#[track_caller]
fn failure((_, status): (usize, serde_json::Value)) -> String {
    assert_eq!(status["status"], "Failure", "{status}");
    status["message"].to_string()
}
