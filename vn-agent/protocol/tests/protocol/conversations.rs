use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use flate2::{Compress, Compression, FlushCompress};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use serde_json::{Value, json};
use tokio_tungstenite::tungstenite::protocol::frame::Frame as TheirFrame;
use tokio_tungstenite::tungstenite::protocol::frame::coding::{Data, OpCode};
use vn_agent_protocol::conversation::Conclusion;
use vn_agent_protocol::spdy::{Encoder, Frame, Headers, MAX_HEADER_BLOCK};
use vn_agent_protocol::websocket::{self, BINARY, TEXT};

use crate::invariants::{self, Kind, SUPER_NAMESPACE, Said, Session, read_spdy, read_websocket};

const COMMANDS: [Kind; 4] = [Kind::Spdy, Kind::Bridge, Kind::WebSocket, Kind::Base64];
const SUCCESS: &[u8] = br#"{"metadata":{},"status":"Success"}"#;
const STDOUT: u8 = 1;
const STATUS: u8 = 3;

fn spdy(frame: &Frame) -> Vec<u8> {
    let mut bytes = Vec::new();
    Encoder::default().encode(frame, &mut bytes);
    bytes
}

fn from_runtime(kind: Kind, channel: u8, payload: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    match kind {
        Kind::WebSocket | Kind::ChannelPorts => websocket::encode(BINARY, &[&[channel], payload], &mut bytes),
        Kind::Base64 => {
            websocket::encode(TEXT, &[&[b'0' + channel], BASE64_STANDARD.encode(payload).as_bytes()], &mut bytes)
        }
        _ => return spdy(&Frame::Data { stream: if channel == STATUS { 1 } else { 5 }, fin: false, payload }),
    }
    bytes
}

fn masked(payload: Vec<u8>) -> Vec<u8> {
    let (mut frame, mut bytes) = (TheirFrame::message(payload, OpCode::Data(Data::Binary), true), Vec::new());
    frame.header_mut().mask = Some([1, 2, 3, 4]);
    frame.format(&mut bytes).expect("a Vec takes everything");
    bytes
}

fn status(session: &Session) -> Value {
    serde_json::from_slice(&session.received(STATUS)).expect("one whole Status")
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn output_arrives_whole_or_the_command_fails(
        kind in select(&COMMANDS),
        output in vec(vec(any::<u8>(), 0..200), 0..6),
        cut: Option<Index>,
        step in 1..50usize,
    ) {
        let mut bytes: Vec<_> = output.iter().flat_map(|chunk| from_runtime(kind, STDOUT, chunk)).collect();
        bytes.extend(from_runtime(kind, STATUS, &SUCCESS[..9]));
        bytes.extend(from_runtime(kind, STATUS, &SUCCESS[9..]));
        bytes.truncate(cut.map_or(usize::MAX, |cut| cut.index(bytes.len())));
        let mut session = Session::open(kind);
        bytes.chunks(step).try_for_each(|piece| session.upstream_sends(piece))?;
        session.close();
        if cut.is_none() {
            prop_assert_eq!(session.received(STDOUT), output.concat());
            prop_assert_eq!(&status(&session)["status"], "Success");
        } else {
            prop_assert!(output.concat().starts_with(&session.received(STDOUT)));
            prop_assert_eq!(&status(&session)["status"], "Failure");
            prop_assert_eq!(&status(&session)["message"], "vn-agent: the kubelet died");
        }
    }

    #[test]
    fn v5_stdin_and_its_end_become_spdy(input in vec(vec(any::<u8>(), 0..5000), 0..4), step in 1..3000usize) {
        let messages = input.iter().map(|chunk| [&[0], &chunk[..]].concat()).chain([vec![255, 0], vec![0, 9]]);
        let mut session = Session::open(Kind::Bridge);
        messages.flat_map(masked).collect::<Vec<_>>().chunks(step).try_for_each(|piece| session.client_sends(piece))?;
        let wanted: Vec<_> = input.concat().into_iter().map(|byte| Said::Byte(3, byte)).chain([Said::Fin(3)]).collect();
        prop_assert_eq!(&read_spdy(&session.out.to_upstream, usize::MAX).0[3..], &wanted[..]);
    }

    #[test]
    fn tunnelled_frames_may_straddle_messages(payload in vec(any::<u8>(), 1..500), message in 1..60usize, step in 1..60usize) {
        let headers = Headers::new(&[("streamtype", "data"), ("port", "8080")]);
        let data = spdy(&Frame::Data { stream: 1, fin: true, payload: &payload });
        let frames = [spdy(&Frame::SynStream { stream: 1, fin: false, headers }), data.clone()].concat();
        let bytes: Vec<_> = frames.chunks(message).flat_map(|piece| masked(piece.to_vec())).collect();
        let mut session = Session::open(Kind::Tunnel);
        bytes.chunks(step).try_for_each(|piece| session.client_sends(piece))?;
        data.chunks(step).try_for_each(|piece| session.upstream_sends(piece))?;
        let unwrapped: Vec<_> = read_websocket(&session.out.to_client, 7).0.into_iter().flat_map(|it| it.1).collect();
        prop_assert_eq!(read_spdy(&session.out.to_upstream, 7).0, read_spdy(&frames, 7).0);
        prop_assert_eq!(read_spdy(&unwrapped, 7).0, read_spdy(&data, 7).0);
        prop_assert_eq!(session.transcript.ports, [8080]);
    }

    #[test]
    fn rubbish_never_looks_like_success(bytes in vec(prop_oneof![0..12u8, Just(0x80), Just(0x82), any::<u8>()], 0..200)) {
        invariants::conversation(&bytes);
    }
}

