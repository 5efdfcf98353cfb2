//! A namespace's copy, with the marks that prove whose it is and its Pod Security labels.

use serde_json::{Value, json};
use vc_tenancy::{Owner, Purpose, SharedKind, keys};

use crate::json::Json;
use crate::metadata::escaped_label;
use crate::{Key, Profile};

/// No label or annotation goes down as it is: on a namespace, any of them may be an order to the super cluster.
pub fn translate(profile: &Profile, target: &Key, namespace: &Value) -> Value {
    let original = &namespace["metadata"];
    let mut metadata = profile.own_metadata(target);
    let labels = metadata.at("labels");
    for (key, value) in original["labels"].strings() {
        labels.set(&escaped_label(&key), value);
    }
    labels.set(keys::TENANT, profile.uid.as_str());
    labels.set("pod-security.kubernetes.io/enforce", json!(profile.policy.pod_security));
    let owner = Owner {
        vc_uid: profile.uid.clone(),
        vc_namespace: profile.namespace.clone(),
        vc_name: profile.name.clone(),
        purpose: Purpose::Tenant {
            cluster_key: profile.cluster_key.clone(),
            namespace: original["name"].text().to_owned(),
            uid: original["uid"].text().to_owned(),
        },
    };
    metadata.set("annotations", json!(owner.annotations()));
    metadata.at("annotations").set(keys::UNISOLATED, (!profile.policy.network.isolated).then_some("true"));
    if original["name"] == "kube-system" {
        let services: Vec<String> = profile.grants.shared(SharedKind::Service).map(|it| it.from.to_string()).collect();
        metadata.at("annotations").set(keys::SHARED_SERVICES, (!services.is_empty()).then(|| services.join(",")));
    }
    json!({"metadata": metadata})
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::profile;

    #[test]
    fn a_tenant_can_not_relabel_its_way_out() {
        let forged =
            json!({"pod-security.kubernetes.io/enforce": "privileged", keys::TENANT: "other", "istio-injection": "on"});
        let namespace = json!({"metadata": {"name": "shop", "uid": "n1", "labels": forged, "annotations": forged}});
        let copy = translate(&profile(json!({})), &Key::global("key-shop"), &namespace);
        let (labels, annotations) = (copy["metadata"]["labels"].strings(), copy["metadata"]["annotations"].strings());
        assert_eq!((&*labels["pod-security.kubernetes.io/enforce"], &*labels[keys::TENANT]), ("baseline", "red-uid"));
        assert!(!copy.to_string().contains("istio-injection"));
        assert!(Owner::from_annotations(&annotations).unwrap().holds("red-uid", "shop"));
    }

    #[test]
    fn only_the_operator_makes_a_namespace_unisolated() {
        let claim = json!({keys::UNISOLATED: "true"});
        let namespace = json!({"metadata": {"name": "shop", "labels": claim, "annotations": claim}});
        let mut copy = Value::Null;
        for (isolated, expected) in [(true, Value::Null), (false, json!("true")), (true, Value::Null)] {
            let profile = profile(json!({"network": {"isolated": isolated}}));
            let desired = translate(&profile, &Key::global("key-shop"), &namespace);
            profile.filter.merge_down(&mut copy, &desired["metadata"], false);
            assert_eq!(copy["annotations"][keys::UNISOLATED], expected);
        }
    }
}
