//! Says which policy refuses a connection, at either end, in the tenant's names.

use kata_routes_firewall::{Direction, Mode, Refusal};
use kata_routes_table::Frontend;
use vc_tenancy::BOUNDARY;

use super::report::Verdict;
use super::source::{Daemon, Source};
use crate::routing::{Catalog, Key};

/// The watches wait while they are judged.
const MAX_JUDGED: usize = 64;

/// `None` if the firewall lets the pod reach them all.
pub fn explain(daemon: &Daemon, source: &Source, targets: &[Frontend]) -> Option<(Verdict, String)> {
    let (mode, targets) = (daemon.firewall.mode, &targets[..targets.len().min(MAX_JUDGED)]);
    let refusals: Vec<_> = daemon.firewall.read(|cluster| {
        let judge = |to: &Frontend| {
            let from = cluster.pod(&source.pod)?.addresses.iter().find(|it| it.is_ipv4() == to.address.is_ipv4())?;
            let refusal = cluster.judge(*from, to.socket(), to.protocol).err()?;
            Some((*to, refusal, cluster.pod_at(to.address).map(|(key, _)| key.clone())))
        };
        targets.iter().filter(|_| mode != Mode::Off).filter_map(judge).collect()
    });
    let (to, refusal, server) = refusals.first()?;
    let (verdict, other_end, place) = match refusal.direction {
        Direction::Egress => (Verdict::EgressDenied, server.as_ref(), "leaves"),
        Direction::Ingress => (Verdict::IngressDenied, Some(&source.pod), "reaches"),
    };
    let catalog = daemon.fleet.node().catalog.lock();
    let (pod, cause) = (catalog.own_name(&refusal.pod), cause(&catalog, refusal, other_end));
    let share =
        if targets.len() > 1 { format!(" ({} of {} endpoints)", refusals.len(), targets.len()) } else { String::new() };
    let fate = if mode == Mode::Audit { "would be dropped, but for the audit mode," } else { "is dropped" };
    Some((verdict, format!("The connection to {to}{share} {fate} as it {place} the pod {pod}: {cause}.")))
}

fn cause(catalog: &Catalog, refusal: &Refusal, other_end: Option<&Key>) -> String {
    let owner = |pod: &Key| catalog.scope_of(&pod.namespace);
    if let Some(stranger) = other_end.and_then(owner).filter(|scope| Some(scope) != owner(&refusal.pod).as_ref()) {
        return format!("the other end is a pod of {}, beyond the tenant boundary", catalog.owner_name(&stranger));
    }
    let own = refusal.policies.iter().filter(|policy| !policy.name.starts_with(BOUNDARY));
    let own: Vec<_> = own.map(|policy| catalog.own_name(policy).to_string()).collect();
    let direction = refusal.direction;
    match &own[..] {
        [] => "the tenant boundary does not allow it".to_owned(),
        [one] => format!("the NetworkPolicy {one} selects that pod, and has no {direction} rule for it"),
        many => {
            format!("the NetworkPolicies {} select that pod, and none has an {direction} rule for it", many.join(", "))
        }
    }
}
