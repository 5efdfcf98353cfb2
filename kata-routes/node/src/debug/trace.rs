//! Follows one packet, and says in a sentence what is wrong.

use std::net::SocketAddr;

use futures::future;
use kata_routes_firewall::Mode;
use kata_routes_table::{Action, Frontend, Protocol, Route};
use vc_proto::probe_reply::Outcome;

use super::report::{Probe, Trace, Verdict};
use super::source::{Daemon, Reading, Source};
use super::target::{Resolved, Target};
use super::{endpoints, refusal};

/// How many of a port's endpoints are tried one by one.
const MAX_PROBED_ENDPOINTS: usize = 16;

pub async fn trace(daemon: &Daemon, source: &Source, target: &Target) -> anyhow::Result<Trace> {
    let node = daemon.fleet.node();
    let resolved = target.resolve(&node.catalog.lock(), &source.scope, &source.pod);
    let installed =
        source.guest.as_ref().zip(resolved.frontend).and_then(|(it, to)| Some((it, it.installed.table.lookup(to)?)));
    let mut trace = Trace {
        verdict: Verdict::Ok,
        explanation: String::new(),
        service: resolved.service.as_ref().map(ToString::to_string),
        destination: resolved.frontend.map(|frontend| frontend.to_string()),
        ip_route: None,
        rule: installed.map(|(guest, route)| guest.rule(&mut node.catalog.lock(), route)),
        probes: Vec::new(),
    };
    let name = trace.service.clone().unwrap_or_default();
    let is_host = |to: Frontend| {
        daemon.firewall.mode != Mode::Off && !daemon.firewall.read(|cluster| cluster.is_in_service_range(to.address))
    };
    (trace.verdict, trace.explanation) = match resolved {
        Resolved { problem: Some((Verdict::NoSuchService, _)), frontend: Some(to), .. } if is_host(to) => {
            directly(daemon, source, &[to], &to.address.to_string(), &mut trace).await?
        }
        Resolved { problem: Some(problem), .. } => problem,
        Resolved { headless: Some(headless), .. } => {
            match (&endpoints::of_headless(daemon, source, &headless).await?[..], &headless.hostname) {
                ([], None) => (Verdict::NoReadyEndpoint, format!("The headless Service {name} has no ready endpoint.")),
                ([], Some(pod)) => {
                    (Verdict::NoSuchService, format!("The headless Service {name} has no ready pod {pod}."))
                }
                (found, None) => directly(daemon, source, found, &format!("The Service {name}"), &mut trace).await?,
                (found, Some(pod)) => {
                    directly(daemon, source, found, &format!("The pod {pod} of {name}"), &mut trace).await?
                }
            }
        }
        Resolved { outside: Some((host, port, protocol)), .. } => {
            let name = format!("{host}, which the ExternalName Service {name} stands for,");
            match &endpoints::of_outside_name(daemon, source, &host, port, protocol).await[..] {
                [] => (Verdict::NoReadyEndpoint, format!("{name} does not resolve on the pod's node.")),
                found => directly(daemon, source, found, &name, &mut trace).await?,
            }
        }
        Resolved { frontend: Some(to), .. } => through_service(daemon, source, to, &name, &mut trace).await?,
        _ => anyhow::bail!("the target has no address"),
    };
    Ok(trace)
}

async fn through_service(
    daemon: &Daemon,
    source: &Source,
    frontend: Frontend,
    service: &str,
    trace: &mut Trace,
) -> anyhow::Result<(Verdict, String)> {
    let wanted = daemon.fleet.node().catalog.lock().view(&source.scope).table().lookup(frontend).cloned();
    let backends = wanted.as_deref().map_or(&[][..], Route::backends);
    let backends: Vec<_> = backends.iter().map(|backend| Frontend::new(*backend, frontend.protocol)).collect();
    let (probes, has_route) = probe(source, [frontend].iter().chain(&backends), trace).await?;
    Ok((source.guest.as_ref().and_then(|guest| judge_rules(guest, frontend, service)))
        .or_else(|| judge_action(&wanted?.action, service))
        .or_else(|| refusal::explain(daemon, source, &backends))
        .unwrap_or_else(|| judge_probes(&probes, has_route, frontend.protocol == Protocol::Udp, service)))
}

