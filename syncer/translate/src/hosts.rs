//! Gives a pod the hosts file that its tenant's kubelet would have written.
//!
//! The real kubelet would put the super namespace into the pod's full name, and `hostAliases` can't correct that,
//! because they are fixed before the pod has an address.

use serde_json::Value;

use crate::json::Json;

const HEADER: &str = "# Kubernetes-managed hosts file.
127.0.0.1\tlocalhost
::1\tlocalhost ip6-localhost ip6-loopback
fe00::0\tip6-localnet
fe00::0\tip6-mcastprefix
fe00::1\tip6-allnodes
fe00::2\tip6-allrouters
";
const ALIASES: &str = "# Entries added by HostAliases.";

/// The whole file, for a pod of the super cluster as it is now.
pub fn of_pod(pod: &Value, full_name: &str) -> String {
    let hostname = pod["spec"]["hostname"].as_str().filter(|it| !it.is_empty());
    let hostname = hostname.or(pod["metadata"]["name"].as_str()).filter(|it| starts_name(it, full_name));
    // A kubelet shortens a long name.
    let hostname = hostname.or(full_name.split('.').next()).unwrap_or_default();
    let own =
        pod["status"]["podIPs"].items().iter().map(|it| format!("{}\t{full_name}\t{hostname}\n", it["ip"].text()));
    let aliases = pod["spec"]["hostAliases"].items();
    let heading = (!aliases.is_empty()).then(|| format!("\n{ALIASES}\n"));
    let aliases = aliases.iter().map(|alias| {
        let names: Vec<&str> = alias["hostnames"].items().iter().map(Json::text).collect();
        format!("{}\t{}\n", alias["ip"].text(), names.join("\t"))
    });
    [HEADER.to_owned()].into_iter().chain(own).chain(heading).chain(aliases).collect()
}

/// The pod's own, in a file as a kubelet writes it.
pub fn addresses(hosts: &str) -> impl Iterator<Item = &str> {
    let entries = hosts.lines().take_while(|line| *line != ALIASES).filter_map(|line| line.split_once('\t'));
    let is_standard = |address: &str| matches!(address, "127.0.0.1" | "::1") || address.starts_with("fe00::");
    entries.map(|(address, _)| address).filter(move |address| !is_standard(address))
}

/// A pod's name can have dots.
fn starts_name(name: &str, full_name: &str) -> bool {
    full_name.strip_prefix(name).is_some_and(|domain| domain.starts_with('.'))
}

pub fn with_full_name(hosts: &str, full_name: &str) -> String {
    let is_own = |name: &str| starts_name(name, full_name);
    let mut is_alias = false;
    let rewrite = |line: &str| {
        is_alias |= line == ALIASES;
        match line.split_once('\t') {
            Some((_, name)) if !is_alias && name == full_name => {
                format!("{line}\t{}\n", name.split('.').next().unwrap_or(name))
            }
            Some((address, name)) if !is_alias && is_own(name) => format!("{address}\t{full_name}\t{name}\n"),
            _ => format!("{line}\n"),
        }
    };
    hosts.lines().map(rewrite).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_guests_file_is_the_one_that_other_pods_get_once_it_has_addresses() {
        let kubelets = format!("{HEADER}10.0.0.7\ta.b\nfd00::7\ta.b\n\n{ALIASES}\n1.1.1.1\tx\ty\n");
        let aliases = json!([{"ip": "1.1.1.1", "hostnames": ["x", "y"]}]);
        let mut pod = json!({"metadata": {"name": "a.b"}, "spec": {"hostAliases": aliases}});
        assert_eq!(addresses(&of_pod(&pod, "a.b.peers.red")).count(), 0);
        pod.at("status").set("podIPs", json!([{"ip": "10.0.0.7"}, {"ip": "fd00::7"}]));
        assert_eq!(of_pod(&pod, "a.b.peers.red"), with_full_name(&kubelets, "a.b.peers.red"));
        assert_eq!(Vec::from_iter(addresses(&kubelets)), ["10.0.0.7", "fd00::7"]);
    }

    #[test]
    fn only_the_pods_own_lines_change() {
        let hosts = |own: &str| {
            format!(
                "127.0.0.1\tlocalhost\n10.0.0.7\t{own}\nfd00::7\t{own}\n\n# Entries added by HostAliases.\n1.1.1.1\tdb\n"
            )
        };
        assert_eq!(with_full_name(&hosts("db"), "db.peers.shop.svc.red"), hosts("db.peers.shop.svc.red\tdb"));
        assert_eq!(with_full_name(&hosts("a.b"), "a.b.peers.red"), hosts("a.b.peers.red\ta.b"));
        assert_eq!(with_full_name(&hosts("db.peers.red"), "db.peers.red"), hosts("db.peers.red\tdb"));
    }
}
