//! Netlink: messages, attributes and a blocking socket. The kernel answers within the call that asks.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;

use rustix::io::Errno;
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};

use crate::NetworkNamespace;

const MESSAGE_HEADER: usize = 16;
const NETFILTER_HEADER: usize = 4;
const ATTRIBUTE_HEADER: usize = 4;
/// The kernel fills at most 32 KiB at a time.
const RECEIVE_BYTES: usize = 32 * 1024;
/// What every socket can send without a larger buffer.
const DEFAULT_SEND_BYTES: usize = 64 * 1024;

/// A sequence of attributes under construction.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Writer(Vec<u8>);

impl Writer {
    pub fn bytes(&mut self, kind: u16, value: &[u8]) -> &mut Self {
        self.nested(kind, |writer| writer.0.extend(value))
    }

    pub fn number(&mut self, kind: u16, value: u32) -> &mut Self {
        self.bytes(kind, &value.to_be_bytes())
    }

    pub fn text(&mut self, kind: u16, value: &str) -> &mut Self {
        self.nested(kind, |writer| writer.0.extend(value.bytes().chain([0])))
    }

    /// An attribute can hold 64 KiB. Callers keep below that.
    pub fn nested(&mut self, kind: u16, fill: impl FnOnce(&mut Self)) -> &mut Self {
        let start = self.0.len();
        self.0.extend([0, 0]);
        self.0.extend(kind.to_ne_bytes());
        fill(self);
        let length = (self.0.len() - start) as u16;
        self.0[start..start + 2].copy_from_slice(&length.to_ne_bytes());
        self.0.resize(self.0.len().next_multiple_of(4), 0);
        self
    }

    pub fn read(&self) -> Attributes<'_> {
        Attributes(&self.0)
    }
}

/// The value of an attribute, which may itself be a sequence of attributes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Attributes<'a>(pub &'a [u8]);

impl<'a> Attributes<'a> {
    pub fn iter(self) -> impl Iterator<Item = (u16, Attributes<'a>)> {
        let mut rest = self.0;
        std::iter::from_fn(move || {
            let &[l0, l1, k0, k1] = rest.first_chunk()?;
            let length = usize::from(u16::from_ne_bytes([l0, l1]));
            let value = rest.get(ATTRIBUTE_HEADER..length)?;
            rest = rest.get(length.next_multiple_of(4)..).unwrap_or_default();
            Some((u16::from_ne_bytes([k0, k1]) & libc::NLA_TYPE_MASK as u16, Attributes(value)))
        })
    }

    pub fn get(self, kind: u16) -> Option<Attributes<'a>> {
        self.iter().find_map(|(found, value)| (found == kind).then_some(value))
    }

    pub fn array<const N: usize>(self, kind: u16) -> Option<[u8; N]> {
        self.get(kind)?.0.try_into().ok()
    }

    pub fn number(self, kind: u16) -> Option<u32> {
        self.array(kind).map(u32::from_be_bytes)
    }

    pub fn text(self, kind: u16) -> Option<&'a str> {
        std::ffi::CStr::from_bytes_until_nul(self.get(kind)?.0).ok()?.to_str().ok()
    }

    pub fn to_writer(self) -> Writer {
        Writer(self.0.to_vec())
    }
}

/// What a message to netfilter is and whom it is for.
#[derive(Clone, Copy)]
pub struct Header {
    pub kind: u16,
    pub flags: i32,
    pub family: u8,
    pub resource: u16,
}

impl Header {
    pub fn new(subsystem: i32, command: i32, family: u8) -> Self {
        Self { kind: (subsystem << 8 | command) as u16, flags: 0, family, resource: 0 }
    }

    pub fn with(self, flags: i32) -> Self {
        Self { flags, ..self }
    }
}

/// Messages that go to the kernel in one call.
#[derive(Default)]
pub struct Messages(Writer);

impl Messages {
    pub fn one(header: Header, fill: impl FnOnce(&mut Writer)) -> Self {
        let mut messages = Self::default();
        messages.push(header, fill);
        messages
    }

    pub fn push(&mut self, header: Header, fill: impl FnOnce(&mut Writer)) {
        let [high, low] = header.resource.to_be_bytes();
        self.push_raw(header.kind, header.flags, &[header.family, libc::NFNETLINK_V0 as u8, high, low], fill);
    }

    /// `fixed` is the structure that this kind of message has before its attributes.
    pub fn push_raw(&mut self, kind: u16, flags: i32, fixed: &[u8], fill: impl FnOnce(&mut Writer)) {
        let buffer = &mut self.0.0;
        let start = buffer.len();
        buffer.extend([0; 4]);
        buffer.extend(kind.to_ne_bytes());
        buffer.extend(((flags | libc::NLM_F_REQUEST) as u16).to_ne_bytes());
        buffer.extend([0; 8]);
        buffer.extend(fixed);
        fill(&mut self.0);
        let length = (self.0.0.len() - start) as u32;
        self.0.0[start..start + 4].copy_from_slice(&length.to_ne_bytes());
    }
}

