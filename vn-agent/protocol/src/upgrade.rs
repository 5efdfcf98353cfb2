//! The HTTP upgrade: what the client may ask for, what the upstream is asked, and whether its answer matches.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::header::{CONNECTION, SEC_WEBSOCKET_ACCEPT, SEC_WEBSOCKET_KEY, SEC_WEBSOCKET_PROTOCOL};
use http::header::{SEC_WEBSOCKET_VERSION, UPGRADE};
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode};
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;

use crate::Refusal;
use crate::conversation::{
    ChannelBridge, Conversation, GuestChannels, GuestSpdy, Purpose, SpdyRelay, Tunnel, WebSocketRelay,
};
use crate::route::{Action, Streams};

const STREAM_PROTOCOL: HeaderName = HeaderName::from_static("x-stream-protocol-version");
const SPDY: &str = "SPDY/3.1";
const WEBSOCKET: &str = "websocket";
const V5: &str = "v5.channel.k8s.io";
const V4: &str = "v4.channel.k8s.io";
const PORT_FORWARD: &str = "portforward.k8s.io";
const TUNNEL: &str = "SPDY/3.1+portforward.k8s.io";
const SPDY_COMMAND: [&str; 5] = [V5, V4, "v3.channel.k8s.io", "v2.channel.k8s.io", "channel.k8s.io"];
const CHANNELS: [&str; 4] = [V4, "v4.base64.channel.k8s.io", "channel.k8s.io", "base64.channel.k8s.io"];

/// How a session will be carried.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Upgrade {
    /// SPDY on both sides.
    Spdy { offers: Vec<&'static str> },
    /// A WebSocket protocol that every container runtime speaks, on both sides.
    WebSocket { key: HeaderValue, offers: Vec<&'static str> },
    /// WebSocket v5 from the client, SPDY upstream. Probing a kubelet for v5 leaks goroutines in the runtime, and v4
    /// cannot end stdin, so v5 is always translated.
    Bridge { key: HeaderValue, streams: Streams },
    /// SPDY inside WebSocket messages from the client, bare SPDY upstream.
    Tunnel { key: HeaderValue },
}

/// An upgrade that the upstream has agreed to.
pub struct Agreement {
    /// For the 101 that goes to the client.
    pub headers: HeaderMap,
    pub conversation: Box<dyn Conversation>,
    /// The client's transport and subprotocol, for the audit record.
    pub protocol: String,
}

impl Upgrade {
    pub fn parse(action: &Action, headers: &HeaderMap) -> Result<Self, Refusal> {
        let streams = action.streams();
        if upgrades_to(headers, SPDY) {
            let known: &[&str] = if streams.is_some() { &SPDY_COMMAND } else { &[PORT_FORWARD] };
            return Ok(Self::Spdy { offers: known_offers(headers, &STREAM_PROTOCOL, known)? });
        }
        if !upgrades_to(headers, WEBSOCKET) {
            return Err(Refusal::bad_request("this route needs an upgrade to SPDY/3.1 or WebSocket"));
        }
        let key = headers
            .get(SEC_WEBSOCKET_KEY)
            .filter(|key| BASE64_STANDARD.decode(key).is_ok_and(|nonce| nonce.len() == 16))
            .filter(|_| tokens(headers, &SEC_WEBSOCKET_VERSION).any(|version| version == "13"))
            .ok_or_else(|| Refusal::bad_request("a WebSocket handshake needs version 13 and a 16-byte key"))?
            .clone();
        let offered = |wanted| tokens(headers, &SEC_WEBSOCKET_PROTOCOL).any(|offer| offer == wanted);
        Ok(match streams {
            Some(streams) if offered(V5) => Self::Bridge { key, streams },
            None if offered(TUNNEL) => Self::Tunnel { key },
            // Offering nothing asks for the first channel protocol.
            _ if tokens(headers, &SEC_WEBSOCKET_PROTOCOL).next().is_none() => Self::WebSocket { key, offers: vec![] },
            _ => Self::WebSocket { key, offers: known_offers(headers, &SEC_WEBSOCKET_PROTOCOL, &CHANNELS)? },
        })
    }

    /// The upstream transport, the header that carries its subprotocols, and those on offer.
    fn upstream(&self) -> (&'static str, HeaderName, &[&'static str]) {
        match self {
            Self::Spdy { offers } => (SPDY, STREAM_PROTOCOL, offers),
            Self::WebSocket { offers, .. } => (WEBSOCKET, SEC_WEBSOCKET_PROTOCOL, offers),
            Self::Bridge { .. } => (SPDY, STREAM_PROTOCOL, &[V4]),
            Self::Tunnel { .. } => (SPDY, STREAM_PROTOCOL, &[PORT_FORWARD]),
        }
    }

    pub fn upstream_request(&self) -> (Method, HeaderMap) {
        let (transport, offer_header, offers) = self.upstream();
        let mut headers = upgrade_headers(transport);
        if let Self::WebSocket { key, .. } = self {
            headers.insert(SEC_WEBSOCKET_KEY, key.clone());
            headers.insert(SEC_WEBSOCKET_VERSION, HeaderValue::from_static("13"));
            // Go's WebSocket server reads only the first line of this header.
            let offers = HeaderValue::try_from(offers.join(", ")).ok().filter(|offers| !offers.is_empty());
            headers.extend(offers.map(|offers| (offer_header, offers)));
            return (Method::GET, headers);
        }
        for offer in offers {
            headers.append(&offer_header, HeaderValue::from_static(offer));
        }
        (Method::POST, headers)
    }

    /// `None` unless the upstream switched to exactly what it was asked for.
    pub fn agree(&self, action: &Action, status: StatusCode, answer: &HeaderMap) -> Option<Agreement> {
        let (transport, offer_header, offers) = self.upstream();
        if status != StatusCode::SWITCHING_PROTOCOLS || !upgrades_to(answer, transport) {
            return None;
        }
        let chosen = match tokens(answer, &offer_header).collect::<Vec<_>>()[..] {
            [] if offers.is_empty() => "",
            [chosen] => *offers.iter().find(|&&offer| offer == chosen)?,
            _ => return None,
        };
        let purpose = match action {
            Action::PortForward { .. } => Purpose::PortForward,
            _ if chosen.starts_with("v4.") || chosen == V5 => Purpose::Command,
            _ => Purpose::LegacyCommand,
        };
        let (key, subprotocol, conversation): (_, _, Box<dyn Conversation>) = match self {
            Self::Spdy { .. } => (None, chosen, Box::new(SpdyRelay::new(purpose))),
            Self::WebSocket { key, .. } => {
                if answer.get(SEC_WEBSOCKET_ACCEPT)? != &derive_accept_key(key.as_bytes()) {
                    return None;
                }
                (Some(key), chosen, Box::new(WebSocketRelay::new(purpose, chosen.contains("base64"))))
            }
            Self::Bridge { key, streams } => (Some(key), V5, Box::new(ChannelBridge::new(*streams))),
            Self::Tunnel { key } => (Some(key), TUNNEL, Box::new(Tunnel::default())),
        };
        Agreement::new(key, subprotocol, conversation)
    }

    /// For port forwarding into a Kata guest, where the agent answers in the runtime's place.
    pub fn agree_for_guest(&self, ports: &[u16]) -> Result<Agreement, Refusal> {
        let agreement = match self {
            Self::Spdy { .. } => Agreement::new(None, PORT_FORWARD, Box::new(GuestSpdy::default())),
            Self::Tunnel { key } => Agreement::new(Some(key), TUNNEL, Box::new(Tunnel::around(GuestSpdy::default()))),
            Self::WebSocket { key, offers } if !ports.is_empty() => {
                let chosen = offers.first().copied().unwrap_or_default();
                Agreement::new(Some(key), chosen, Box::new(GuestChannels::new(ports, chosen.contains("base64"))))
            }
            Self::WebSocket { .. } | Self::Bridge { .. } => None,
        };
        agreement.ok_or_else(|| Refusal::bad_request("query parameter \"port\" is required"))
    }
}

