//! Reads a TLS client's first message without answering it. rustls parses it.

use anyhow::{bail, ensure};
use rustls::server::{Accepted, Acceptor};
use tokio::io::{AsyncRead, AsyncReadExt};

/// A hello with post-quantum key shares has about 2 KiB.
pub const MAX_HELLO: usize = 16 << 10;
const USUAL_HELLO: usize = 2048;

/// `received` has what was read of it already, and in the end all that was read, to be passed on.
pub async fn read_hello(stream: &mut (impl AsyncRead + Unpin), received: &mut Vec<u8>) -> anyhow::Result<Accepted> {
    let (mut acceptor, mut parsed) = (Acceptor::default(), 0);
    loop {
        let mut new = &received[parsed..];
        while !new.is_empty() {
            ensure!(acceptor.read_tls(&mut new)? > 0, "the TLS hello is too large");
        }
        match acceptor.accept() {
            Ok(Some(hello)) => return Ok(hello),
            Ok(None) => parsed = received.len(),
            Err((error, _)) => bail!(error),
        }
        ensure!(parsed < MAX_HELLO, "the TLS hello is too large");
        received.reserve(USUAL_HELLO);
        let mut rest = (&mut *stream).take((MAX_HELLO - parsed) as u64);
        ensure!(rest.read_buf(received).await? > 0, "no TLS hello came");
    }
}
