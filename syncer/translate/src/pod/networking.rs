//! How a pod finds its own cluster: DNS, its full name, and the apiserver's variables.

use serde_json::{Value, json};

use crate::Profile;
use crate::json::Json;

/// The most that an apiserver takes. A kubelet drops the rest too.
const MAX_NAMESERVERS: usize = 3;
const MAX_SEARCHES: usize = 32;
const MAX_HOSTNAME: usize = 63;

pub fn uses_cluster_dns(spec: &Value) -> bool {
    match spec["dnsPolicy"].text() {
        "ClusterFirstWithHostNet" => true,
        "" | "ClusterFirst" => spec["hostNetwork"] != true,
        _ => false,
    }
}

/// Does what a kubelet of the tenant would do with the pod's `dnsPolicy` and `dnsConfig`.
pub fn use_tenant_dns(spec: &mut Value, profile: &Profile, namespace: &str, addresses: &[Value]) {
    if !uses_cluster_dns(spec) {
        return;
    }
    if addresses.is_empty() {
        return spec.set("dnsPolicy", "Default");
    }
    let (domain, mut config) = (&profile.domain, spec.unset("dnsConfig"));
    let searches = [format!("{namespace}.svc.{domain}"), format!("svc.{domain}"), domain.clone()].map(Value::from);
    for (field, first, limit) in
        [("nameservers", addresses, MAX_NAMESERVERS), ("searches", &searches[..], MAX_SEARCHES)]
    {
        let own = config[field].items().iter().filter(|item| !first.contains(item));
        config.set(field, first.iter().chain(own).take(limit).cloned().collect::<Value>());
    }
    if config["options"].find("name", "ndots").is_null() {
        config.list("options").insert(0, json!({"name": "ndots", "value": "5"}));
    }
    spec.set("dnsPolicy", "None");
    spec.set("dnsConfig", config);
}

/// The name that `hostname -f` must give, for a pod with a subdomain.
pub fn full_name(profile: &Profile, pod: &Value) -> Option<String> {
    let (spec, metadata) = (&pod["spec"], &pod["metadata"]);
    let subdomain = spec["subdomain"].as_str().filter(|it| !it.is_empty() && spec["hostnameOverride"].is_null())?;
    let hostname = spec["hostname"].as_str().filter(|it| !it.is_empty()).unwrap_or(metadata["name"].text());
    let hostname = hostname[..hostname.floor_char_boundary(MAX_HOSTNAME)].trim_end_matches(['-', '.']);
    Some(format!("{hostname}.{subdomain}.{}.svc.{}", metadata["namespace"].text(), profile.domain))
}

/// What the names of the variables for an apiserver start with.
pub const API_SERVER_VARIABLES: &str = "KUBERNETES_";

/// Overrides the variables that the real kubelet sets for the super cluster's apiserver. They come first, so that the
/// container's own can refer to them.
pub fn add_api_server_variables(container: &mut Value, profile: &Profile) {
    let (host, port) = (&profile.api_server.host, profile.api_server.port.to_string());
    let url = if host.contains(':') { format!("tcp://[{host}]:{port}") } else { format!("tcp://{host}:{port}") };
    let variables = [
        ("KUBERNETES_SERVICE_HOST", host.as_str()),
        ("KUBERNETES_SERVICE_PORT", &port),
        ("KUBERNETES_SERVICE_PORT_HTTPS", &port),
        ("KUBERNETES_PORT", &url),
        ("KUBERNETES_PORT_443_TCP", &url),
        ("KUBERNETES_PORT_443_TCP_ADDR", host),
        ("KUBERNETES_PORT_443_TCP_PORT", &port),
    ];
    // The kubelet's own port is already right, unless the apiserver is imported.
    let needed =
        variables.into_iter().filter(|(name, value)| *value != "443" && container["env"].find("name", name).is_null());
    let added: Vec<Value> = needed.map(|(name, value)| json!({"name": name, "value": value})).collect();
    container.list("env").splice(..0, added);
}

/// Takes back those that a container's `envFrom` defines, since `env` would win over them. `own` is the original.
pub fn yield_to_env_from(container: &mut Value, own: &Value, is_defined: impl Fn(&str) -> bool) {
    let is_added = |name: &str| name.starts_with(API_SERVER_VARIABLES) && own["env"].find("name", name).is_null();
    container
        .list("env")
        .retain(|variable| !(is_added(variable["name"].text()) && is_defined(variable["name"].text())));
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::profile;

    fn resolved(mut spec: Value, addresses: &[Value]) -> Value {
        use_tenant_dns(&mut spec, &profile(json!({})), "shop", addresses);
        spec
    }

    #[test]
    fn dns_config_is_merged_as_a_kubelet_would() {
        let own = json!({"nameservers": ["1", "dns", "2", "3"], "searches": ["x"], "options": [{"name": "ndots", "value": "2"}]});
        let config = resolved(json!({"dnsConfig": own}), &["dns".into()]).unset("dnsConfig");
        assert_eq!(config["nameservers"], json!(["dns", "1", "2"]));
        assert_eq!(config["searches"], json!(["shop.svc.cluster.local", "svc.cluster.local", "cluster.local", "x"]));
        assert_eq!(config["options"], own["options"]);
    }

    #[test]
    fn no_policy_leads_to_the_super_clusters_dns() {
        for policy in ["", "ClusterFirst", "ClusterFirstWithHostNet", "Default", "None"] {
            for addresses in [vec![], vec![json!("dns")]] {
                let spec = resolved(json!({"dnsPolicy": policy}), &addresses);
                assert!(matches!(spec["dnsPolicy"].text(), "Default" | "None"), "{spec}");
            }
        }
    }
}