impl Agreement {
    fn new(key: Option<&HeaderValue>, subprotocol: &'static str, conversation: Box<dyn Conversation>) -> Option<Self> {
        let (transport, header) = key.map_or((SPDY, STREAM_PROTOCOL), |_| (WEBSOCKET, SEC_WEBSOCKET_PROTOCOL));
        let mut headers = upgrade_headers(transport);
        if let Some(key) = key {
            headers.insert(SEC_WEBSOCKET_ACCEPT, derive_accept_key(key.as_bytes()).try_into().ok()?);
        }
        if !subprotocol.is_empty() {
            headers.insert(header, HeaderValue::from_static(subprotocol));
        }
        Some(Self { headers, conversation, protocol: [transport, subprotocol].join(" ").trim_end().to_owned() })
    }
}

fn tokens<'a>(headers: &'a HeaderMap, name: &HeaderName) -> impl Iterator<Item = &'a str> + use<'a> {
    let lines = headers.get_all(name).into_iter().filter_map(|value| value.to_str().ok());
    lines.flat_map(|line| line.split(',')).map(str::trim).filter(|token| !token.is_empty())
}

fn upgrades_to(headers: &HeaderMap, transport: &str) -> bool {
    tokens(headers, &CONNECTION).any(|token| token.eq_ignore_ascii_case("upgrade"))
        && headers.get(UPGRADE).is_some_and(|value| value.as_bytes().eq_ignore_ascii_case(transport.as_bytes()))
}

fn upgrade_headers(transport: &'static str) -> HeaderMap {
    [(CONNECTION, "Upgrade"), (UPGRADE, transport)]
        .into_iter()
        .map(|(name, value)| (name, HeaderValue::from_static(value)))
        .collect()
}

/// The client's offers in its own order, less those whose frames the agent could not follow.
fn known_offers(headers: &HeaderMap, name: &HeaderName, known: &[&'static str]) -> Result<Vec<&'static str>, Refusal> {
    let mut offers = Vec::new();
    for &offer in tokens(headers, name).filter_map(|offer| known.iter().find(|&&known| known == offer)) {
        if !offers.contains(&offer) {
            offers.push(offer);
        }
    }
    if offers.is_empty() {
        return Err(Refusal::bad_request(format!("{name} must offer one of {}", known.join(", "))));
    }
    Ok(offers)
}