async fn directly(
    daemon: &Daemon,
    source: &Source,
    targets: &[Frontend],
    name: &str,
    trace: &mut Trace,
) -> anyhow::Result<(Verdict, String)> {
    trace.destination = targets.first().map(ToString::to_string);
    // What the firewall refuses may be a neighbour's, so it is not probed.
    if let Some(refusal) = refusal::explain(daemon, source, targets) {
        return Ok(refusal);
    }
    let is_udp = targets.iter().any(|target| target.protocol == Protocol::Udp);
    let (mut probes, _) = probe(source, targets.iter(), trace).await?;
    probes.retain(|(_, outcome)| *outcome != Outcome::Unsupported);
    Ok(match (probes.iter().find(|(_, outcome)| fails(*outcome, is_udp)), probes.first()) {
        (Some((address, outcome)), _) => (
            Verdict::BackendUnreachable,
            format!("{name} is allowed, but can't be reached ({address}: {}).", word(*outcome)),
        ),
        (None, Some((address, Outcome::Answered))) => (Verdict::Ok, format!("{name} answers at {address}.")),
        (None, Some(_)) => (Verdict::Ok, format!("{name} is allowed, and nothing refused an empty UDP datagram.")),
        (None, None) => (Verdict::Ok, format!("{name} is allowed; this pod can't send a probe.")),
    })
}

/// Also returns whether the pod has an IP route to the first.
async fn probe(
    source: &Source,
    targets: impl Iterator<Item = &Frontend>,
    trace: &mut Trace,
) -> anyhow::Result<(Vec<(SocketAddr, Outcome)>, bool)> {
    let targets: Vec<_> = targets.copied().take(1 + MAX_PROBED_ENDPOINTS).collect();
    let replies = future::try_join_all(targets.iter().map(|target| source.probe(*target))).await?;
    let replies: Vec<_> = replies.into_iter().flatten().collect();
    trace.ip_route =
        replies.first().map(|reply| crate::guests::tame(&reply.ip_route)).filter(|route| !route.is_empty());
    let probes: Vec<_> =
        targets.iter().zip(replies).map(|(target, reply)| (target.socket(), reply.outcome())).collect();
    trace.probes = probes.iter().map(|&(address, outcome)| Probe { address, outcome: word(outcome).into() }).collect();
    Ok((probes, trace.ip_route.is_some() || source.guest.is_none()))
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
    None
}

fn judge_action(action: &Action, service: &str) -> Option<(Verdict, String)> {
    let lack = match action {
        Action::Forward { .. } => return None,
        Action::Reject => "for this port, so connections are refused",
        Action::Drop => "on this node, and its internalTrafficPolicy is Local",
    };
    Some((Verdict::NoReadyEndpoint, format!("The Service {service} has no ready endpoint {lack}.")))
}

fn judge_probes(probes: &[(SocketAddr, Outcome)], has_route: bool, is_udp: bool, service: &str) -> (Verdict, String) {
    let Some(((address, outcome), endpoints)) = probes.split_first().filter(|(it, _)| it.1 != Outcome::Unsupported)
    else {
        return (Verdict::Ok, format!("The rules for {service} are right; this pod can't send a probe."));
    };
    let failed: Vec<_> = endpoints.iter().filter(|(_, outcome)| fails(*outcome, is_udp)).collect();
    if !has_route {
        (Verdict::NoRoute, format!("The guest has no IP route to {}.", address.ip()))
    } else if let Some((first, outcome)) = failed.first() {
        let share = format!("{} of {} probed endpoints of {service}", failed.len(), endpoints.len());
        (
            Verdict::BackendUnreachable,
            format!("The rules are right, but {share} can't be reached ({first}: {}).", word(*outcome)),
        )
    } else if fails(*outcome, is_udp) {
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

/// A UDP server need not answer an empty datagram.
fn fails(outcome: Outcome, is_udp: bool) -> bool {
    outcome != Outcome::Answered && !(is_udp && outcome == Outcome::Silent)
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
