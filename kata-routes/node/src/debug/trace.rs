//! Follows one packet, and says in a sentence what is wrong.

use std::net::SocketAddr;

use futures::future;
use kata_routes_table::{Action, Frontend, Protocol};
use vc_proto::probe_reply::Outcome;

use super::answer::Reading;
use super::report::{Probe, Trace, Verdict};
use super::target::Target;
use crate::guests::{Node, tame};

/// How many of a port's endpoints are tried one by one.
const MAX_PROBED_ENDPOINTS: usize = 16;

pub async fn trace(node: &Node, reading: &Reading, target: &Target) -> anyhow::Result<Trace> {
    let resolved = target.resolve(&node.catalog.lock(), &reading.guest.scope, &reading.guest.pod.key);
    let route = resolved.frontend.and_then(|frontend| reading.installed.table.lookup(frontend));
    let (mut probes, mut ip_route) = (Vec::new(), None);
    // Only the pod's own Services are probed, and the endpoints that they are meant to have.
    if let Some(frontend) = resolved.frontend.filter(|_| resolved.service.is_some()) {
        let backends = reading.wanted.lookup(frontend).map_or(&[][..], |route| route.backends());
        let sockets: Vec<_> =
            [frontend.socket()].iter().chain(backends).take(1 + MAX_PROBED_ENDPOINTS).copied().collect();
        let calls = sockets.iter().map(|socket| reading.link.probe(Frontend::new(*socket, frontend.protocol)));
        let replies: Vec<_> = future::try_join_all(calls).await?.into_iter().flatten().collect();
        ip_route = replies.first().map(|reply| tame(&reply.ip_route)).filter(|route| !route.is_empty());
        probes = sockets.into_iter().zip(replies.iter().map(|reply| reply.outcome())).collect();
    }
    let service = resolved.service.map(|key| key.to_string());
    let (verdict, explanation) = match (resolved.problem, resolved.frontend) {
        (Some(problem), _) => problem,
        (None, frontend) => {
            let name = service.as_deref().unwrap_or_default();
            let by_rules = frontend.and_then(|frontend| judge_rules(reading, frontend, name));
            let is_udp = frontend.is_some_and(|frontend| frontend.protocol == Protocol::Udp);
            by_rules.unwrap_or_else(|| judge_probes(&probes, ip_route.is_some(), is_udp, name))
        }
    };
    Ok(Trace {
        verdict,
        explanation,
        service,
        destination: resolved.frontend.map(|frontend| frontend.to_string()),
        ip_route,
        rule: route.map(|route| reading.rule(&mut node.catalog.lock(), route)),
        probes: probes.into_iter().map(|(address, outcome)| Probe { address, outcome: word(outcome).into() }).collect(),
    })
}

fn judge_rules(reading: &Reading, frontend: Frontend, service: &str) -> Option<(Verdict, String)> {
    let Some(wanted) = reading.wanted.lookup(frontend) else {
        return Some((
            Verdict::NoRoute,
            "This pod's rules come from the iptables driver, which has no IPv6.".to_owned(),
        ));
    };
    if reading.installed.table.lookup(frontend) != Some(wanted) || !reading.installed.faults.is_empty() {
        let how = reading.installed.faults.first().map_or("they differ from the Service", String::as_str);
        return Some((Verdict::StaleRules, format!("The guest's rules for {service} are stale: {how}.")));
    }
    let lack = match wanted.action {
        Action::Forward { .. } => return None,
        Action::Reject => "for this port, so connections are refused",
        Action::Drop => "on this node, and its internalTrafficPolicy is Local",
    };
    Some((Verdict::NoReadyEndpoint, format!("The Service {service} has no ready endpoint {lack}.")))
}

fn judge_probes(probes: &[(SocketAddr, Outcome)], has_route: bool, is_udp: bool, service: &str) -> (Verdict, String) {
    let Some(((address, outcome), endpoints)) = probes.split_first().filter(|(it, _)| it.1 != Outcome::Unsupported)
    else {
        return (Verdict::Ok, format!("The rules for {service} are right; this guest can't send a probe."));
    };
    // A UDP server need not answer an empty datagram.
    let fails = |outcome: Outcome| outcome != Outcome::Answered && !(is_udp && outcome == Outcome::Silent);
    let failed: Vec<_> = endpoints.iter().filter(|(_, outcome)| fails(*outcome)).collect();
    if !has_route {
        (Verdict::NoRoute, format!("The guest has no IP route to {}.", address.ip()))
    } else if let Some((first, outcome)) = failed.first() {
        let share = format!("{} of {} probed endpoints of {service}", failed.len(), endpoints.len());
        (
            Verdict::BackendUnreachable,
            format!("The rules are right, but {share} can't be reached ({first}: {}).", word(*outcome)),
        )
    } else if fails(*outcome) {
        let how = word(*outcome);
        (
            Verdict::BackendUnreachable,
            format!(
                "The probed endpoints answer but {address} does not ({how}): look for other firewall rules in the pod."
            ),
        )
    } else if *outcome == Outcome::Silent {
        (Verdict::Ok, format!("The rules for {service} are right, and nothing refused an empty UDP datagram."))
    } else {
        (Verdict::Ok, format!("The Service {service} answers at {address}."))
    }
}

fn word(outcome: Outcome) -> &'static str {
    match outcome {
        Outcome::Answered => "answered",
        Outcome::Refused => "refused",
        Outcome::Silent => "silent",
        Outcome::Unreachable => "unreachable",
        Outcome::Unsupported | Outcome::Unspecified => "unsupported",
    }
}
