//! What a pod is called on each side of the agent.

/// One tenant pod and the super pod that stands for it.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct PodNames {
    /// The super pod's name.
    pub name: String,
    /// The tenant's name for it, if that is too long for the super cluster.
    pub long_name: Option<String>,
    pub tenant_namespace: String,
    pub tenant_uid: String,
    pub super_namespace: String,
    pub super_uid: String,
    /// The containers that the tenant asked for. Any other was injected and stays hidden.
    pub containers: Vec<String>,
}

impl PodNames {
    pub fn has_container(&self, name: &str) -> bool {
        self.containers.iter().any(|container| container == name)
    }

    /// Rewrites text from the node so that it speaks of the tenant's pod.
    pub fn scrub(&self, text: &str) -> String {
        // The systemd cgroup driver spells UIDs with underscores.
        let in_cgroup = |uid: &str| uid.replace('-', "_");
        let text = self.long_name.as_ref().map_or_else(|| text.to_owned(), |long| text.replace(&self.name, long));
        text.replace(&self.super_namespace, &self.tenant_namespace)
            .replace(&self.super_uid, &self.tenant_uid)
            .replace(&in_cgroup(&self.super_uid), &in_cgroup(&self.tenant_uid))
    }

    /// A kubelet that can't read a log has already sent its 200, so it writes the error, with the log's path, where the
    /// next line would be. Returns such a chunk scrubbed. A container's own output stays as it is.
    pub fn scrub_log_error(&self, chunk: &[u8]) -> Option<String> {
        if chunk.ends_with(b"\n") {
            return None;
        }
        let text = str::from_utf8(chunk).ok()?;
        let folder = format!("/{}_{}_{}/", self.super_namespace, self.name, self.super_uid);
        text.contains(&folder).then(|| self.scrub(text))
    }

    pub fn scrub_bytes(&self, text: &[u8]) -> Vec<u8> {
        self.scrub(&String::from_utf8_lossy(text)).into_bytes()
    }
}
