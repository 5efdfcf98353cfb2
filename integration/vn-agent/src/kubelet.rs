//! A stand-in for a kubelet and its runtime: much faster than the real ones, and able to misbehave.
//!
//! exec knows `cat`, `count` (exits 0 after stdin), `zeros N [idle]`, `deaf` (reads nothing), `die` (in mid-frame), and
//! `answer HEAD` (sends HEAD for a response, and notes whatever follows).

use std::collections::VecDeque;
use std::io::{self, Read};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;

use rustls::{HandshakeKind, ServerConfig, ServerConnection};
use vc_harness::DEADLINE;
use vn_agent_protocol::spdy::{Frame, Headers};

use crate::caller::{SPDY_UPGRADE, STATUS, STDIN, STDOUT};
use crate::pki::provider;
use crate::{Identity, Wire, run_only_when_idle};

/// What containerd sends at most.
const FRAME: usize = 32 * 1024;
const REMEMBERED: usize = 100;

pub struct StandInKubelet {
    pub address: SocketAddr,
    seen: Arc<Seen>,
}

#[derive(Default)]
struct Seen {
    requests: Mutex<VecDeque<String>>,
    open: AtomicUsize,
    resumed: AtomicUsize,
}

impl Seen {
    fn note(&self, request: String) {
        let mut requests = self.requests.lock().expect("no panic");
        requests.push_front(request);
        requests.truncate(REMEMBERED);
    }
}

impl StandInKubelet {
    pub fn start(identity: &Identity) -> Self {
        let tls =
            ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions().expect("TLS 1.3");
        let tls =
            tls.with_no_client_auth().with_single_cert(identity.chain(), identity.private_key()).expect("a key pair");
        let listener = TcpListener::bind("127.0.0.1:0").expect("a free port");
        let kubelet = Self { address: listener.local_addr().expect("an address"), seen: Arc::default() };
        let (tls, seen) = (Arc::new(tls), kubelet.seen.clone());
        thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let (tls, seen) = (tls.clone(), seen.clone());
                seen.open.fetch_add(1, Ordering::Relaxed);
                thread::spawn(move || {
                    // Clients leave at any time.
                    let _ = serve(socket, tls, &seen);
                    seen.open.fetch_sub(1, Ordering::Relaxed);
                });
            }
        });
        kubelet
    }

    /// The latest request heads, newest first.
    pub fn requests(&self) -> Vec<String> {
        self.seen.requests.lock().expect("no panic").iter().cloned().collect()
    }

    pub fn open_connections(&self) -> usize {
        self.seen.open.load(Ordering::Relaxed)
    }

    pub fn resumed_handshakes(&self) -> usize {
        self.seen.resumed.load(Ordering::Relaxed)
    }
}

fn serve(socket: TcpStream, tls: Arc<ServerConfig>, seen: &Seen) -> io::Result<()> {
    let mut wire = Wire::server(ServerConnection::new(tls).map_err(io::Error::other)?, socket)?;
    let head = wire.read_head()?;
    seen.note(head.clone());
    seen.resumed.fetch_add((wire.tls.conn.handshake_kind() == Some(HandshakeKind::Resumed)).into(), Ordering::Relaxed);
    let target = head.split(' ').nth(1).unwrap_or_default();
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    let command = form_urlencoded::parse(query.as_bytes()).filter(|(key, _)| key == "command");
    let command: Vec<_> = command.map(|(_, word)| word).collect();
    match command.iter().map(|word| &**word).collect::<Vec<_>>()[..] {
        [] if path.starts_with("/containerLogs/") => {
            wire.write("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n6\r\nfirst\n\r\n")?;
            match query {
                "follow=true" => wire.read_head().map(drop),
                "previous=true" => Ok(()),
                _ => wire.write("0\r\n\r\n"),
            }
        }
        [] => wire.write("HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n{}"),
        ["answer", response] => {
            wire.write(response)?;
            let mut sequel = String::new();
            let ended = wire.tls.read_to_string(&mut sequel);
            seen.note(format!("sequel: {sequel}"));
            ended.map(drop)
        }
        ref command => {
            wire.write(format!("HTTP/1.1 101 Switching Protocols\r\n{SPDY_UPGRADE}\r\n"))?;
            exec(wire, command)
        }
    }
}

fn exec(mut wire: Wire<ServerConnection>, command: &[&str]) -> io::Result<()> {
    for stream in [STATUS, STDIN, STDOUT] {
        while !wire.receive(|frame| matches!(frame, Frame::SynStream { .. }))? {}
        wire.send(&[Frame::SynReply { stream, fin: false, headers: Headers::new(&[]) }])?;
    }
    let output = |payload| Frame::Data { stream: STDOUT, fin: false, payload };
    match *command {
        ["zeros", length, ref priority @ ..] => {
            if priority == ["idle"] {
                run_only_when_idle();
            }
            let length: usize = length.parse().map_err(io::Error::other)?;
            for start in (0..length).step_by(FRAME) {
                wire.send(&[output(&[0; FRAME][..FRAME.min(length - start)])])?;
            }
        }
        ["die"] => return wire.write([0, 0, 0, STDOUT as u8, 0, 0, 0, 100, b'x']),
        ["deaf"] => thread::sleep(DEADLINE),
        _ => loop {
            let (echo, ended) = wire.receive(|frame| match frame {
                Frame::Data { stream: STDIN, fin, payload } => {
                    (if command == ["cat"] { payload } else { &[] }.to_vec(), fin)
                }
                _ => (Vec::new(), false),
            })?;
            if !echo.is_empty() {
                wire.send(&[Frame::Data { stream: STDOUT, fin: false, payload: &echo }])?;
            }
            if ended {
                break;
            }
        },
    }
    wire.send(&[Frame::Data { stream: STATUS, fin: true, payload: br#"{"metadata":{},"status":"Success"}"# }])?;
    // Closing first could reset the connection under the last frames.
    wire.read_head().map(drop)
}
