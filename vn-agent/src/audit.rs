//! The one record that every session leaves, however it ends.

use std::sync::Arc;
use std::time::SystemTime;

use tokio::sync::OwnedSemaphorePermit;
use tokio::time::Instant;
use vn_agent_protocol::Refusal;
use vn_agent_protocol::route::{Action, PodRequest};

use crate::end::End;
use crate::tenant::Tenant;

/// A command can be 1 MiB long, and a session keeps its record in memory.
const MAX_COMMAND: usize = 4096;

/// A session's place within its tenant's limits. Dropping it writes the record.
pub struct Record {
    pub tenant: Arc<Tenant>,
    pub protocol: Option<String>,
    pub ports: Vec<u16>,
    pub exit_code: Option<i32>,
    pub recording: Option<String>,
    pub end: Option<End>,
    pub detail: Option<String>,
    pub command: Option<String>,
    action: &'static str,
    namespace: String,
    pod: String,
    container: Option<String>,
    from_client: u64,
    from_pod: u64,
    held: usize,
    started: Instant,
    _place: OwnedSemaphorePermit,
}

impl Record {
    pub fn admit(tenant: &Arc<Tenant>, request: &PodRequest) -> Result<Self, Refusal> {
        Ok(Self {
            _place: tenant.admit_session()?,
            tenant: tenant.clone(),
            protocol: None,
            ports: if let Action::PortForward { ports } = &request.action { ports.clone() } else { Vec::new() },
            exit_code: None,
            recording: None,
            end: None,
            detail: None,
            command: if let Action::Exec { command, .. } = &request.action { Some(as_json(command)) } else { None },
            action: request.action.name(),
            namespace: request.namespace.clone(),
            pod: request.pod.clone(),
            container: request.action.container().map(str::to_owned),
            from_client: 0,
            from_pod: 0,
            held: 0,
            started: Instant::now(),
        })
    }

    pub fn close(mut self, end: End) {
        self.end = Some(end);
    }

    pub fn refused(&mut self, refusal: Refusal) -> Refusal {
        (self.end, self.detail) = (Some(End::Refused), Some(refusal.message.clone()));
        refusal
    }

    /// See [`Tenant::spend`].
    pub fn spend(&mut self, from_client: usize, from_pod: usize) -> Option<Instant> {
        self.from_client += from_client as u64;
        self.from_pod += from_pod as u64;
        self.tenant.spend(from_client, from_pod)
    }

    /// See [`Tenant::hold`].
    pub fn hold(&mut self, bytes: usize) -> Result<(), vn_agent_protocol::Violation> {
        let before = std::mem::replace(&mut self.held, bytes);
        if before == bytes { Ok(()) } else { self.tenant.hold(before, bytes) }
    }
}

impl Drop for Record {
    fn drop(&mut self) {
        // Giving memory back can't pass the limit.
        let _ = self.hold(0);
        let tenant = &self.tenant;
        let abandoned = if tenant.cut_off.is_cancelled() { tenant.cut_off_cause() } else { End::ClientClosed };
        let end = self.end.unwrap_or(abandoned);
        tenant.counters.count_session(self.action, end);
        tracing::info!(
            target: "audit",
            tenant = tenant.name,
            tenant_uid = tenant.uid,
            root_namespace = tenant.cluster_key,
            action = self.action,
            namespace = self.namespace,
            pod = self.pod,
            container = self.container,
            command = self.command,
            ports = (!self.ports.is_empty()).then(|| format!("{:?}", self.ports)),
            protocol = self.protocol,
            bytes_from_client = self.from_client,
            bytes_from_pod = self.from_pod,
            started_at = %humantime::format_rfc3339_micros(SystemTime::now() - self.started.elapsed()),
            seconds = self.started.elapsed().as_secs_f64(),
            exit_code = self.exit_code,
            end = end.name(),
            detail = self.detail,
            recording = self.recording,
            "session ended"
        );
    }
}

fn as_json(command: &[Vec<u8>]) -> String {
    let mut json = serde_json::Value::from_iter(command.iter().map(|word| String::from_utf8_lossy(word))).to_string();
    if json.len() > MAX_COMMAND {
        json = format!("{}… ({} bytes)", &json[..json.floor_char_boundary(MAX_COMMAND)], json.len());
    }
    json
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_stays_one_bounded_line() {
        assert_eq!(as_json(&[b"echo".to_vec(), b"a\n\"\xff".to_vec()]), "[\"echo\",\"a\\n\\\"\u{fffd}\"]");
        assert!(as_json(&["é".repeat(30_000).into_bytes()]).ends_with("é… (60004 bytes)"));
    }
}
