//! What the policy says to a pod: what is refused, and what is accepted without effect.

use serde_json::Value;
use syncer_engine::Context;
use syncer_translate::json::is_set;
use syncer_translate::pod::{changes, is_daemon, placement};
use syncer_translate::policy::pod::named_node;
use syncer_translate::{Key, Refusal, policy, refuse, withheld};

use crate::catalog::{POD, PRIORITY_CLASS};
use crate::{classes, node};

const NO_POOL: &str = "a DaemonSet takes a node pool, which the operator has not granted to this cluster";
const HOSTNAME: &str = "kubernetes.io/hostname";

pub fn check(tenant: &Context, pod: &Value) -> Result<(), Refusal> {
    let (spec, policy) = (&pod["spec"], &tenant.profile.policy);
    let copy = tenant.copy_of(POD, &Key::of(pod));
    if let Some(copy) =
        copy.filter(|copy| copy.origin.is_some() && copy.origin.as_deref() == pod["metadata"]["uid"].as_str())
    {
        return policy::pod::check_edit(&tenant.profile, spec, changes::edit_of(spec, &copy.value()));
    }
    if policy.node_pool.is_empty() && is_daemon(&pod["metadata"]["ownerReferences"]) {
        refuse!("{NO_POOL}");
    }
    if is_set(&spec["nodeName"]) && !is_in_pool(tenant, spec) && !policy.node_selector_keys.allows(HOSTNAME) {
        refuse!("a preset nodeName is not allowed outside a node pool, since selecting nodes by {HOSTNAME} is not");
    }
    policy::pod::check(&tenant.profile, spec)?;
    syncer_translate::tokens::check(spec)
}

/// For the pod template of a workload of this kind.
pub fn check_template(tenant: &Context, kind: &str, template: &Value) -> Result<(), Refusal> {
    if kind == "DaemonSet" && tenant.profile.policy.node_pool.is_empty() {
        refuse!("{NO_POOL}");
    }
    check(tenant, template)
}

pub fn warnings(tenant: &Context, pod: &Value) -> Vec<String> {
    template_warnings(tenant, "Pod", pod)
}

pub fn template_warnings(tenant: &Context, kind: &str, template: &Value) -> Vec<String> {
    let (spec, profile) = (&template["spec"], &tenant.profile);
    let is_placed_by_tenant = profile.policy.leaves_to_tenant(spec);
    let is_for_pool = is_placed_by_tenant || kind == "DaemonSet" || is_in_pool(tenant, spec);
    let mut warnings = placement::warnings(&profile.policy, spec, is_for_pool);
    if !is_placed_by_tenant && is_set(&spec["priorityClassName"]) && priority_class(tenant, spec).is_none() {
        let name = &spec["priorityClassName"];
        warnings
            .push(format!("the PriorityClass {name} has no effect: the shared cluster does not offer it to this one"));
    }
    warnings.extend(withheld::warnings(&profile.filter, &template["metadata"]));
    warnings
}

/// Whether the pod can only run on a node of the tenant's own pool.
pub fn is_in_pool(tenant: &Context, spec: &Value) -> bool {
    named_node(spec).is_some_and(|name| node::is_in_pool(tenant, name))
}

/// Only a class that is offered can rank a pod among other tenants'.
pub fn priority_class<'a>(tenant: &Context, spec: &'a Value) -> Option<&'a str> {
    spec["priorityClassName"].as_str().filter(|name| classes::is_offered(tenant, PRIORITY_CLASS, name))
}
