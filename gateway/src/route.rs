//! What a VirtualCluster says of who gets through to it, and where.

use std::net::IpAddr;

use ipnet::IpNet;
use vc_tenancy::{Phase, SleepStage, VirtualCluster, parse_source_range};

use crate::refusal::Refusal;

#[derive(Clone, Debug, PartialEq)]
pub struct Route {
    pub uid: String,
    /// Only the manager writes these, so no tenant can choose another's.
    pub names: Vec<String>,
    pub root_namespace: String,
    pub api_server: IpAddr,
    /// `None` for all. A range that can't be read lets nobody in.
    allowed: Option<Vec<IpNet>>,
    is_stopped: bool,
    pub stage: SleepStage,
    pub sleeps_when_idle: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Caller {
    pub address: IpAddr,
    /// Whether its connections are a use of the tenant, which keeps that awake or wakes it.
    pub is_user: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Pass,
    Hold,
}

pub fn is_within(address: IpAddr, ranges: &[IpNet]) -> bool {
    ranges.iter().any(|range| range.contains(&address))
}

impl Route {
    /// `None` for a tenant that is not behind the gateway.
    pub fn of(vc: &VirtualCluster) -> Option<Self> {
        let status = vc.status.as_ref().filter(|_| vc.metadata.deletion_timestamp.is_none())?;
        let ranges = vc.spec.exposure.as_ref().map(|it| &it.allowed_source_ranges).filter(|it| !it.is_empty());
        Some(Self {
            uid: vc.metadata.uid.clone()?,
            names: status.gateway.as_ref()?.names.clone(),
            root_namespace: status.cluster_namespace.clone()?,
            api_server: status.api_server.as_ref()?.cluster_ip.parse().ok()?,
            allowed: ranges.map(|ranges| ranges.iter().filter_map(|range| parse_source_range(range)).collect()),
            is_stopped: vc.spec.paused || vc.spec.restoring || matches!(vc.phase(), Phase::Paused | Phase::Restoring),
            stage: vc.sleep_stage(),
            sleeps_when_idle: vc.spec.sleeps_after().is_some(),
        })
    }

    pub fn allows(&self, address: IpAddr) -> bool {
        self.allowed.as_ref().is_none_or(|ranges| is_within(address, ranges))
    }

    pub fn judge(&self, caller: Caller) -> Result<Verdict, Refusal> {
        match self.stage {
            _ if !self.allows(caller.address) => Err(Refusal::SourceNotAllowed),
            _ if self.is_stopped => Err(Refusal::Stopped),
            SleepStage::Awake => Ok(Verdict::Pass),
            stage if stage.needs_a_call() && !caller.is_user => Err(Refusal::Stopped),
            _ => Ok(Verdict::Hold),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn judge(spec: Value, stage: &str, is_user: bool) -> Result<Verdict, Refusal> {
        let status = json!({
            "phase": "Running",
            "clusterNamespace": "root",
            "apiServer": {"service": "api", "clusterIP": "10.96.0.7"},
            "gateway": {"names": ["a.b.example"], "namespace": "vc-system"},
            "sleep": {"stage": stage, "since": "2026-01-01T00:00:00Z"},
        });
        let vc = serde_json::from_value(json!({"metadata": {"uid": "1"}, "spec": spec, "status": status})).unwrap();
        Route::of(&vc).unwrap().judge(Caller { address: [192, 0, 2, 1].into(), is_user })
    }

    #[test]
    fn ranges_fail_closed() {
        let with = |ranges: &[&str]| judge(json!({"exposure": {"allowedSourceRanges": ranges}}), "Awake", true).is_ok();
        assert!(with(&[]) && with(&["192.0.2.0/24"]) && with(&["192.0.2.1"]) && with(&["mistyped", "192.0.2.9/24"]));
        assert!(!with(&["198.51.100.0/24"]) && !with(&["::/0"]) && !with(&["192.0.2.0/33"]));
    }

    #[test]
    fn only_an_allowed_user_waits_for_a_sleeper_and_nobody_for_a_paused_tenant() {
        assert_eq!(judge(json!({}), "Asleep", true), Ok(Verdict::Hold));
        assert_eq!(judge(json!({}), "Asleep", false), Err(Refusal::Stopped));
        assert_eq!(judge(json!({}), "Waking", false), Ok(Verdict::Hold));
        assert_eq!(judge(json!({"paused": true}), "Asleep", true), Err(Refusal::Stopped));
        let elsewhere = json!({"exposure": {"allowedSourceRanges": ["10.0.0.0/8"]}});
        assert_eq!(judge(elsewhere, "Asleep", true), Err(Refusal::SourceNotAllowed));
    }
}
