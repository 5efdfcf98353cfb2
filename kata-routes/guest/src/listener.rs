//! The daemon's vsock port.

use std::os::fd::AsFd;

use anyhow::{Context, ensure};
use rustix::net::{AddressFamily, sockopt};
use tokio_vsock::{VMADDR_CID_ANY, VsockAddr, VsockListener};
use vc_proto::VSOCK_PORT;

pub fn bind() -> anyhow::Result<VsockListener> {
    VsockListener::bind(VsockAddr::new(VMADDR_CID_ANY, VSOCK_PORT))
        .with_context(|| format!("can't listen on vsock port {VSOCK_PORT}"))
}

/// What systemd passes with `StandardInput=socket`.
pub fn inherit() -> anyhow::Result<VsockListener> {
    let socket = std::io::stdin().as_fd().try_clone_to_owned()?;
    ensure!(
        sockopt::socket_domain(&socket) == Ok(AddressFamily::VSOCK) && sockopt::socket_acceptconn(&socket)?,
        "standard input is not a listening vsock socket"
    );
    Ok(socket.into())
}
