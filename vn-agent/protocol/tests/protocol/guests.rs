//! Port forwarding into a guest, where the agent plays the runtime.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use kata_routes_forward::{self as guest, Frame::*};
use proptest::collection::vec;
use proptest::prelude::*;
use tokio_tungstenite::tungstenite::protocol::frame::Frame as TheirFrame;
use tokio_tungstenite::tungstenite::protocol::frame::coding::{Data as DataCode, OpCode};
use vn_agent_protocol::conversation::{Conclusion, Conversation, GuestChannels, GuestSpdy, Output, Transcript, Tunnel};
use vn_agent_protocol::spdy::{Encoder, Frame, Headers};
use vn_agent_protocol::websocket::{BINARY, CLOSE, TEXT};

use crate::invariants::{Kind, SUPER_NAMESPACE, Said, Session, pod, read_spdy, read_websocket};

fn session(conversation: impl Conversation + 'static) -> Session {
    let (conversation, transcript) = (Box::new(conversation), Transcript::new(pod()));
    let mut session = Session { kind: Kind::GuestSpdy, conversation, transcript, out: Output::default() };
    session.conversation.open(&mut session.out);
    session
}

fn masked(code: DataCode, payload: Vec<u8>) -> Vec<u8> {
    let (mut frame, mut bytes) = (TheirFrame::message(payload, OpCode::Data(code), true), Vec::new());
    frame.header_mut().mask = Some([1, 2, 3, 4]);
    frame.format(&mut bytes).expect("room for it");
    bytes
}

fn from_client(frames: &[Frame]) -> Vec<u8> {
    let (mut encoder, mut bytes) = (Encoder::default(), Vec::new());
    frames.iter().for_each(|frame| encoder.encode(frame, &mut bytes));
    bytes
}

fn wire(frames: &[guest::Frame]) -> Vec<u8> {
    frames.iter().flat_map(guest::Frame::to_vec).collect()
}

fn syn(stream: u32, stream_type: &str, port: &str, request: &str) -> Frame<'static> {
    let headers = Headers::new(&[("streamtype", stream_type), ("port", port), ("requestid", request)]);
    Frame::SynStream { stream, fin: false, headers }
}

/// Interleaved, as kubectl opens them for two connections at once: port 80 has streams 1 and 7, port 443 has 3 and 5.
fn two_connections(then: &[Frame]) -> Vec<u8> {
    let opening = [
        syn(1, "error", "80", "0"),
        syn(3, "error", "443", "1"),
        syn(5, "data", "443", "1"),
        syn(7, "data", "80", "0"),
    ];
    from_client(&[&opening, then].concat())
}

/// What a SPDY stream carried, and how often it was ended.
fn stream(spdy: &[u8], wanted: u32) -> (Vec<u8>, usize) {
    let (said, violation, _) = read_spdy(spdy, usize::MAX);
    assert_eq!(violation, None);
    let byte =
        |said: &Said| if let Said::Byte(stream, byte) = *said { (stream == wanted).then_some(byte) } else { None };
    (said.iter().filter_map(byte).collect(), said.iter().filter(|said| **said == Said::Fin(wanted)).count())
}

#[test]
fn an_error_reaches_its_own_connection_in_the_tenants_names_and_a_loss_reaches_the_rest() {
    let mut session = session(GuestSpdy::default());
    session.client_sends(&two_connections(&[])).unwrap();
    session.upstream_sends(&wire(&[Close { connection: 7, error: Some(format!("no {SUPER_NAMESPACE}")) }])).unwrap();
    session.close();
    let heard = |number| stream(&session.out.to_client, number);
    assert_eq!(heard(1), (b"error forwarding port 80 to pod web, uid 7777-aaaa: no shop".to_vec(), 1));
    assert_eq!(heard(3), (b"vn-agent: the kubelet died".to_vec(), 1));
    assert_eq!([heard(5), heard(7)], [(vec![], 1), (vec![], 1)]);
    assert_eq!(session.transcript.ports, [443, 80]);
}

#[test]
fn a_reset_closes_the_connection_and_ends_its_error_stream() {
    let mut session = session(GuestSpdy::default());
    session.client_sends(&two_connections(&[Frame::Reset { stream: 7, status: 5 }])).unwrap();
    assert!(session.out.to_upstream.ends_with(&wire(&[Close { connection: 7, error: None }])));
    assert_eq!([1, 3].map(|number| stream(&session.out.to_client, number).1), [1, 0]);
}

#[test]
fn a_stream_without_a_port_is_refused_and_streams_are_limited() {
    let mut session = session(GuestSpdy::default());
    let many = (1..=8193).map(|number| syn(2 * number + 1, "error", "80", &number.to_string()));
    let frames: Vec<_> = [syn(1, "data", "0", "x")].into_iter().chain(many).collect();
    assert!(session.client_sends(&from_client(&frames)).unwrap_err().to_string().contains("limit of 8192"));
    assert!(session.out.to_client.starts_with(&from_client(&[Frame::Reset { stream: 1, status: 3 }])));
    assert_eq!(session.out.to_upstream, b"");
}

