//! Gives a pod the hosts file that its tenant's kubelet would have written.
//!
//! The real kubelet would put the super namespace into the pod's full name, and `hostAliases` can't correct that,
//! because they are fixed before the pod has an address.

use std::path::PathBuf;

use anyhow::Context;

#[derive(clap::Args)]
pub struct Options {
    full_name: String,
    output: PathBuf,
}

pub fn write(options: &Options) -> anyhow::Result<()> {
    let hosts = std::fs::read_to_string("/etc/hosts").context("can't read /etc/hosts")?;
    let output = &options.output;
    std::fs::write(output, with_full_name(&hosts, &options.full_name))
        .with_context(|| format!("can't write {}", output.display()))
}

fn with_full_name(hosts: &str, full_name: &str) -> String {
    // A pod's name can have dots.
    let is_own = |name: &str| full_name.strip_prefix(name).is_some_and(|domain| domain.starts_with('.'));
    let mut is_alias = false;
    let rewrite = |line: &str| {
        is_alias |= line.starts_with("# Entries added by HostAliases");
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
    use super::*;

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
