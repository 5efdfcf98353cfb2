//! A client that speaks to a kubelet port as an apiserver does.

use std::io::{self, Read};
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;

use rustls::client::Resumption;
use rustls::{ClientConfig, ClientConnection};
use serde_json::Value;
use vn_agent_protocol::spdy::{Frame, Headers};

use crate::pki::{provider, roots};
use crate::{Identity, Wire};

pub(crate) const STATUS: u32 = 1;
pub(crate) const STDIN: u32 = 3;
pub(crate) const STDOUT: u32 = 5;
pub(crate) const SPDY_UPGRADE: &str =
    "Connection: Upgrade\r\nUpgrade: SPDY/3.1\r\nX-Stream-Protocol-Version: v4.channel.k8s.io\r\n";

#[derive(Clone)]
pub struct Caller {
    pub address: SocketAddr,
    /// Where [`Self::exec`] runs, as `NAMESPACE/POD/CONTAINER`.
    pub container: String,
    pub tls: Arc<ClientConfig>,
}

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub head: String,
    pub body: String,
}

impl Caller {
    pub fn new(address: SocketAddr, server_ca: &str, identity: Option<&Identity>) -> Self {
        let tls = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
        let tls = tls.expect("TLS 1.3").with_root_certificates(roots(server_ca));
        let mut tls = match identity {
            Some(identity) => tls.with_client_auth_cert(identity.chain(), identity.private_key()).expect("a key pair"),
            None => tls.with_no_client_auth(),
        };
        tls.resumption = Resumption::disabled();
        Self { address, container: "shop/web/app".into(), tls: Arc::new(tls) }
    }

    /// The same caller, but resuming TLS sessions, which apiservers never do.
    pub fn resuming(&self) -> Self {
        let mut tls = ClientConfig::clone(&self.tls);
        tls.resumption = Resumption::default();
        Self { tls: Arc::new(tls), ..self.clone() }
    }

    pub fn connect(&self) -> io::Result<Wire> {
        let connection = ClientConnection::new(self.tls.clone(), self.address.ip().into()).map_err(io::Error::other)?;
        Wire::client(connection, TcpStream::connect(self.address)?)
    }

    /// Sends a request as it is given, and returns the head of the answer. Each header ends in CRLF.
    pub fn send(&self, method: &str, target: &str, headers: &str) -> io::Result<(Answer, Wire)> {
        let mut wire = self.connect()?;
        wire.write(format!("{method} {target} HTTP/1.1\r\nHost: node\r\n{headers}\r\n"))?;
        let head = wire.read_head()?;
        let status = head.split(' ').nth(1).and_then(|code| code.parse().ok()).ok_or(io::ErrorKind::InvalidData)?;
        Ok((Answer { status, head, body: String::new() }, wire))
    }

    /// The body is as it came, with any chunk sizes.
    pub fn get(&self, target: &str) -> io::Result<Answer> {
        let (mut answer, mut wire) = self.send("GET", target, "")?;
        wire.tls.read_to_string(&mut answer.body)?;
        Ok(answer)
    }

    /// A SPDY exec with stdin and stdout, once its streams are open.
    #[track_caller]
    pub fn exec(&self, command: &[&str]) -> Exec {
        self.try_exec(command, "", "").expect("an upgrade")
    }

    /// `query` is added to the URL's, and `headers` to the request's.
    #[track_caller]
    pub fn try_exec(&self, command: &[&str], query: &str, headers: &str) -> Result<Exec, Answer> {
        let mut arguments = form_urlencoded::Serializer::new(String::new());
        let arguments = arguments.extend_pairs(command.iter().map(|word| ("command", word))).finish();
        let target = format!("/exec/{}?{arguments}&input=1&output=1{query}", self.container);
        let (mut answer, mut wire) =
            self.send("POST", &target, &format!("{SPDY_UPGRADE}{headers}")).expect("an answer");
        if answer.status != 101 {
            wire.tls.read_to_string(&mut answer.body).expect("a refusal, and then the end");
            return Err(answer);
        }
        let mut exec = Exec { wire, status: Vec::new() };
        // One at a time, as client-go does.
        for (stream, stream_type) in [(STATUS, "error"), (STDIN, "stdin"), (STDOUT, "stdout")] {
            let headers = Headers::new(&[("streamtype", stream_type)]);
            exec.wire.send(&[Frame::SynStream { stream, fin: false, headers }]).expect("an open connection");
            while exec.next(|_| {}).expect("a reply") != Event::Reply {}
        }
        Ok(exec)
    }
}

pub struct Exec {
    pub wire: Wire,
    status: Vec<u8>,
}

/// What [`Exec::next`] found.
#[derive(PartialEq)]
enum Event {
    Reply,
    StatusEnd,
    Other,
}

impl Exec {
    fn next(&mut self, mut output: impl FnMut(&[u8])) -> io::Result<Event> {
        self.wire.receive(|frame| {
            match frame {
                Frame::Data { stream: STDOUT, payload, .. } => output(payload),
                Frame::Data { stream: STATUS, payload, .. } => self.status.extend(payload),
                Frame::SynReply { .. } => return Event::Reply,
                _ => {}
            }
            if frame.ends_stream() == Some(STATUS) { Event::StatusEnd } else { Event::Other }
        })
    }

    pub fn write(&mut self, payload: &[u8]) -> io::Result<()> {
        self.wire.send(&[Frame::Data { stream: STDIN, fin: false, payload }])
    }

    /// Waits for at least `length` bytes of output.
    #[track_caller]
    pub fn read(&mut self, length: usize) -> Vec<u8> {
        let mut output = Vec::new();
        while output.len() < length {
            let event = self.next(|bytes| output.extend_from_slice(bytes)).expect("output");
            assert!(event != Event::StatusEnd, "ended early: {}", String::from_utf8_lossy(&self.status));
        }
        output
    }

    /// Sends `bytes` to a `cat`, and waits until they are back.
    #[track_caller]
    pub fn echo(&mut self, bytes: &[u8]) {
        self.write(bytes).expect("an open connection");
        assert!(self.read(bytes.len()) == bytes);
    }

    /// Closes stdin, and then does as [`Self::wait`].
    #[track_caller]
    pub fn finish(mut self) -> (usize, Value) {
        self.wire.send(&[Frame::Data { stream: STDIN, fin: true, payload: &[] }]).expect("an open connection");
        self.wait()
    }

    /// Reads to the end. Returns the length of the remaining output, and the Status.
    #[track_caller]
    pub fn wait(mut self) -> (usize, Value) {
        let mut length = 0;
        while self.next(|bytes| length += bytes.len()).expect("a status") != Event::StatusEnd {}
        (length, serde_json::from_slice(&self.status).expect("a whole Status"))
    }
}
