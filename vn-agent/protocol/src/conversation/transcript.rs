use std::sync::Arc;

use serde_json::{Value, json};

use super::{Channel, Purpose};
use crate::names::PodNames;
use crate::route::MAX_PORTS;
use crate::{Violation, within};

/// A runtime's error may quote the command, and Linux limits each of its words to 128 KiB.
const MAX_STATUS: usize = 256 * 1024;

/// What the agent learns from a session's frames.
#[derive(Debug, Default)]
pub struct Transcript {
    pub names: Arc<PodNames>,
    pub conclusion: Option<Conclusion>,
    pub ports: Vec<u16>,
    /// Each costs far more time than its bytes suggest. Whoever accounts for that resets it.
    pub streams_opened: usize,
    /// `Some` while the session is being recorded. The recorder empties it after every call.
    pub terminal: Option<Vec<TerminalEvent>>,
    incomplete_status: Vec<u8>,
}

/// What the client was told about the outcome.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Conclusion {
    Exited(i32),
    /// The runtime reported an error that has no exit code, such as a missing program.
    Failed,
    /// The runtime ended port forwarding in good order.
    Closed,
    /// The runtime never said, so the agent reported a failure.
    Interrupted,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum TerminalEvent {
    Output(Vec<u8>),
    /// A piece of the client's stream of JSON sizes.
    Resize(Vec<u8>),
}

impl Transcript {
    pub fn new(names: Arc<PodNames>) -> Self {
        Self { names, ..Self::default() }
    }

    pub(super) fn saw_port(&mut self, port: u16) {
        if self.ports.len() < MAX_PORTS && !self.ports.contains(&port) {
            self.ports.push(port);
        }
    }

    /// Begins as the runtimes' own does.
    pub(super) fn forwarding_error(&self, port: u16, cause: &str) -> Vec<u8> {
        let PodNames { name, tenant_uid, .. } = &*self.names;
        format!("error forwarding port {port} to pod {name}, uid {tenant_uid}: {}", self.names.scrub(cause))
            .into_bytes()
    }

    pub(super) fn saw_data(&mut self, channel: Channel, bytes: &[u8]) {
        match (&mut self.terminal, channel) {
            _ if bytes.is_empty() => {}
            (Some(events), Channel::Stdout | Channel::Stderr) => events.push(TerminalEvent::Output(bytes.to_vec())),
            (Some(events), Channel::Resize) => events.push(TerminalEvent::Resize(bytes.to_vec())),
            _ => {}
        }
    }

    /// Takes bytes of the status stream and returns what the client may see of them. A Status is held until it is
    /// whole, since half of one could be neither scrubbed nor replaced.
    pub(super) fn saw_status(&mut self, purpose: Purpose, bytes: &[u8]) -> Result<Option<Vec<u8>>, Violation> {
        if bytes.is_empty() || self.conclusion.is_some() {
            return Ok(None);
        }
        if purpose == Purpose::LegacyCommand {
            self.conclusion = Some(Conclusion::Failed);
            return Ok(Some(self.names.scrub_bytes(bytes)));
        }
        within(MAX_STATUS, "the size of an exit status", self.incomplete_status.len() + bytes.len())?;
        self.incomplete_status.extend(bytes);
        let status: Value = match serde_json::from_slice(&self.incomplete_status) {
            Ok(status @ Value::Object(_)) if status["status"].is_string() => status,
            Err(error) if error.is_eof() => return Ok(None),
            _ => return Err(Violation::Malformed("exit status")),
        };
        self.conclusion = Some(exit_code(&status).map_or(Conclusion::Failed, Conclusion::Exited));
        Ok(Some(self.names.scrub_bytes(std::mem::take(&mut self.incomplete_status).trim_ascii_start())))
    }

    /// The upstream ended the status stream or the session in good order. Returns the failure to report, if that was too early.
    pub(super) fn saw_status_end(&mut self, purpose: Purpose) -> Option<Vec<u8>> {
        self.conclusion = self.conclusion.or(match purpose {
            Purpose::Command => None,
            Purpose::LegacyCommand => Some(Conclusion::Exited(0)),
            Purpose::PortForward => Some(Conclusion::Closed),
        });
        self.interrupt(purpose, super::NO_STATUS)
    }

    /// The failure to put on the status stream, unless the client has had the outcome.
    pub(super) fn interrupt(&mut self, purpose: Purpose, reason: &str) -> Option<Vec<u8>> {
        if self.conclusion.is_some() {
            return None;
        }
        self.conclusion = Some(Conclusion::Interrupted);
        let message = format!("vn-agent: {reason}");
        let status =
            json!({"metadata": {}, "status": "Failure", "reason": "InternalError", "code": 500, "message": message});
        Some(if purpose == Purpose::Command { status.to_string() } else { message }.into_bytes())
    }
}

fn exit_code(status: &Value) -> Option<i32> {
    if status["status"] == "Success" {
        return Some(0);
    }
    let cause = status["details"]["causes"].as_array()?.iter().find(|cause| cause["reason"] == "ExitCode")?;
    cause["message"].as_str()?.parse().ok()
}
