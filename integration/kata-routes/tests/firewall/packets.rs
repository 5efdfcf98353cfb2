//! The bytes of packets that no ordinary socket sends.

use std::net::{IpAddr, SocketAddr};

pub const UDP: u8 = 17;
pub const ICMP6: u8 = 58;
pub const SCTP_INIT: u8 = 1;
pub const SCTP_INIT_ACK: u8 = 2;

pub fn octets(address: IpAddr) -> Vec<u8> {
    match address {
        IpAddr::V4(address) => address.octets().to_vec(),
        IpAddr::V6(address) => address.octets().to_vec(),
    }
}

fn length(bytes: usize) -> [u8; 2] {
    u16::try_from(bytes).unwrap().to_be_bytes()
}

/// Fills in the Internet checksum at `offset`, over `prefix` and the message.
pub fn checksummed(mut message: Vec<u8>, offset: usize, prefix: &[u8]) -> Vec<u8> {
    let words = prefix.chunks(2).chain(message.chunks(2));
    let mut sum: u32 = words.map(|pair| u32::from(u16::from_be_bytes([pair[0], *pair.get(1).unwrap_or(&0)]))).sum();
    while sum > 0xffff {
        sum = (sum & 0xffff) + (sum >> 16);
    }
    message[offset..offset + 2].copy_from_slice(&(!u16::try_from(sum).unwrap()).to_be_bytes());
    message
}

/// Its words add up to those of either family's.
fn pseudo_header(from: IpAddr, to: IpAddr, protocol: u8, bytes: usize) -> Vec<u8> {
    [&octets(from)[..], &octets(to), &[0, protocol], &length(bytes)].concat()
}

/// An IP packet. `options` are IPv4's, and `fragment` is its word of flags and offset.
pub fn ip_with(from: IpAddr, to: IpAddr, protocol: u8, options: &[u8], fragment: u16, payload: &[u8]) -> Vec<u8> {
    let ends = [octets(from), octets(to)].concat();
    if from.is_ipv6() {
        return [&[0x60, 0, 0, 0][..], &length(payload.len()), &[protocol, 255], &ends, payload].concat();
    }
    let words = u8::try_from(5 + options.len() / 4).unwrap();
    let (total, rest) = (length(20 + options.len() + payload.len()), [255, protocol, 0, 0]);
    let header = [&[0x40 | words, 0][..], &total, &[0x77, 0x77], &fragment.to_be_bytes(), &rest, &ends, options];
    [&checksummed(header.concat(), 10, &[]), payload].concat()
}

pub fn ip(from: IpAddr, to: IpAddr, protocol: u8, payload: &[u8]) -> Vec<u8> {
    ip_with(from, to, protocol, &[], 0, payload)
}

pub fn udp(from: SocketAddr, to: SocketAddr) -> Vec<u8> {
    let datagram = [from.port(), to.port(), 10, 0, 0x3f3f].map(u16::to_be_bytes).concat();
    checksummed(datagram, 6, &pseudo_header(from.ip(), to.ip(), UDP, 10))
}

pub fn udp_packet(from: SocketAddr, to: SocketAddr) -> Vec<u8> {
    ip(from.ip(), to.ip(), UDP, &udp(from, to))
}

pub fn icmp6(from: IpAddr, to: IpAddr, kind: u8, body: &[u8]) -> Vec<u8> {
    checksummed([&[kind, 0, 0, 0], body].concat(), 2, &pseudo_header(from, to, ICMP6, 4 + body.len()))
}

/// An INIT or an INIT ACK that connection tracking accepts.
pub fn sctp(from: u16, to: u16, chunk: u8) -> Vec<u8> {
    const TAG: u8 = 7;
    let header = [0, 0, 0, if chunk == SCTP_INIT { 0 } else { TAG }, 0, 0, 0, 0];
    let chunk = [chunk, 0, 0, 20, 0, 0, 0, TAG, 0, 1, 0, 0, 0, 1, 0, 1, 0, 0, 0, 1];
    let mut packet = [&from.to_be_bytes()[..], &to.to_be_bytes(), &header, &chunk].concat();
    let shift = |crc: u32, _| (crc >> 1) ^ ((crc & 1) * 0x82f6_3b78);
    let crc32c = !packet.iter().fold(!0, |crc, byte| (0..8).fold(crc ^ u32::from(*byte), shift));
    packet[8..12].copy_from_slice(&crc32c.to_le_bytes());
    packet
}
