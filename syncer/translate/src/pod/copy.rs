//! Turns a tenant's pod into its copy. What is not named here passes as it is.

use serde_json::{Value, json};
use vc_tenancy::keys;

use super::{changes, downward, eviction, gate, helpers, networking, placement, references};
use crate::Key;
use crate::Profile;
use crate::containers::{CONTAINER_LISTS, containers};
use crate::json::Json;
use crate::metadata::fit_annotations;
use crate::settings::Settings;
use crate::tokens;
use crate::withheld;

pub struct Surroundings<'a> {
    pub profile: &'a Profile,
    pub settings: &'a Settings,
    pub target: &'a Key,
    pub namespace_uid: &'a str,
    pub dns_addresses: Vec<Value>,
    pub priority_class: Option<&'a str>,
    pub isolation_labels: Vec<&'static str>,
    pub is_guest: bool,
    /// Whether it is tied to a node of the tenant's own pool.
    pub is_in_pool: bool,
}

pub fn copy(around: &Surroundings<'_>, pod: &Value) -> Value {
    let mut metadata = metadata(around.profile, around.target, pod, &around.isolation_labels);
    changes::note_spec(&mut metadata, &pod["spec"], &json!(1));
    // `kubectl drain` and autoscalers leave a pod alone that no controller owns.
    let owner = json!({
        "apiVersion": "v1",
        "kind": "Namespace",
        "name": around.target.namespace(),
        "uid": around.namespace_uid,
        "controller": true,
    });
    metadata.set("ownerReferences", vec![owner]);
    let mut copy = Value::Null;
    copy.set("spec", spec(around, pod));
    helpers::note_hosts(&mut metadata, &copy, networking::full_name(around.profile, pod));
    copy.set("metadata", metadata);
    copy
}

pub fn metadata(profile: &Profile, target: &Key, pod: &Value, isolation_labels: &[&str]) -> Value {
    let mut metadata = profile.metadata_down(target, &pod["metadata"]);
    let labels = metadata.at("labels");
    for (key, value) in pod["metadata"]["labels"].as_object().into_iter().flatten() {
        labels.set(&profile.filter.pod_label(key), value.clone());
    }
    labels.set(keys::CLUSTER, profile.cluster_key.as_str());
    isolation_labels.iter().for_each(|label| labels.set(label, "true"));
    let annotations = metadata.at("annotations");
    downward::annotations(pod).for_each(|(key, value)| annotations.set(&key, value));
    annotations
        .set(keys::CONTAINERS, containers(&pod["spec"]).map(|it| it["name"].text()).collect::<Vec<_>>().join(","));
    annotations.set(eviction::SAFE_TO_EVICT, eviction::is_safe_to_evict(pod).to_string());
    annotations.set(withheld::DIGEST, withheld::digest(&profile.filter, &pod["metadata"]));
    if pod["metadata"]["name"] != target.name() {
        annotations.set(keys::NAME, pod["metadata"]["name"].clone());
    }
    fit_annotations(&mut metadata);
    metadata
}

fn spec(around: &Surroundings<'_>, pod: &Value) -> Value {
    let (profile, policy, metadata) = (around.profile, &around.profile.policy, &pod["metadata"]);
    let mut spec = pod["spec"].clone();
    // The super cluster derives the first three from its own classes. Ephemeral containers follow as an update.
    spec.copy_from(
        &Value::Null,
        &["priority", "preemptionPolicy", "overhead", "ephemeralContainers", "serviceAccount"],
    );
    spec.set("priorityClassName", around.priority_class);
    spec.set("automountServiceAccountToken", false);
    if !policy.forced_runtime_class.is_empty() {
        spec.set("runtimeClassName", policy.forced_runtime_class.as_str());
    }
    if spec["terminationGracePeriodSeconds"].as_u64() > Some(policy.max_grace_period_seconds.into()) {
        spec.set("terminationGracePeriodSeconds", policy.max_grace_period_seconds);
    }

    references::rename_in_spec(&mut spec);
    for list in CONTAINER_LISTS {
        spec.each(list).for_each(|it| container(it, profile));
    }
    spec.each("volumes").for_each(|it| volume(it, pod));
    if metadata["name"] != around.target.name() {
        downward::redirect_name(&mut spec);
    }
    placement::translate(&mut spec, profile, metadata, around.is_in_pool);
    networking::use_tenant_dns(&mut spec, profile, metadata["namespace"].text(), &around.dns_addresses);

    let image = &around.settings.image;
    if let Some(full_name) = networking::full_name(profile, pod) {
        if around.is_guest {
            helpers::add_hosts_waiter(&mut spec, pod, image);
        } else {
            helpers::add_hosts_writer(&mut spec, pod, image, &full_name);
        }
        if spec.unset("setHostnameAsFQDN") == true {
            spec.set("hostnameOverride", full_name);
        }
    }
    spec.unset("subdomain");
    if let Some(command) = gate::command(around.settings, &spec) {
        helpers::add_gate(&mut spec, pod, image, &command);
    }
    spec
}

pub fn container(container: &mut Value, profile: &Profile) {
    references::rename_in_container(container);
    container.each("env").filter_map(|variable| variable.get_mut("valueFrom")).for_each(downward::redirect);
    networking::add_api_server_variables(container, profile);
}

