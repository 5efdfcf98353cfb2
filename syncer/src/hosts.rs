//! The init containers that give a pod its hosts file.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::Context;
use syncer_translate::hosts::{addresses, with_full_name};

const PAUSE: Duration = Duration::from_millis(50);
/// No syncer may be running, and not every guest sees a volume change. The pod had better start than hang.
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct Options {
    full_name: String,
    output: PathBuf,
}

pub fn write(options: &Options) -> anyhow::Result<()> {
    let output = &options.output;
    std::fs::write(output, with_full_name(&kubelets_file()?, &options.full_name))
        .with_context(|| format!("can't write {}", output.display()))
}

/// Waits until the file that comes from an annotation has the pod's present addresses.
pub fn await_addresses(file: &Path) -> anyhow::Result<()> {
    let (kubelets, start) = (kubelets_file()?, Instant::now());
    let is_current = |hosts: String| addresses(&hosts).eq(addresses(&kubelets));
    while !std::fs::read_to_string(file).is_ok_and(is_current) {
        if start.elapsed() > PATIENCE {
            eprintln!("{} still lacks the pod's address; starting without", file.display());
            break;
        }
        std::thread::sleep(PAUSE);
    }
    Ok(())
}

fn kubelets_file() -> anyhow::Result<String> {
    std::fs::read_to_string("/etc/hosts").context("can't read /etc/hosts")
}