/// It is opened on first use, so that a kernel without netfilter is an error that the node gets to hear.
/// It then stays open, because closing waits for the kernel to free what earlier transactions deleted.
pub struct Socket {
    /// `None` is the routing protocol, whose number is 0.
    protocol: Option<net::Protocol>,
    /// `None` is the process's own.
    namespace: Option<NetworkNamespace>,
    descriptor: Option<OwnedFd>,
}

impl Default for Socket {
    fn default() -> Self {
        Self::netfilter(None)
    }
}

impl Socket {
    pub fn netfilter(namespace: Option<NetworkNamespace>) -> Self {
        Self { protocol: Some(net::netlink::NETFILTER), namespace, descriptor: None }
    }

    /// For links, routes and traffic control.
    pub fn routing(namespace: Option<NetworkNamespace>) -> Self {
        Self { protocol: None, namespace, descriptor: None }
    }

    /// Sends `messages` to netfilter, hands each reply to `visit`, and returns the first error that the kernel reports.
    pub fn exchange(&mut self, messages: &Messages, mut visit: impl FnMut(Attributes)) -> io::Result<()> {
        self.exchange_raw(messages, NETFILTER_HEADER, |_, attributes| visit(attributes))
    }

    /// The same for replies that have a structure of `fixed` bytes before their attributes.
    pub fn exchange_raw(
        &mut self,
        messages: &Messages,
        fixed: usize,
        mut visit: impl FnMut(&[u8], Attributes),
    ) -> io::Result<()> {
        let mut visit = |body: &[u8]| {
            if let Some((structure, attributes)) = body.split_at_checked(fixed) {
                visit(structure, Attributes(attributes));
            }
        };
        let descriptor = self.descriptor.take().map_or_else(|| self.open(), Ok)?;
        let request = &messages.0.0;
        if request.len() > DEFAULT_SEND_BYTES {
            net::sockopt::set_socket_send_buffer_size_force(&descriptor, request.len())?;
        }
        net::send(&descriptor, request, SendFlags::empty())?;

        let mut buffer = [MaybeUninit::uninit(); RECEIVE_BYTES];
        let mut outcome = Ok(());
        loop {
            match net::recv(&descriptor, &mut buffer, RecvFlags::DONTWAIT) {
                Ok(((datagram, _), _)) => outcome = outcome.and(replies(datagram, &mut visit)),
                Err(Errno::AGAIN) => break,
                // The socket is dropped, so that what it still holds is not taken for the next answer.
                Err(errno) => return Err(errno.into()),
            }
        }
        self.descriptor = Some(descriptor);
        outcome
    }

    fn open(&self) -> io::Result<OwnedFd> {
        let protocol = self.protocol;
        let open = || Ok(net::socket_with(AddressFamily::NETLINK, SocketType::RAW, SocketFlags::CLOEXEC, protocol)?);
        self.namespace.as_ref().map_or_else(open, |namespace| namespace.enter(open))
    }
}

fn replies(mut datagram: &[u8], visit: &mut impl FnMut(&[u8])) -> io::Result<()> {
    while let Some(&[l0, l1, l2, l3, k0, k1]) = datagram.first_chunk() {
        let length = u32::from_ne_bytes([l0, l1, l2, l3]) as usize;
        // Only an error is ever cut short, since it quotes the request.
        let body = datagram.get(MESSAGE_HEADER..length.min(datagram.len())).ok_or(io::ErrorKind::InvalidData)?;
        match i32::from(u16::from_ne_bytes([k0, k1])) {
            libc::NLMSG_ERROR | libc::NLMSG_DONE => match body.first_chunk().copied().map_or(0, i32::from_ne_bytes) {
                0 => {}
                code => return Err(io::Error::from_raw_os_error(code.saturating_neg())),
            },
            _ => visit(body),
        }
        datagram = datagram.get(length.next_multiple_of(4)..).unwrap_or_default();
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn attributes_are_read_back(written in vec((0..100_u16, vec(any::<u8>(), 0..9)), 0..9)) {
            let mut writer = Writer::default();
            for (kind, value) in &written {
                writer.bytes(*kind, value);
            }
            let read: Vec<_> = writer.read().iter().map(|(kind, value)| (kind, value.0.to_vec())).collect();
            prop_assert_eq!(read, written);
        }

        #[test]
        fn rubbish_yields_no_more_than_it_holds(bytes in vec(prop_oneof![Just(0), 0..40_u8], 0..80)) {
            let mut seen = 0;
            let _ = replies(&bytes, &mut |reply| seen += Attributes(reply).iter().map(|(_, value)| value.0.len()).sum::<usize>());
            prop_assert!(seen <= bytes.len());
        }
    }
}
