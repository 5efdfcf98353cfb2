//! Devices are allocated by the super cluster's scheduler, and prepared by a stand-in for a driver.

use serde_json::{Value, json};
use sharing_integration::{Grant, await_refusal, host, program, put, tool};
use syncer_integration::manifest::{list, merged, object, pod};
use syncer_integration::{IDLE, Site, Temporary};
use vc_harness::lab::NODES;
use vc_harness::{Run, eventually_eq};

const API: &str = "resource.k8s.io/v1";

#[test]
#[ignore = "slow: a driver on a node"]
fn pods_get_devices_of_a_granted_class_by_claim_and_by_template_within_the_quota() {
    let (site, neighbour) = (Site::in_tenant("alpha"), Site::in_tenant("beta"));
    let class = format!("{}.example.com", site.name());
    let _driver = host().program(tool("python")).arg(program("device_driver.py")).arg(&class).background();
    let devices: Vec<Value> = (0..3).map(|index| json!({"name": format!("gpu-{index}")})).collect();
    let pool = json!({"name": "pool", "generation": 1, "resourceSliceCount": 1});
    let selector = json!({"cel": {"expression": format!("device.driver == '{class}'")}});
    let _devices = Temporary::new(
        &host(),
        list([
            object(&format!("{API}/DeviceClass"), &class, json!({"spec": {"selectors": [selector]}})),
            object(
                &format!("{API}/ResourceSlice"),
                &class,
                json!({"spec": {"driver": class, "nodeName": NODES[0].name, "pool": pool, "devices": devices}}),
            ),
        ]),
    );
    let spec = |more| json!({"devices": {"requests": [{"name": "gpu", "exactly": merged(json!({"deviceClassName": class}), more)}]}});
    let claim = |name, more| object(&format!("{API}/ResourceClaim"), name, json!({"spec": spec(more)}));
    let template =
        |more| object(&format!("{API}/ResourceClaimTemplate"), "each", json!({"spec": {"spec": spec(more)}}));
    let user =
        |name, source| pod(name, IDLE, json!({"spec": {"resourceClaims": [merged(json!({"name": "gpu"}), source)]}}));

    let up = json!([{"kind": "DeviceClass", "from": class}]);
    let grant = Grant::new(site.name(), &["alpha"], json!({"up": up, "policy": {"quota": {"devices": 2}}})).ready();
    assert!(site.exists(&format!("deviceclass/{class}")) && !neighbour.exists(&format!("deviceclass/{class}")));
    await_refusal(&neighbour, user("a", json!({"resourceClaimName": "own"})), "no DeviceClass has been granted");
    await_refusal(&site, claim("a", json!({"deviceClassName": "other"})), "has not been granted");
    await_refusal(&site, claim("a", json!({"adminAccess": true})), "adminAccess is not allowed");
    await_refusal(&site, template(json!({"adminAccess": true})), "adminAccess is not allowed");

    put(&site, list([claim("own", json!({})), template(json!({}))]));
    put(
        &site,
        list([
            user("named", json!({"resourceClaimName": "own"})),
            user("templated", json!({"resourceClaimTemplateName": "each"})),
        ]),
    );
    for name in ["named", "templated"] {
        let pod = site.ready(name);
        let claim = format!(
            "resourceclaim/{}",
            pod["status"]["resourceClaimStatuses"][0]["resourceClaimName"].as_str().unwrap_or("own")
        );
        site.await_field(&claim, ".status.reservedFor[*].uid", pod["metadata"]["uid"].as_str().unwrap());
        assert_eq!(site.field(&claim, ".status.allocation.devices.results[0].driver"), class);
    }
    await_refusal(&site, claim("third", json!({})), "limited: devices=2");

    site.kubectl(&["delete", "pod/named", "pod/templated"]);
    site.await_field("resourceclaim/own", ".status.allocation", "");
    let copies = || site.real().kubectl(&["get", "resourceclaims", "--output=jsonpath={.items[*].metadata.name}"]);
    eventually_eq("the template's claim to go", "own", copies);
    drop(grant);
    site.await_gone(&format!("deviceclass/{class}"));
    eventually_eq("the last copy to go", "", copies);
}
