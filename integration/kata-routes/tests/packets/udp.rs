//! Which UDP flows a change ends.

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::time::Duration;

use kata_routes_integration::{backend, backend6, endpoint, endpoints};
use serde_json::json;

use crate::Scene;

#[test]
fn a_flow_ends_with_its_endpoint_or_service_and_not_before() {
    let scene = Scene::new("kata");
    for (family, at) in [("IPv4", backend as fn(u16) -> SocketAddr), ("IPv6", backend6)] {
        let ready = |number| endpoint(at(number), json!({}));
        let create = |name: &str| {
            scene.service(
                &format!("{name}-{}", family.to_lowercase()),
                json!({"ipFamilies": [family]}),
                json!([ready(1)]),
            )
        };
        let (service, bystander) = (create("dns"), create("bystander"));
        let (flow, other_flow) = (scene.guest.udp(service.port(80)), scene.guest.udp(bystander.port(80)));
        assert_eq!((flow.ask(), other_flow.ask()), (Ok(at(1)), Ok(at(1))));
        let draining = endpoint(at(1), json!({"conditions": {"ready": false, "serving": true, "terminating": true}}));
        // From here on, a flow that was cleared would move to the second endpoint.
        scene.set_endpoints(&bystander, json!([draining, ready(2)]));
        scene.set_endpoints(&service, json!([draining, ready(2)]));
        assert_eq!(flow.ask(), Ok(at(1)), "its endpoint still serves");

        scene.set_endpoints(&service, json!([ready(2)]));
        assert_eq!(flow.ask(), Ok(at(2)));
        scene.set_endpoints(&service, json!([]));
        assert_eq!(flow.ask(), Err(ErrorKind::PermissionDenied));
        scene.set_endpoints(&service, json!([ready(3)]));
        assert_eq!(flow.ask(), Ok(at(3)));
        service.delete();
        scene.settle();
        assert_eq!(flow.ask(), Err(ErrorKind::PermissionDenied));
        assert_eq!(other_flow.ask(), Ok(at(1)));
    }
}

#[test]
fn a_flow_that_began_before_its_service_finds_the_first_endpoint() {
    let scene = Scene::new("kata");
    scene.settle();
    let flow = scene.guest.udp("10.202.0.9:80".parse().unwrap());
    assert_eq!(flow.ask_within(Duration::from_millis(200)), Err(ErrorKind::WouldBlock));
    scene.service("dns", json!({"externalIPs": ["10.202.0.9"]}), endpoints([4]));
    assert_eq!(flow.ask(), Ok(backend(4)));
}
