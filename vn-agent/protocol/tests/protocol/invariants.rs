//! What must hold for any bytes at all. The property tests and the fuzz targets both run these.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::Method;
use serde_json::Value;
use vn_agent_protocol::conversation::{ChannelBridge, Conclusion, Conversation, Output, Purpose};
use vn_agent_protocol::conversation::{GuestChannels, GuestSpdy, SpdyRelay, Transcript, Tunnel, WebSocketRelay};
use vn_agent_protocol::names::PodNames;
use vn_agent_protocol::route::{Dialect, PodRequest, Report, Route, Streams};
use vn_agent_protocol::spdy::{Decoder, Encoder, Frame, Headers};
use vn_agent_protocol::websocket::{BINARY, Splitter, TEXT};
use vn_agent_protocol::{Violation, reports};

pub const SUPER_NAMESPACE: &str = "default-70b001-red-shop";

pub fn pod() -> Arc<PodNames> {
    Arc::new(PodNames {
        long_name: None,
        name: "web".into(),
        tenant_namespace: "shop".into(),
        tenant_uid: "7777-aaaa".into(),
        super_namespace: SUPER_NAMESPACE.into(),
        super_uid: "5555-bbbb".into(),
        containers: vec!["app".into()],
    })
}

/// What a SPDY byte stream says, whichever way its DATA was cut.
#[derive(Debug, PartialEq)]
pub enum Said {
    Byte(u32, u8),
    Fin(u32),
    Control(String),
}

pub fn meaning(frame: &Frame) -> Vec<Said> {
    match *frame {
        Frame::Data { stream, fin, payload } => {
            payload.iter().map(|&byte| Said::Byte(stream, byte)).chain(fin.then_some(Said::Fin(stream))).collect()
        }
        _ => vec![Said::Control(format!("{frame:?}"))],
    }
}

/// Decodes `bytes`, `step` at a time, and encodes them again.
pub fn read_spdy(bytes: &[u8], step: usize) -> (Vec<Said>, Option<Violation>, Vec<u8>) {
    let (mut decoder, mut encoder, mut said, mut again) = (Decoder::default(), Encoder::default(), vec![], vec![]);
    for mut piece in bytes.chunks(step) {
        while let Some(frame) = decoder.next(&mut piece).transpose() {
            match frame {
                Ok(frame) => {
                    said.extend(meaning(&frame));
                    encoder.encode(&frame, &mut again);
                }
                Err(violation) => return (said, Some(violation), again),
            }
        }
    }
    (said, None, again)
}

/// How the bytes are cut changes nothing, and what is written means what was read.
pub fn spdy(input: &[u8]) {
    let [step, bytes @ ..] = input else { return };
    let (whole, cut) = (read_spdy(bytes, usize::MAX), read_spdy(bytes, usize::from(*step) + 1));
    assert_eq!((&whole.0, whole.1), (&cut.0, cut.1));
    let again = read_spdy(&cut.2, usize::MAX);
    assert_eq!((again.0, again.1), (whole.0, None));
}

/// An opcode and a payload.
type Message = (u8, Vec<u8>);

/// The whole frames, and the length of an unfinished one.
pub fn read_websocket(bytes: &[u8], step: usize) -> (Vec<Message>, Result<usize, Violation>) {
    let (mut splitter, mut frames) = (Splitter::default(), Vec::new());
    let split = bytes.chunks(step).try_for_each(|piece| {
        splitter.split(piece, |frame| {
            frames.push((frame.opcode(), frame.payload().into_owned()));
            Ok(())
        })
    });
    (frames, split.map(|()| splitter.held()))
}

pub fn websocket(input: &[u8]) {
    let [step, bytes @ ..] = input else { return };
    assert_eq!(read_websocket(bytes, usize::MAX), read_websocket(bytes, usize::from(*step) + 1));
}

/// Whatever is accepted goes upstream as the same request, within the given namespace.
pub fn route(input: &[u8]) {
    let target = String::from_utf8_lossy(input);
    let parse = |target: &str| {
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        Route::parse(&Method::GET, path, query)
    };
    let Ok(Route::Pod(request)) = parse(&target) else { return };
    let rebuilt = PodRequest { namespace: SUPER_NAMESPACE.into(), uid: None, ..request.clone() };
    assert_eq!(parse(&request.upstream_target(Dialect::Kubelet, SUPER_NAMESPACE)), Ok(Route::Pod(rebuilt)));

    let target = request.upstream_target(Dialect::Apiserver, SUPER_NAMESPACE);
    assert!(target.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'#'), "{target}");
    let segments: Vec<_> = target.split(['/', '?']).collect();
    assert_eq!(segments[..7], ["", "api", "v1", "namespaces", SUPER_NAMESPACE, "pods", &request.pod]);
    assert!(["exec", "attach", "portforward", "log"].contains(&segments[7]) && segments.len() <= 9, "{target}");
    assert!(!request.pod.starts_with('.') && !request.pod.contains('%'), "{target}");
}

