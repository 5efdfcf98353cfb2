//! Real clients, through real tenant apiservers and the chart's agents, to real containers.

mod clients;
mod guests;
mod reports;

use vc_harness::{Namespace, Tenant, lab};
use vn_agent_integration::clients::WEB_SERVER;

/// A fresh namespace with the pod `p` on the second node.
fn web_server(tenant: &vc_harness::Cluster, prefix: &str) -> Namespace {
    let namespace = tenant.fresh_namespace(prefix);
    namespace.pod("p", WEB_SERVER, lab::NODES[1].selector());
    namespace
}

mod streams {
    use super::*;

    vc_harness::case_tests!(
        "streams",
        Tenant::shared("alpha"),
        [
            stdin_ends_and_exit_code_returns,
            cp_round_trip,
            log_options,
            followed_log_is_prompt_and_ends,
            attach_carries_stdin,
            port_forward_serves_parallel_connections,
            debug_container,
        ]
    );
}
