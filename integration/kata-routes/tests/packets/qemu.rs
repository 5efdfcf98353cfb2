//! A real guest kernel and real vsock.

use std::fs;

use kata_routes_integration::{Node, Site, Tenant, backend, endpoint, endpoints, start};
use serde_json::json;
use vc_harness::{DEADLINE, eventually_within, lab};

#[test]
#[ignore = "slow: boots a kernel under software emulation"]
fn the_static_daemon_routes_services_in_a_virtual_machine_over_vsock() {
    let (site, node, tenant) = (Site::get(), Node::create(), Tenant::create());
    let web = tenant.service("web", json!({}), endpoints([2])).port(80);
    let itself = json!([endpoint("10.0.2.15:0".parse().unwrap(), json!({}))]);
    let signals = tenant.service("signals", json!({"ports": [{"port": 80, "protocol": "SCTP"}]}), itself).port(80);

    let rootfs = node.folder.join("rootfs");
    let (rig, sandbox) = (rootfs.join("rig"), rootfs.join("run/kata/fixed"));
    [&rig, &sandbox].into_iter().try_for_each(fs::create_dir_all).unwrap();
    for file in ["kubeconfig", "apiserver.crt", "ca.crt", "tls.crt", "tls.key"] {
        fs::copy(site.folder.join(file), rig.join(file)).unwrap();
    }
    fs::write(rig.join("names"), format!("{} {} {web} {signals}\n", node.name, tenant.namespace)).unwrap();
    fs::write(sandbox.join(stand_in_shim::POD_UID), tenant.pod("vm", &node, "kata")).unwrap();

    let boot = lab::integration().join("kata-routes/qemu/boot");
    let log = node.folder.join("console");
    let mut machine = start(&site.network.words([&boot, &rootfs].map(|path| path.to_str().unwrap())), &log);
    let console = eventually_within(2 * DEADLINE, "the machine to halt", || {
        let (halted, console) = (machine.try_wait().unwrap().is_some(), fs::read_to_string(&log).unwrap());
        if halted { Ok(console) } else { Err(console) }
    });
    for finding in [
        "TLS with the guest failed",
        "Network is unreachable",
        &format!("tcp={}", backend(2)),
        "sctp=associated",
        "diff=The guest holds exactly",
        "trace=The Service shop/signals answers",
    ] {
        assert!(console.contains(finding), "no {finding:?} in:\n{console}");
    }
}
