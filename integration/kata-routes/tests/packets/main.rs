//! Real packets through real kernels' rules, from API objects onwards.

#![expect(clippy::unwrap_used, reason = "the helpers of tests may panic too")]

mod cli;
mod faults;
mod kernel;
mod machine;
mod peers;
mod qemu;
mod semantics;
mod udp;
mod update_stream;

use kata_routes_integration::{Guest, Node, Service, Tenant};
use serde_json::Value;

/// One tenant with one guest, on a node of its own.
struct Scene {
    guest: Guest,
    node: Node,
    tenant: Tenant,
}

impl Scene {
    fn new(class: &str) -> Self {
        let (node, tenant) = (Node::started(), Tenant::create());
        Self { guest: Guest::boot(&node, &tenant, class), node, tenant }
    }

    fn settle(&self) {
        self.guest.settle(&self.node, &self.tenant);
    }

    /// Returns once the guest has it.
    fn service(&self, name: &str, spec: Value, endpoints: Value) -> Service {
        let service = self.tenant.service(name, spec, endpoints);
        self.settle();
        service
    }

    fn set_endpoints(&self, service: &Service, endpoints: Value) {
        service.set_endpoints(endpoints);
        self.settle();
    }

    fn await_error(&self, words: &str) {
        vc_harness::eventually(&format!("an error about {words:?}"), || {
            let status = self.guest.status(&self.node);
            let says_so = status["lastError"].as_str().is_some_and(|error| error.contains(words));
            if says_so && status["state"] == "failing" { Ok(()) } else { Err(status) }
        });
    }
}