#[test]
fn channels_open_with_their_ports_and_the_socket_closes_after_the_last() {
    for base64 in [false, true] {
        let message = |channel: u8, data: &[u8]| match base64 {
            true => (TEXT, [&[b'0' + channel], BASE64_STANDARD.encode(data).as_bytes()].concat()),
            false => (BINARY, [&[channel], data].concat()),
        };
        let mut session = session(GuestChannels::new(&[80, 443], base64));
        let code = if base64 { DataCode::Text } else { DataCode::Binary };
        for channel in [1, 2, 4] {
            session.client_sends(&masked(code, message(channel, b"up").1)).unwrap();
        }
        let opened = [Open { connection: 0, port: 80 }, Open { connection: 2, port: 443 }];
        assert_eq!(session.out.to_upstream, [wire(&opened), wire(&[Data { connection: 2, payload: b"up" }])].concat());

        let refused = Close { connection: 0, error: Some("refused".into()) };
        let [down, stray] = [2, 1].map(|connection| Data { connection, payload: b"down" });
        session.upstream_sends(&wire(&[refused, stray, down, Close { connection: 2, error: None }])).unwrap();
        let wanted = [
            message(0, &[80, 0]),
            message(1, &[80, 0]),
            message(2, &[187, 1]),
            message(3, &[187, 1]),
            message(1, b"error forwarding port 80 to pod web, uid 7777-aaaa: refused"),
            message(2, b"down"),
            (CLOSE, 1000_u16.to_be_bytes().to_vec()),
        ];
        assert_eq!(read_websocket(&session.out.to_client, usize::MAX).0, wanted);
        assert_eq!(session.transcript.conclusion, Some(Conclusion::Closed));
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn bytes_and_ends_pass_whole_however_they_are_cut(
        up in vec(any::<u8>(), 1..300),
        down in vec(any::<u8>(), 0..300),
        cut in 1..100_usize,
        tunnelled: bool,
    ) {
        let mut session = if tunnelled { session(Tunnel::around(GuestSpdy::default())) } else { session(GuestSpdy::default()) };
        for piece in two_connections(&[Frame::Data { stream: 5, fin: true, payload: &up }]).chunks(cut) {
            session.client_sends(&if tunnelled { masked(DataCode::Binary, piece.to_vec()) } else { piece.to_vec() }).unwrap();
        }
        let answer = [Data { connection: 5, payload: &down }, Fin { connection: 5 }, Close { connection: 5, error: None }];
        wire(&answer).chunks(cut).try_for_each(|piece| session.upstream_sends(piece)).unwrap();

        let (mut decoder, mut rest) = (guest::Decoder::default(), &session.out.to_upstream[..]);
        let (mut arrived, mut others) = (Vec::new(), Vec::new());
        while let Some(frame) = decoder.next(&mut rest).unwrap() {
            match frame {
                Data { connection: 5, payload } if others.len() == 2 => arrived.extend_from_slice(payload),
                other => others.push(other),
            }
        }
        prop_assert_eq!(arrived, up);
        prop_assert_eq!(others, [Open { connection: 5, port: 443 }, Open { connection: 7, port: 80 }, Fin { connection: 5 }]);
        let unwrapped = || read_websocket(&session.out.to_client, usize::MAX).0.into_iter().flat_map(|it| it.1).collect();
        let spdy = if tunnelled { unwrapped() } else { session.out.to_client.clone() };
        prop_assert_eq!([5, 3, 7].map(|number| stream(&spdy, number)), [(down, 1), (vec![], 1), (vec![], 0)]);
    }

    #[test]
    fn a_guest_can_write_only_to_data_streams_and_end_each_stream_once(script in vec((0..4, 0..10_u32), 0..30)) {
        let mut session = session(GuestSpdy::default());
        session.client_sends(&two_connections(&[])).unwrap();
        for (kind, connection) in script {
            let frames = [Data { connection, payload: b"\xff" }, Fin { connection }, Close { connection, error: None }, Alive];
            session.upstream_sends(&frames[kind as usize].to_vec()).unwrap();
        }
        let opening = wire(&[Open { connection: 9, port: 22 }]);
        prop_assert!(session.upstream_sends(&opening).is_err());
        session.close();
        for number in 1..10 {
            let (bytes, ends) = stream(&session.out.to_client, number);
            prop_assert_eq!(ends, usize::from([1, 3, 5, 7].contains(&number)));
            prop_assert!([5, 7].contains(&number) || !bytes.contains(&0xff));
        }
    }
}