/// A report holds no pod but the tenant's, and never its super namespace.
pub fn report(input: &[u8]) {
    for (report, list, reference) in [(Report::Pods, "items", "metadata"), (Report::Summary, "pods", "podRef")] {
        let Ok(text) = reports::filter(report, input, &[pod()]) else { continue };
        let filtered: Value = serde_json::from_str(&text).expect("JSON");
        for item in filtered[list].as_array().expect("a list") {
            assert!(item[reference]["namespace"] == "shop" && item[reference]["uid"] == "7777-aaaa", "{item}");
        }
    }
    let metrics = reports::filter(Report::CadvisorMetrics, input, &[pod()]).expect("any text will do");
    let of_node = |line: &str| line.find(' ').is_some_and(|space| !line[..space].contains('{'));
    for line in metrics.lines().filter(|line| !of_node(line) && !line.starts_with("kubernetes_build_info{")) {
        let is_its_own = line.contains("pod=\"web\"") || line.starts_with("kubelet_volume_stats_");
        assert!(line.contains("namespace=\"shop\"") && is_its_own, "{line}");
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Spdy,
    Bridge,
    WebSocket,
    Base64,
    Tunnel,
    ChannelPorts,
    GuestSpdy,
    GuestChannels,
}

pub const KINDS: [Kind; 8] = [
    Kind::Spdy,
    Kind::Bridge,
    Kind::WebSocket,
    Kind::Base64,
    Kind::Tunnel,
    Kind::ChannelPorts,
    Kind::GuestSpdy,
    Kind::GuestChannels,
];

/// A session whose streams are open: 1 for the status, 3 for stdin, 5 for stdout.
pub struct Session {
    pub kind: Kind,
    pub conversation: Box<dyn Conversation>,
    pub transcript: Transcript,
    pub out: Output,
}

impl Session {
    pub fn open(kind: Kind) -> Self {
        let conversation: Box<dyn Conversation> = match kind {
            Kind::Spdy => Box::new(SpdyRelay::new(Purpose::Command)),
            Kind::Bridge => Box::new(ChannelBridge::new(Streams { stdin: true, stdout: true, ..Streams::default() })),
            Kind::WebSocket | Kind::Base64 => Box::new(WebSocketRelay::new(Purpose::Command, kind == Kind::Base64)),
            Kind::Tunnel => Box::new(Tunnel::default()),
            Kind::ChannelPorts => Box::new(WebSocketRelay::new(Purpose::PortForward, false)),
            Kind::GuestSpdy => Box::new(GuestSpdy::default()),
            Kind::GuestChannels => Box::new(GuestChannels::new(&[80, 443], false)),
        };
        let mut session = Self { kind, conversation, transcript: Transcript::new(pod()), out: Output::default() };
        session.conversation.open(&mut session.out);
        let (mut client, mut upstream) = ((Encoder::default(), vec![]), (Encoder::default(), vec![]));
        for (stream, stream_type) in [(1, "error"), (3, "stdin"), (5, "stdout")] {
            let headers = Headers::new(&[("streamtype", stream_type)]);
            client.0.encode(&Frame::SynStream { stream, fin: false, headers }, &mut client.1);
            upstream.0.encode(&Frame::SynReply { stream, fin: false, headers: Headers::new(&[]) }, &mut upstream.1);
        }
        if kind == Kind::Spdy {
            session.client_sends(&client.1).expect("streams open");
        }
        if matches!(kind, Kind::Spdy | Kind::Bridge) {
            session.upstream_sends(&upstream.1).expect("streams are answered");
        }
        session
    }

    pub fn client_sends(&mut self, bytes: &[u8]) -> Result<(), Violation> {
        self.conversation.client_sent(bytes, &mut self.out, &mut self.transcript)
    }

    pub fn upstream_sends(&mut self, bytes: &[u8]) -> Result<(), Violation> {
        self.conversation.upstream_sent(bytes, &mut self.out, &mut self.transcript)
    }

    pub fn close(&mut self) {
        self.conversation.close("the kubelet died", &mut self.out, &mut self.transcript);
    }

    /// What the client has had on a WebSocket channel, or the SPDY stream for it. It must have had whole frames only.
    pub fn received(&self, channel: u8) -> Vec<u8> {
        if matches!(self.kind, Kind::Spdy | Kind::GuestSpdy) {
            let (said, violation, _) = read_spdy(&self.out.to_client, usize::MAX);
            assert_eq!(violation, None);
            let wanted = if channel == 3 { 1 } else { 5 };
            let byte =
                |said| if let Said::Byte(stream, byte) = said { (stream == wanted).then_some(byte) } else { None };
            return said.into_iter().filter_map(byte).collect();
        }
        let (frames, unfinished) = read_websocket(&self.out.to_client, usize::MAX);
        assert_eq!(unfinished, Ok(0));
        let messages = frames.iter().filter(|(opcode, _)| [TEXT, BINARY].contains(opcode));
        let data = messages.filter_map(|(_, message)| match self.kind {
            Kind::Base64 => BASE64_STANDARD.decode(message.strip_prefix(&[b'0' + channel])?).ok(),
            _ => message.strip_prefix(&[channel]).map(<[u8]>::to_vec),
        });
        data.flatten().collect()
    }

    /// Go's client takes an empty status for success too.
    pub fn looks_successful(&self) -> bool {
        let status = self.received(3);
        status.is_empty() || serde_json::from_slice::<Value>(&status).is_ok_and(|it| it["status"] == "Success")
    }
}

/// Whatever both peers send, a client sees success only if the upstream reported it. The input is a kind, then pieces,
/// each led by a byte with its sender and length.
pub fn conversation(input: &[u8]) {
    let [kind, script @ ..] = input else { return };
    let (mut session, mut script) = (Session::open(KINDS[usize::from(*kind) % KINDS.len()]), script);
    session.transcript.terminal = Some(Vec::new());
    while let [lead, rest @ ..] = script {
        let piece;
        (piece, script) = rest.split_at(rest.len().min(usize::from(lead >> 1)));
        if if lead & 1 == 0 { session.client_sends(piece) } else { session.upstream_sends(piece) }.is_err() {
            break;
        }
    }
    let client_left = session.conversation.client_closed();
    session.close();
    let forwards_ports =
        matches!(session.kind, Kind::Tunnel | Kind::ChannelPorts | Kind::GuestSpdy | Kind::GuestChannels);
    if session.looks_successful() && !client_left && !forwards_ports {
        assert_eq!(session.transcript.conclusion, Some(Conclusion::Exited(0)));
    }
}
