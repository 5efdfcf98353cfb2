use http::{HeaderMap, StatusCode};
use vn_agent_protocol::route::{Action, Streams};
use vn_agent_protocol::upgrade::Upgrade;

/// The example of RFC 6455.
const WEBSOCKET: &str = "upgrade: websocket\nsec-websocket-version: 13\nsec-websocket-key: dGhlIHNhbXBsZSBub25jZQ==";
const ACCEPTED: &str = "upgrade: websocket\nsec-websocket-accept: s3pPLMBiTxaQ9kYGzzhZRbK+xOo=";
const SPDY_V4: &str = "upgrade: SPDY/3.1\nx-stream-protocol-version: v4.channel.k8s.io";

fn headers(lines: &str) -> HeaderMap {
    let pairs = lines.lines().chain(["connection: Upgrade"]).filter_map(|line| line.split_once(": "));
    pairs.map(|(name, value)| (name.parse().expect("a name"), value.parse().expect("a value"))).collect()
}

/// The protocol that the client ends up with.
fn negotiate(request: &str, status: StatusCode, answer: &str) -> Option<String> {
    let action = Action::Attach { container: "c".into(), streams: Streams { stdout: true, ..Streams::default() } };
    Some(Upgrade::parse(&action, &headers(request)).ok()?.agree(&action, status, &headers(answer))?.protocol)
}

#[test]
fn only_a_matching_101_starts_a_session() {
    let switched = |request: &str, answer: &str| negotiate(request, StatusCode::SWITCHING_PROTOCOLS, answer);
    let offering = |head: &str, protocols: &str| format!("{head}\nsec-websocket-protocol: {protocols}");
    let (v4, v5) =
        (offering(WEBSOCKET, "v4.channel.k8s.io"), offering(WEBSOCKET, "v4.channel.k8s.io, v5.channel.k8s.io"));

    assert_eq!(switched(SPDY_V4, SPDY_V4).unwrap(), "SPDY/3.1 v4.channel.k8s.io");
    assert_eq!(switched(&v5, SPDY_V4).unwrap(), "websocket v5.channel.k8s.io");
    assert_eq!(switched(&v4, &offering(ACCEPTED, "v4.channel.k8s.io")).unwrap(), "websocket v4.channel.k8s.io");
    assert_eq!(switched(WEBSOCKET, ACCEPTED).unwrap(), "websocket");

    assert_eq!(negotiate(SPDY_V4, StatusCode::OK, SPDY_V4), None);
    assert_eq!(switched(SPDY_V4, &SPDY_V4.replace("SPDY/3.1", "h2c")), None);
    assert_eq!(switched(SPDY_V4, &SPDY_V4.replace("v4", "v3")), None);
    assert_eq!(switched(&v4, SPDY_V4), None);
    assert_eq!(switched(&v4, &offering(&ACCEPTED.replace("s3p", "xxx"), "v4.channel.k8s.io")), None);
    assert_eq!(switched("upgrade: h2c", "upgrade: h2c"), None);
}
