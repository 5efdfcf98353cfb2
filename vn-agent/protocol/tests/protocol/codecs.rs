use proptest::collection::vec;
use proptest::prelude::*;
use tokio_tungstenite::tungstenite::protocol::frame::Frame as TheirFrame;
use tokio_tungstenite::tungstenite::protocol::frame::coding::{Data, OpCode};
use vn_agent_protocol::Violation;
use vn_agent_protocol::spdy::{Encoder, Frame, Headers};
use vn_agent_protocol::websocket::{self, BINARY};

use crate::invariants::{self, Said, meaning, read_spdy, read_websocket};

fn spdy_frames() -> impl Strategy<Value = (Vec<u8>, Vec<Said>)> {
    let frame =
        (0..7, 1..1u32 << 31, any::<bool>(), vec(any::<u8>(), 0..300), vec(("[a-z]{1,12}", "[ -~]{0,20}"), 0..4));
    vec(frame, 0..12).prop_map(|frames| {
        let (mut encoder, mut bytes, mut said) = (Encoder::default(), Vec::new(), Vec::new());
        for (kind, stream, fin, payload, pairs) in frames {
            let headers = Headers::new(&pairs.iter().map(|(name, value)| (&**name, &**value)).collect::<Vec<_>>());
            let frame = match kind {
                0 => Frame::SynStream { stream, fin, headers },
                1 => Frame::SynReply { stream, fin, headers },
                2 => Frame::Headers { stream, fin, headers },
                3 => Frame::Reset { stream, status: 5 },
                4 => Frame::Ping { id: stream },
                5 => Frame::GoAway { last_stream: stream, status: 0 },
                _ => Frame::Data { stream, fin, payload: &payload },
            };
            encoder.encode(&frame, &mut bytes);
            said.extend(meaning(&frame));
        }
        (bytes, said)
    })
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn spdy_frames_survive_short_reads((bytes, said) in spdy_frames(), step in 1..40usize) {
        let (read, violation, _) = read_spdy(&bytes, step);
        prop_assert_eq!((read, violation), (said, None));
    }

    #[test]
    fn damaged_spdy_reads_the_same_however_it_is_cut(
        (mut bytes, _) in spdy_frames(),
        damage in vec(any::<(prop::sample::Index, u8)>(), 1..4),
        step: u8,
    ) {
        bytes.insert(0, step);
        for (place, byte) in damage {
            *place.get_mut(&mut bytes) = byte;
        }
        invariants::spdy(&bytes);
    }

    #[test]
    fn websocket_frames_agree_with_tungstenite(
        messages in vec((prop_oneof![0..300usize, 65_530..65_540usize], any::<Option<[u8; 4]>>()), 0..4),
        step in 1..2000usize,
    ) {
        let (mut theirs, mut sent) = (Vec::new(), Vec::new());
        for (length, mask) in messages {
            let payload: Vec<u8> = (0..length).map(|index| index as u8).collect();
            let mut frame = TheirFrame::message(payload.clone(), OpCode::Data(Data::Binary), true);
            frame.header_mut().mask = mask;
            let start = theirs.len();
            frame.format(&mut theirs).unwrap();
            if mask.is_none() {
                let mut ours = Vec::new();
                websocket::encode(BINARY, &[&payload], &mut ours);
                prop_assert_eq!(&ours, &theirs[start..]);
            }
            sent.push((BINARY, payload));
        }
        prop_assert_eq!(read_websocket(&theirs, step), (sent, Ok(0)));
    }

    #[test]
    fn any_websocket_bytes_read_the_same_however_they_are_cut(bytes in vec(prop_oneof![0..9u8, 0x80..0x89u8], 0..200)) {
        invariants::websocket(&bytes);
    }
}

#[test]
fn a_huge_frame_is_refused_by_its_header() {
    let control = read_spdy(&[0x80, 3, 0, 1, 0, 0xff, 0xff, 0xff], 1).1;
    assert!(matches!(control, Some(Violation::OverLimit { limit: 8192, .. })), "{control:?}");
    let message = read_websocket(&[0x82, 127, 0, 0, 1, 0, 0, 0, 0, 0], 1).1;
    assert!(matches!(message, Err(Violation::OverLimit { .. })), "{message:?}");
}
