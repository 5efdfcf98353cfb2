//! The marks on a copy, which operators' scripts rely on, and the keys that go up.

use serde_json::json;
use syncer_integration::Site;
use syncer_integration::manifest::{merged, service};
use vc_harness::{Tenant, eventually_eq};

#[test]
fn a_copy_names_its_original_and_hands_transparent_keys_up() {
    let site = Site::in_tenant("alpha");
    let labels = json!({"app.kubernetes.io/name": "shop", "service.kubernetes.io/service-proxy-name": "none"});
    let original = site.create(merged(service("front", json!({})), json!({"metadata": {"labels": labels}})));
    let copied = |path: &str| site.real().field("service/front", path);
    let uid = original["metadata"]["uid"].as_str().unwrap();
    eventually_eq("the copy", uid, || copied(r".metadata.annotations.tenancy\.x-k8s\.io/uid"));

    let metadata = site.real().get("service/front")["metadata"].take();
    let annotations = &metadata["annotations"];
    assert_eq!(annotations["tenancy.x-k8s.io/cluster"], Tenant::shared("alpha").root_namespace());
    assert_eq!(annotations["tenancy.x-k8s.io/namespace"], site.name());
    assert_eq!(
        metadata["labels"],
        json!({"app.kubernetes.io/name": "shop", "tenancy.x-k8s.io/vcname": "alpha", "tenancy.x-k8s.io/vcnamespace": "default"})
    );

    site.real().kubectl(&["annotate", "service/front", "transparency.tenancy.x-k8s.io/zone=a", "k8s.io/private=b"]);
    site.await_field("service/front", ".metadata.annotations", r#"{"transparency.tenancy.x-k8s.io/zone":"a"}"#);
}
