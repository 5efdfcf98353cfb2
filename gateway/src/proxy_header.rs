//! The PROXY protocol, versions 1 and 2, by which a load balancer says who its client is.

use std::net::IpAddr;

use ppp::{PartialResult, v1, v2};
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;

use crate::refusal::Refusal;

/// Version 2 can carry extensions, such as the ID of a cloud's endpoint.
const MAX_HEADER: usize = 4096;
const MAX_TEXT_HEADER: usize = 107;

#[derive(Debug, PartialEq, Eq)]
struct Header {
    length: usize,
    /// `None` if the load balancer speaks for itself, as in a health check.
    source: Option<IpAddr>,
}

/// Leaves in `received` what came after the header.
pub async fn read(stream: &mut TcpStream, received: &mut Vec<u8>) -> Result<Option<IpAddr>, Refusal> {
    loop {
        received.reserve(MAX_HEADER / 2);
        if received.len() >= MAX_HEADER || !stream.read_buf(received).await.is_ok_and(|count| count > 0) {
            return Err(Refusal::BadProxyHeader);
        }
        if let Some(Header { length, source }) = parse(received)? {
            received.drain(..length);
            return Ok(source.map(|address| address.to_canonical()));
        }
    }
}

/// `None` while more has to come.
fn parse(bytes: &[u8]) -> Result<Option<Header>, Refusal> {
    if bytes.starts_with(b"P") {
        return parse_text(bytes);
    }
    let header = match v2::Header::try_from(bytes) {
        Ok(header) => header,
        Err(error) if error.is_incomplete() => return Ok(None),
        Err(_) => return Err(Refusal::BadProxyHeader),
    };
    let source = match (header.command, header.addresses) {
        (v2::Command::Proxy, v2::Addresses::IPv4(addresses)) => Some(addresses.source_address.into()),
        (v2::Command::Proxy, v2::Addresses::IPv6(addresses)) => Some(addresses.source_address.into()),
        _ => None,
    };
    Ok(Some(Header { length: header.len(), source }))
}

/// The crate takes half an address for a wrong one, so it gets whole lines only.
fn parse_text(bytes: &[u8]) -> Result<Option<Header>, Refusal> {
    let Some(end) = bytes.iter().take(MAX_TEXT_HEADER).position(|byte| *byte == b'\n') else {
        return if bytes.len() < MAX_TEXT_HEADER { Ok(None) } else { Err(Refusal::BadProxyHeader) };
    };
    let source = match v1::Header::try_from(&bytes[..=end]).map_err(|_| Refusal::BadProxyHeader)?.addresses {
        v1::Addresses::Tcp4(addresses) => Some(addresses.source_address.into()),
        v1::Addresses::Tcp6(addresses) => Some(addresses.source_address.into()),
        v1::Addresses::Unknown => None,
    };
    Ok(Some(Header { length: end + 1, source }))
}

#[cfg(test)]
mod tests {
    use std::net::SocketAddr;

    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    fn header(source: IpAddr, is_text: bool) -> Vec<u8> {
        let ends = (SocketAddr::new(source, 40_000), SocketAddr::new(source, 443));
        if is_text {
            return v1::Addresses::from(ends).to_string().into();
        }
        v2::Builder::with_addresses(v2::Version::Two | v2::Command::Proxy, v2::Protocol::Stream, ends).build().unwrap()
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), ..Config::default() })]

        #[test]
        fn a_header_is_awaited_however_it_is_split_and_takes_nothing_that_follows(source: IpAddr, is_text: bool, rest: Vec<u8>) {
            let header = header(source, is_text);
            for cut in 1..header.len() {
                prop_assert_eq!(parse(&header[..cut]), Ok(None));
            }
            let expected = Header { length: header.len(), source: Some(source) };
            prop_assert_eq!(parse(&[header, rest].concat()), Ok(Some(expected)));
        }

        #[test]
        fn a_damaged_header_never_reaches_past_its_bytes(source: IpAddr, is_text: bool, at: prop::sample::Index, byte: u8) {
            let mut header = header(source, is_text);
            *at.get_mut(&mut header) = byte;
            prop_assert!(parse(&header).ok().flatten().is_none_or(|parsed| parsed.length <= header.len()));
        }
    }
}
