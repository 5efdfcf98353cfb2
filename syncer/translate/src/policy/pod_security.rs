//! The Pod Security Standards. The super cluster enforces them too; this is what lets `kubectl apply` say why.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::containers::containers;
use crate::json::{Json, is_set};
use crate::{Refusal, refuse};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Privileged,
    Baseline,
    Restricted,
}

const CAPABILITIES: &[&str] = &[
    "AUDIT_WRITE",
    "CHOWN",
    "DAC_OVERRIDE",
    "FOWNER",
    "FSETID",
    "KILL",
    "MKNOD",
    "NET_BIND_SERVICE",
    "SETFCAP",
    "SETGID",
    "SETPCAP",
    "SETUID",
    "SYS_CHROOT",
];
const SYSCTLS: &[&str] = &[
    "kernel.shm_rmid_forced",
    "net.ipv4.ip_local_port_range",
    "net.ipv4.ip_local_reserved_ports",
    "net.ipv4.ip_unprivileged_port_start",
    "net.ipv4.ping_group_range",
    "net.ipv4.tcp_fin_timeout",
    "net.ipv4.tcp_keepalive_intvl",
    "net.ipv4.tcp_keepalive_probes",
    "net.ipv4.tcp_keepalive_time",
    "net.ipv4.tcp_rmem",
    "net.ipv4.tcp_syncookies",
    "net.ipv4.tcp_wmem",
];
const SELINUX_TYPES: &[&str] = &["", "container_t", "container_init_t", "container_kvm_t", "container_engine_t"];

pub fn check(level: Level, spec: &Value) -> Result<(), Refusal> {
    let mut violations = Vec::new();
    if level >= Level::Baseline {
        violations.extend(pod_baseline(spec).into_iter().map(|what| format!("the pod {what}")));
    }
    for container in containers(spec) {
        let baseline = (level >= Level::Baseline).then(|| container_baseline(container));
        let restricted = (level >= Level::Restricted).then(|| container_restricted(spec, container));
        let found = baseline.into_iter().chain(restricted).flatten();
        violations.extend(found.map(|what| format!("container {} {what}", container["name"])));
    }
    if !violations.is_empty() {
        refuse!("violates PodSecurity {}: {}", serde_json::json!(level), violations.join("; "));
    }
    Ok(())
}

fn pod_baseline(spec: &Value) -> Vec<String> {
    let host_namespaces = ["hostNetwork", "hostPID", "hostIPC"].into_iter().filter(|field| is_set(&spec[*field]));
    let mut found: Vec<String> = host_namespaces.map(|field| format!("must not set {field}")).collect();
    let host_paths = spec["volumes"].items().iter().filter(|volume| !volume["hostPath"].is_null());
    found.extend(host_paths.map(|volume| format!("must not have the hostPath volume {}", volume["name"])));
    let sysctls = spec["securityContext"]["sysctls"].items().iter().map(|sysctl| &sysctl["name"]);
    found.extend(
        sysctls.filter(|name| !SYSCTLS.contains(&name.text())).map(|name| format!("must not set the sysctl {name}")),
    );
    found.extend(context_baseline(&spec["securityContext"]));
    found
}

fn container_baseline(container: &Value) -> Vec<String> {
    let context = &container["securityContext"];
    let mut found = context_baseline(context);
    let added = context["capabilities"]["add"].items().iter().filter(|name| !CAPABILITIES.contains(&name.text()));
    found.extend(added.map(|name| format!("must not add the capability {name}")));
    let lifecycle = &container["lifecycle"];
    let probes = ["livenessProbe", "readinessProbe", "startupProbe"].map(|probe| &container[probe]);
    let mut actions = probes.into_iter().chain([&lifecycle["postStart"], &lifecycle["preStop"]]);
    found.extend(broken([
        (is_set(&context["privileged"]), "must not be privileged"),
        (!matches!(context["procMount"].text(), "" | "Default"), "must not set procMount"),
        (container["ports"].items().iter().any(|port| is_set(&port["hostPort"])), "must not have a hostPort"),
        (
            actions.any(|action| is_set(&action["httpGet"]["host"]) || is_set(&action["tcpSocket"]["host"])),
            "must not name a host in a probe or lifecycle hook",
        ),
    ]));
    found
}

fn context_baseline(context: &Value) -> Vec<String> {
    let selinux = &context["seLinuxOptions"];
    broken([
        (context["seccompProfile"]["type"] == "Unconfined", "must not have the seccompProfile Unconfined"),
        (context["appArmorProfile"]["type"] == "Unconfined", "must not have the appArmorProfile Unconfined"),
        (is_set(&context["windowsOptions"]["hostProcess"]), "must not set hostProcess"),
        (
            is_set(&selinux["user"]) || is_set(&selinux["role"]) || !SELINUX_TYPES.contains(&selinux["type"].text()),
            "must not set an SELinux user, role or custom type",
        ),
    ])
}

fn container_restricted(spec: &Value, container: &Value) -> Vec<String> {
    let context = &container["securityContext"];
    let effective =
        |field: &str| if context[field].is_null() { &spec["securityContext"][field] } else { &context[field] };
    let capabilities = |list: &str| context["capabilities"][list].items();
    broken([
        (context["allowPrivilegeEscalation"] != false, "must set allowPrivilegeEscalation to false"),
        (*effective("runAsNonRoot") != true, "must set runAsNonRoot to true"),
        (*effective("runAsUser") == 0, "must not run as user 0"),
        (effective("seccompProfile").is_null(), "must have the seccompProfile RuntimeDefault or Localhost"),
        (!capabilities("drop").iter().any(|name| name == "ALL"), "must drop the capability ALL"),
        (capabilities("add").iter().any(|name| name != "NET_BIND_SERVICE"), "may only add NET_BIND_SERVICE"),
    ])
}

fn broken<const N: usize>(rules: [(bool, &str); N]) -> Vec<String> {
    rules.into_iter().filter(|(is_broken, _)| *is_broken).map(|(_, rule)| rule.to_owned()).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn baseline_holds_for_every_sort_of_container() {
        for (container, cause) in [
            (json!({"securityContext": {"privileged": true}}), "privileged"),
            (json!({"securityContext": {"capabilities": {"add": ["SYS_ADMIN"]}}}), "SYS_ADMIN"),
            (json!({"securityContext": {"seccompProfile": {"type": "Unconfined"}}}), "seccompProfile"),
            (json!({"ports": [{"hostPort": 80}]}), "hostPort"),
            (json!({"livenessProbe": {"tcpSocket": {"host": "node"}}}), "name a host"),
        ] {
            for sort in ["containers", "initContainers", "ephemeralContainers"] {
                let spec = json!({sort: [container]});
                assert!(check(Level::Baseline, &spec).unwrap_err().0.contains(cause), "{spec}");
                assert_eq!(check(Level::Privileged, &spec), Ok(()));
            }
        }
    }

    #[test]
    fn a_plain_pod_is_baseline_but_not_restricted() {
        let spec = json!({"hostNetwork": false, "containers": [{"name": "a", "ports": [{"containerPort": 80}]}]});
        assert_eq!(check(Level::Baseline, &spec), Ok(()));
        assert!(check(Level::Restricted, &spec).unwrap_err().0.contains("container \"a\" must set runAsNonRoot"));
    }
}
