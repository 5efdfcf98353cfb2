//! `/metrics` and the routes below it, in the Prometheus text format.

use super::pods::Pods;

/// The series without a pod that metrics-server needs.
const NODE_SERIES: [&str; 4] =
    ["node_cpu_usage_seconds_total", "node_memory_working_set_bytes", "resource_scrape_error", "scrape_error"];
/// The kubelet's version, which the tenant's Node shows too.
const BUILD_INFO: &str = "kubernetes_build_info";
const OF_CLAIMS: &str = "kubelet_volume_stats_";

pub(super) fn filter(node_wide: &str, pods: &Pods) -> String {
    let mut kept = String::new();
    // A family's comments are written only when one of its samples is.
    let mut comments: Vec<(&str, &str)> = Vec::new();
    for line in node_wide.lines() {
        if let Some(comment) = line.strip_prefix("# HELP ").or(line.strip_prefix("# TYPE ")) {
            let family = comment.split(' ').next().unwrap_or_default();
            comments.retain(|&(earlier, _)| earlier == family);
            comments.push((family, line));
        } else if let Some(sample) = tenant_sample(line, pods) {
            kept.extend(comments.drain(..).flat_map(|(_, comment)| [comment, "\n"]));
            kept.extend([&sample, "\n"]);
        }
    }
    kept
}

fn tenant_sample(line: &str, pods: &Pods) -> Option<String> {
    let (name, rest) = line.split_at(line.find(['{', ' '])?);
    let Some(rest) = rest.strip_prefix('{') else { return NODE_SERIES.contains(&name).then(|| line.to_owned()) };
    let labels = labels(rest)?;
    let label = |wanted| labels.iter().find_map(|&(name, value)| (name == wanted).then_some(value));
    if name == BUILD_INFO {
        return Some(line.to_owned());
    }
    if name.starts_with(OF_CLAIMS) {
        let names = pods.any_in(label("namespace")?)?;
        let claim = label("persistentvolumeclaim")?;
        let (namespace, value) = (&names.tenant_namespace, line.rsplit_once('}')?.1);
        return Some(format!("{name}{{namespace=\"{namespace}\",persistentvolumeclaim=\"{claim}\"}}{value}"));
    }
    let names = pods.get(label("namespace")?, label("pod")?)?;
    // The pod's own cgroup and its sandbox have no container name, or "POD".
    let container = label("container").unwrap_or_default();
    (matches!(container, "" | "POD") || names.has_container(container)).then(|| names.scrub(line))
}

/// Parses up to the closing brace. Values stay escaped: no Kubernetes name needs an escape.
fn labels(mut text: &str) -> Option<Vec<(&str, &str)>> {
    let mut labels = Vec::new();
    while !text.starts_with('}') {
        let (name, rest) = text.split_once("=\"")?;
        let mut escaped = false;
        let end = rest.bytes().position(|byte| {
            let closes = byte == b'"' && !escaped;
            escaped = byte == b'\\' && !escaped;
            closes
        })?;
        labels.push((name, &rest[..end]));
        text = rest[end + 1..].trim_start_matches(',');
    }
    Some(labels)
}