/// A kubelet makes the pod's user the owner of a token, whatever the volume's mode. A Secret's files stay root's.
fn token_mode(spec: &Value) -> Option<u32> {
    let names_user = |holder: &Value| !holder["securityContext"]["runAsUser"].is_null();
    if !spec["securityContext"]["fsGroup"].is_null() {
        // To which the kubelet adds reading for the group.
        Some(0o600)
    } else {
        (names_user(spec) || containers(spec).all(names_user)).then_some(0o644)
    }
}

fn volume(volume: &mut Value, pod: &Value) {
    let metadata = &pod["metadata"];
    let redirect_items = |holder: &mut Value| {
        holder.get_mut("downwardAPI").into_iter().flat_map(|api| api.each("items")).for_each(downward::redirect);
    };
    redirect_items(volume);
    if !volume.unset("ephemeral").is_null() {
        volume.set(
            "persistentVolumeClaim",
            json!({"claimName": references::ephemeral_claim(metadata["name"].text(), volume)}),
        );
    }
    for source in volume.get_mut("projected").into_iter().flat_map(|projected| projected.each("sources")) {
        redirect_items(source);
        let token = source.unset("serviceAccountToken");
        if !token.is_null() {
            let mut item = json!({"key": tokens::item_key(&token), "path": token["path"]});
            item.set("mode", token_mode(&pod["spec"]));
            *source = json!({"secret": {"name": tokens::secret_name(metadata["uid"].text()), "items": [item]}});
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::policy;
    use crate::testing::{profile, seeded, settings};

    fn translator(policy: Value) -> impl Fn(Value) -> Value {
        let (profile, settings) = (profile(policy), settings(json!({})));
        move |spec| {
            let around = Surroundings {
                profile: &profile,
                settings: &settings,
                target: &Key::new("key-shop", "p"),
                namespace_uid: "n1",
                dns_addresses: vec![json!("10.96.0.9")],
                priority_class: None,
                isolation_labels: Vec::new(),
                is_guest: false,
                is_in_pool: false,
            };
            let metadata = json!({"namespace": "shop", "name": "p", "uid": "u1"});
            copy(&around, &json!({"metadata": metadata, "spec": spec, "status": {"qosClass": "Guaranteed"}}))
        }
    }

    #[test]
    fn credentials_are_the_tenants() {
        let sources = json!([{"serviceAccountToken": {"path": "token"}}, {"configMap": {"name": "kube-root-ca.crt"}}]);
        let spec = translator(json!({}))(json!({"volumes": [{"projected": {"sources": sources}}]})).unset("spec");
        let sources = &spec["volumes"][0]["projected"]["sources"];
        assert_eq!(sources[0]["secret"]["name"], "vc-tokens-u1");
        assert_eq!(sources[1]["configMap"]["name"], "tenant-kube-root-ca.crt");
        assert_eq!(spec["automountServiceAccountToken"], false);
    }

    #[test]
    fn a_token_is_readable_by_whoever_a_kubelet_would_give_it_to() {
        let user = json!({"securityContext": {"runAsUser": 7}});
        assert_eq!(token_mode(&user), Some(0o644));
        assert_eq!(token_mode(&json!({"containers": [user, user]})), Some(0o644));
        assert_eq!(token_mode(&json!({"containers": [user, {}]})), None);
        assert_eq!(token_mode(&json!({"securityContext": {"runAsUser": 7, "fsGroup": 0}})), Some(0o600));
    }

    #[test]
    fn helpers_come_first_meet_restricted_and_add_no_requests() {
        let limits = json!({"cpu": "50m", "memory": "1Gi"});
        let own = json!({"subdomain": "peers", "securityContext": {"runAsNonRoot": true}, "containers": [{"name": "a", "resources": {"requests": limits, "limits": limits}}]});
        let mut copy = translator(json!({"forcedRuntimeClass": "kata"}))(own.clone());
        assert_eq!(copy["metadata"]["annotations"][keys::CONTAINERS], "a");
        assert_eq!(policy::pod::usage(&copy["spec"]), policy::pod::usage(&own));
        let mut helpers = copy.at("spec").unset("initContainers");
        assert_eq!(
            (helpers[0]["name"].text(), helpers[1]["command"][3].text()),
            ("kata-routes-gate", "p.peers.shop.svc.cluster.local")
        );
        helpers.as_array_mut().unwrap().iter_mut().for_each(|helper| helper.set("name", "renamed"));
        let restricted = profile(json!({"podSecurity": "restricted"}));
        assert_eq!(policy::pod::check(&restricted, &json!({"containers": helpers})), Ok(()));
    }

    #[test]
    fn any_shape_is_translated_and_unknown_fields_survive() {
        let names = [
            "containers",
            "volumes",
            "projected",
            "sources",
            "env",
            "valueFrom",
            "affinity",
            "subdomain",
            "dnsConfig",
            "name",
        ];
        let leaf = prop_oneof![Just(json!(null)), Just(json!(1)), Just(json!("é")), Just(json!(true))];
        let object = move |inner| {
            prop::collection::btree_map(prop::sample::select(names.to_vec()), inner, 0..4)
                .prop_map(|members| json!(members))
        };
        let shape = leaf.prop_recursive(5, 40, 4, move |inner| {
            prop_oneof![prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from), object(inner)]
        });
        let translate = translator(json!({}));
        proptest!(seeded(), |(mut spec in shape, future in any::<u32>())| {
            spec.set("future", future);
            prop_assert_eq!(&translate(spec)["spec"]["future"], &json!(future));
        });
    }
}
