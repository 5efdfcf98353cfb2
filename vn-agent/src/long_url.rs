//! An exec's command is in its URL, which can be longer than the 64 KiB that hyper takes. So such a URL goes past hyper.

use std::io::{self, ErrorKind};

use http::Request;
use tokio::io::AsyncWriteExt;
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::tls::{ClientSide, TlsStream, UpstreamSide};

/// What is left to hyper.
const USUAL: usize = 60 * 1024;
/// As with a kubelet.
const MAX_LINE: usize = 1 << 20;

/// The query of a connection's request, which hyper has not seen.
pub struct LongQuery<'a> {
    pub text: String,
    _place: SemaphorePermit<'a>,
}

/// Reads the request line, and leaves it for hyper. A long one takes one of `places`, and loses its query.
pub async fn take_query<'a>(
    stream: &mut TlsStream<ClientSide>,
    places: &'a Semaphore,
) -> io::Result<Option<LongQuery<'a>>> {
    let (mut received, mut place) = (Vec::new(), None);
    let end = loop {
        let searched = received.len();
        let is_open =
            std::future::poll_fn(|cx| stream.poll_receive(cx, |piece| received.extend_from_slice(piece))).await?;
        let end = received[searched..].iter().position(|byte| *byte == b'\n').map(|at| searched + at);
        if end.unwrap_or(received.len()) > USUAL && place.is_none() {
            place = Some(places.acquire().await.map_err(io::Error::other)?);
        }
        match end {
            Some(end) if end <= MAX_LINE => break end,
            None if is_open && received.len() <= MAX_LINE => {}
            // hyper says what is wrong with it.
            _ => break 0,
        }
    };
    let line = &received[..end];
    let bounds = line.iter().position(|byte| *byte == b'?').zip(line.iter().rposition(|byte| *byte == b' '));
    let mut query = None;
    if let Some((place, (mark, end))) = place.zip(bounds.filter(|(mark, end)| mark < end)) {
        let text = String::from_utf8(received.drain(mark + 1..end).collect()).map_err(|_| ErrorKind::InvalidData)?;
        query = Some(LongQuery { text, _place: place });
    }
    stream.put_back(&received);
    Ok(query)
}

/// Has the request go to `target` over this new connection.
pub async fn set_target<B>(
    request: &mut Request<B>,
    target: &str,
    stream: &mut TlsStream<UpstreamSide>,
) -> anyhow::Result<()> {
    if target.len() <= USUAL {
        *request.uri_mut() = target.try_into()?;
        return Ok(());
    }
    stream.write_all(format!("{} {target}", request.method()).as_bytes()).await?;
    stream.skip_writing(format!("{} {}", request.method(), request.uri()).len());
    Ok(())
}
