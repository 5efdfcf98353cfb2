//! Tells a pod's owner why it lacks rules. The syncer copies the event into the tenant.

use std::time::Duration;

use k8s_openapi::api::core::v1::{Event, EventSource, ObjectReference};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::Api;
use kube::api::{ObjectMeta, PostParams};

use super::Node;
use crate::routing::Key;

const COMPONENT: &str = "kata-routes";
const DEADLINE: Duration = Duration::from_secs(10);

pub async fn warn(node: &Node, pod: &Key, uid: &str, reason: &str, message: String) {
    let now = Some(Time(Timestamp::now()));
    let event = Event {
        metadata: ObjectMeta { generate_name: Some(format!("{COMPONENT}-")), ..ObjectMeta::default() },
        involved_object: ObjectReference {
            api_version: Some("v1".to_owned()),
            kind: Some("Pod".to_owned()),
            namespace: Some(pod.namespace.to_string()),
            name: Some(pod.name.to_string()),
            uid: Some(uid.to_owned()),
            ..ObjectReference::default()
        },
        type_: Some("Warning".to_owned()),
        reason: Some(reason.to_owned()),
        message: Some(message),
        source: Some(EventSource { component: Some(COMPONENT.to_owned()), host: Some(node.name.clone()) }),
        count: Some(1),
        first_timestamp: now.clone(),
        last_timestamp: now,
        ..Event::default()
    };
    let events = Api::namespaced(node.client.clone(), &pod.namespace);
    if let Ok(Err(error)) = tokio::time::timeout(DEADLINE, events.create(&PostParams::default(), &event)).await {
        tracing::warn!(%pod, %error, "can't record an event");
    }
}
