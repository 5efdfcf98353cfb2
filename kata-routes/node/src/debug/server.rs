//! The daemon's debugging socket.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;

use anyhow::Context;
use futures::StreamExt;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};

use super::answer::answer;
use super::source::Daemon;

/// An answer can hold a whole table.
const MAX_AT_ONCE: usize = 8;
const MAX_QUESTION_BYTES: u64 = 4096;
/// Longer than any call to a guest may take.
const DEADLINE: Duration = Duration::from_secs(90);

pub fn serve(path: &Path, daemon: Daemon) -> anyhow::Result<()> {
    let listener = listen(path).with_context(|| format!("can't listen on {}", path.display()))?;
    let connections = futures::stream::poll_fn(move |context| listener.poll_accept(context).map(Some));
    tokio::spawn(connections.for_each_concurrent(MAX_AT_ONCE, move |accepted| {
        let daemon = daemon.clone();
        async move {
            let conversation = async { converse(accepted?.0, &daemon).await };
            if let Ok(Err(error)) = tokio::time::timeout(DEADLINE, conversation).await {
                tracing::warn!("a debugging connection failed: {error:#}");
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }));
    Ok(())
}

fn listen(path: &Path) -> std::io::Result<UnixListener> {
    path.parent().map(fs::create_dir_all).transpose()?;
    // An earlier run leaves its socket. If that can't be removed, binding says so.
    let _ = fs::remove_file(path);
    let listener = UnixListener::bind(path)?;
    fs::set_permissions(path, Permissions::from_mode(0o600))?;
    Ok(listener)
}

async fn converse(mut stream: UnixStream, daemon: &Daemon) -> anyhow::Result<()> {
    let mut question = Vec::new();
    (&mut stream).take(MAX_QUESTION_BYTES).read_to_end(&mut question).await?;
    let reply = async {
        answer(daemon, serde_json::from_slice(&question).context("the daemon does not know this question")?).await
    };
    let reply = reply.await.map_err(|error| format!("{error:#}"));
    Ok(stream.write_all(&serde_json::to_vec(&reply)?).await?)
}
