//! Runs a program on this machine with a kubeconfig that lasts only as long.

use std::env;
use std::ffi::OsString;
use std::io::Write;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitCode;

use anyhow::Context;
use kube::config::Kubeconfig;
use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;
use tokio::process::Command;
use tokio::signal::unix::{SignalKind, signal};

use crate::output::yaml;
use crate::super_cluster::Target;

/// Without `words` the program is the user's shell.
pub async fn run(
    target: &Target,
    kubeconfig: &Kubeconfig,
    folder: &Path,
    words: &[OsString],
) -> anyhow::Result<ExitCode> {
    // This process must outlive the command, to remove the file. A terminal sends Ctrl-C and Ctrl-\ to both.
    let _ignored = (signal(SignalKind::interrupt())?, signal(SignalKind::quit())?);
    let (mut terminate, mut hang_up) = (signal(SignalKind::terminate())?, signal(SignalKind::hangup())?);
    let mut file = std::fs::create_dir_all(folder)
        .and_then(|()| NamedTempFile::with_suffix_in(".kubeconfig", folder))
        .with_context(|| format!("can't write to {}", folder.display()))?;
    file.write_all(yaml(kubeconfig)?.as_bytes())?;

    let shell = env::var_os("SHELL").filter(|shell| !shell.is_empty()).unwrap_or_else(|| "/bin/sh".into());
    let (program, args) = words.split_first().unwrap_or((&shell, &[]));
    let mut command = Command::new(program);
    command.args(args).env("KUBECONFIG", file.path());
    if words.is_empty() {
        eprintln!("In this shell kubectl talks to {target}. Leave it with `exit`.");
        command.env("PS1", format!("[vc {}/{}] $ ", target.namespace, target.name));
    }
    let mut child = command.spawn().with_context(|| format!("can't run {}", program.display()))?;
    let status = loop {
        let received = tokio::select! {
            status = child.wait() => break status?,
            _ = terminate.recv() => Signal::TERM,
            _ = hang_up.recv() => Signal::HUP,
        };
        if let Some(pid) = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
            kill_process(pid, received).context("can't pass a signal on")?;
        }
    };
    let code = status.code().or(status.signal().map(|signal| 128 + signal));
    Ok(code.and_then(|code| u8::try_from(code).ok()).map_or(ExitCode::FAILURE, ExitCode::from))
}
