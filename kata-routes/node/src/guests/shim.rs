//! A Kata shim's monitor socket, and the way from there into its guest.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Context, anyhow, bail, ensure};
use bytes::Bytes;
use http::{Method, Request, header};
use http_body_util::{BodyExt, Full, Limited};
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio_util::either::Either;
use tokio_util::task::AbortOnDropHandle;
use tokio_vsock::{VsockAddr, VsockStream};
use vc_proto::VSOCK_PORT;

const SOCKET: &str = "shim-monitor.sock";
/// What the shim and the agent can pass each other in one message.
pub const MAX_BODY_BYTES: usize = 4 << 20;
/// `OK`, a 32-bit number and a line end.
const MAX_GREETING_BYTES: usize = 16;

#[derive(Clone)]
pub struct Shim(PathBuf);

impl Shim {
    /// Each of Kata's two runtimes has a folder of its own.
    pub fn find(folders: &[PathBuf], sandbox: &str) -> anyhow::Result<Self> {
        let mut sockets = folders.iter().map(|folder| folder.join(sandbox).join(SOCKET));
        sockets.find(|socket| socket.exists()).map(Self).context("the sandbox has no Kata shim socket")
    }

    pub async fn request(&self, method: Method, path: &str, body: String) -> anyhow::Result<String> {
        let stream = UnixStream::connect(&self.0).await.context("can't reach the Kata shim")?;
        let (mut sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
        let _connection = AbortOnDropHandle::new(tokio::spawn(connection));
        let request = Request::builder().method(&method).uri(path).header(header::HOST, "shim");
        // runtime-rs reports a failure by closing the connection.
        let response = sender.send_request(request.body(Full::<Bytes>::from(body))?).await;
        let (head, body) = response.with_context(|| format!("the Kata shim failed at {method} {path}"))?.into_parts();
        let body = Limited::new(body, MAX_BODY_BYTES).collect().await.map_err(anyhow::Error::from_boxed)?.to_bytes();
        let text = String::from_utf8_lossy(&body);
        ensure!(head.status.is_success(), "the Kata shim refused {method} {path}: {}", super::tame(&text));
        Ok(text.into_owned())
    }

    /// A stream to the guest daemon's port.
    pub async fn dial(&self) -> anyhow::Result<Either<VsockStream, UnixStream>> {
        let stream = match self.request(Method::GET, "/agent-url", String::new()).await?.parse()? {
            Address::Vsock(cid) => VsockStream::connect(VsockAddr::new(cid, VSOCK_PORT)).await.map(Either::Left),
            Address::Hybrid(path) => hybrid(reach_hypervisor(&path).await?).await.map(Either::Right),
        };
        stream.context("can't reach kata-routes-guest (is it in the guest image?)")
    }
}

#[derive(Debug, PartialEq)]
enum Address {
    Vsock(u32),
    /// The hypervisor's Unix socket.
    Hybrid(PathBuf),
}

impl FromStr for Address {
    type Err = anyhow::Error;

    fn from_str(url: &str) -> anyhow::Result<Self> {
        let unready = || anyhow!("the Kata shim has no address for the guest yet: {url:?}");
        let (scheme, rest) = url.trim().split_once("://").ok_or_else(unready)?;
        let place = rest.rsplit_once(':').map(|(place, _)| place);
        match scheme {
            "vsock" => place.and_then(|cid| cid.parse().ok()).map(Self::Vsock).ok_or_else(unready),
            "hvsock" => {
                place.filter(|path| path.starts_with('/')).map(|path| Self::Hybrid(path.into())).ok_or_else(unready)
            }
            _ => bail!("a {scheme} sandbox has no vsock, so only the iptables driver can serve it"),
        }
    }
}

/// A failure here says nothing about the guest's image.
async fn reach_hypervisor(socket: &Path) -> anyhow::Result<UnixStream> {
    UnixStream::connect(socket).await.map_err(|error| {
        let hint = match error.kind() {
            ErrorKind::NotFound => " (is its folder mounted into the kata-routes pod?)",
            _ => "",
        };
        anyhow!("can't reach the hypervisor's socket {}{hint}: {error}", socket.display())
    })
}

async fn hybrid(mut stream: UnixStream) -> std::io::Result<UnixStream> {
    stream.write_all(format!("CONNECT {VSOCK_PORT}\n").as_bytes()).await?;
    // Byte by byte, since what follows the line is the guest's.
    let mut greeting = Vec::new();
    while greeting.last() != Some(&b'\n') && greeting.len() < MAX_GREETING_BYTES {
        greeting.push(stream.read_u8().await?);
    }
    if greeting.starts_with(b"OK ") && greeting.ends_with(b"\n") {
        return Ok(stream);
    }
    Err(std::io::Error::other(format!("the hypervisor answered {}", greeting.escape_ascii())))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn a_shim_that_is_not_ready_gives_no_address() {
        for url in ["", "vsock://", "vsock://:1024", "vsock://4294967296:1024", "hvsock://:1024", "hvsock://"] {
            assert!(url.parse::<Address>().unwrap_err().to_string().contains("no address"), "{url}");
        }
        assert!("remote:///run/peer".parse::<Address>().unwrap_err().to_string().contains("iptables driver"));
    }

    #[tokio::test]
    async fn a_missing_hypervisor_socket_is_not_blamed_on_the_image() {
        let error = reach_hypervisor(Path::new("/nonexistent/clh.sock")).await.unwrap_err().to_string();
        assert!(error.contains("/nonexistent/clh.sock (is its folder mounted"), "{error}");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn an_address_is_what_stands_before_the_last_colon(cid: u32, path in "/[a-z:/. ]{0,20}") {
            prop_assert_eq!(format!("vsock://{cid}:1024\n").parse().ok(), Some(Address::Vsock(cid)));
            prop_assert_eq!(format!("hvsock://{path}:1024").parse().ok(), Some(Address::Hybrid(path.into())));
        }
    }
}