#[test]
fn a_spdy_session_that_just_stops_does_not_look_like_success() {
    assert!(!Session::open(Kind::Spdy).looks_successful());
}

#[test]
fn an_orderly_end_without_a_status_is_a_failure() {
    let fin = Frame::Data { stream: 1, fin: true, payload: &[] };
    for end in [fin, Frame::Reset { stream: 1, status: 5 }, Frame::GoAway { last_stream: 5, status: 0 }] {
        let mut session = Session::open(Kind::Spdy);
        session.upstream_sends(&spdy(&end)).unwrap();
        assert_eq!(status(&session)["status"], "Failure", "{end:?}");
    }
}

#[test]
fn a_status_keeps_its_exit_code_and_loses_super_names() {
    let causes = json!([{"reason": "ExitCode", "message": "7"}]);
    let failure =
        json!({"status": "Failure", "message": format!("in {SUPER_NAMESPACE}/web"), "details": {"causes": causes}});
    for kind in COMMANDS {
        let mut session = Session::open(kind);
        session.upstream_sends(&from_runtime(kind, STATUS, failure.to_string().as_bytes())).unwrap();
        session.close();
        assert_eq!(status(&session)["message"], "in shop/web");
        assert_eq!(status(&session)["details"]["causes"], causes);
        assert_eq!(session.transcript.conclusion, Some(Conclusion::Exited(7)));
    }
}

#[test]
fn a_ping_goes_upstream_only_while_the_session_is_quiet() {
    let (mut session, ping) = (Session::open(Kind::Spdy), spdy(&Frame::Ping { id: 1 }));
    session.upstream_sends(&from_runtime(Kind::Spdy, STDOUT, b"busy")).unwrap();
    session.client_sends(&ping).unwrap();
    assert!(session.out.to_client.ends_with(&ping) && !session.out.to_upstream.ends_with(&ping));
    session.client_sends(&ping).unwrap();
    assert!(session.out.to_upstream.ends_with(&ping));
}

#[test]
fn compressed_headers_cannot_swell_much() {
    let mut zlib = Compress::new(Compression::best(), false);
    let mut block = [&1u32.to_be_bytes()[..], &1u32.to_be_bytes(), b"a"].concat();
    let padding = MAX_HEADER_BLOCK - block.len() - 4;
    block.extend([&(padding as u32).to_be_bytes()[..], &vec![b'x'; padding]].concat());
    let mut control = |kind: u8, lead: &[u8]| {
        let mut deflated = Vec::with_capacity(1000);
        zlib.compress_vec(&block, &mut deflated, FlushCompress::Sync).unwrap();
        [&[0x80, 3, 0, kind, 0, 0, 0, (lead.len() + deflated.len()) as u8], lead, &deflated].concat()
    };
    let opening = |stream: u32| [&stream.to_be_bytes()[..], &[0; 6]].concat();
    let streams: Vec<_> = (7..2007).step_by(2).flat_map(|stream| control(1, &opening(stream))).collect();

    let mut session = Session::open(Kind::Spdy);
    session.client_sends(&streams).unwrap();
    assert!(session.out.to_upstream.len() < 12 * streams.len());
    assert_eq!(session.transcript.streams_opened, 1003);
    assert!(session.client_sends(&control(8, &7u32.to_be_bytes())).is_err());
}
