//! A connection of its own into a guest, for one port-forward session.

use anyhow::{Context, ensure};
use kata_routes_forward::{ALPN, Frame, HEAD_BYTES};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, BufReader};

use super::shim::Shim;
use super::{Guest, Node};

/// rustls asks for 4 KiB at a time, which would be a system call each.
const READ_AHEAD_BYTES: usize = 64 * 1024;

/// Returns once the guest has taken the session on.
pub async fn open(node: &Node, guest: &Guest) -> anyhow::Result<impl AsyncRead + AsyncWrite + use<>> {
    let _turn = guest.handshakes.acquire().await?;
    let sandbox = guest.sandbox.as_ref().map_err(|cause| anyhow::anyhow!("{cause}"))?;
    let socket = BufReader::with_capacity(READ_AHEAD_BYTES, Shim::find(&node.shim_dirs, sandbox)?.dial().await?);
    let (mut stream, certificate) = node.credentials.connect(socket, ALPN).await?;
    ensure!(guest.pin.get() == Some(&certificate), "the guest's identity has changed");
    let mut greeting = [0; HEAD_BYTES];
    stream.read_exact(&mut greeting).await.context("the guest hung up")?;
    ensure!(greeting[..] == Frame::Alive.to_vec(), "the guest does not speak the port-forward protocol");
    Ok(stream)
}
