//! Tells a pod's start gate that its firewall stands.

use std::io;

use kata_routes_kernel::NetworkNamespace;
use socket2::{Domain, SockAddr, SockAddrStorage, Socket, Type};
use vc_tenancy::gate::ALL_CLEAR;

/// IPv4 from 0.0.0.0 to 255.255.255.255, with a time to live of 1, for an empty UDP datagram.
const IP_HEADER: [u8; 20] = [0x45, 0, 0, 28, 0, 0, 0, 0, 1, 17, 0xb9, 0xd2, 0, 0, 0, 0, 255, 255, 255, 255];
pub const LOOPBACK_INDEX: u32 = 1;

/// Its socket is opened on first use and then kept, because closing one waits for the whole network stack.
pub struct Sender {
    namespace: Option<NetworkNamespace>,
    socket: Option<Socket>,
}

impl Sender {
    pub fn new(namespace: Option<NetworkNamespace>) -> Self {
        Self { namespace, socket: None }
    }

    pub fn send(&mut self, link_index: u32) -> io::Result<()> {
        let open = || Socket::new(Domain::PACKET, Type::DGRAM.nonblocking(), None);
        let socket = match self.socket.take() {
            Some(socket) => socket,
            None => self.namespace.as_ref().map_or_else(open, |namespace| namespace.enter(open))?,
        };
        let [high, low] = ALL_CLEAR.port().to_be_bytes();
        let packet = [&IP_HEADER[..], &[high, low, high, low, 0, 8, 0, 0]].concat();
        self.socket.insert(socket).send_to(&packet, &broadcast_on(link_index)).map(drop)
    }
}

#[expect(unsafe_code, reason = "only a packet socket sends from 0.0.0.0, and no safe type names its addresses")]
fn broadcast_on(link_index: u32) -> SockAddr {
    let address = libc::sockaddr_ll {
        sll_family: libc::AF_PACKET as u16,
        sll_protocol: (libc::ETH_P_IP as u16).to_be(),
        sll_ifindex: link_index.cast_signed(),
        sll_hatype: 0,
        sll_pkttype: 0,
        sll_halen: 6,
        sll_addr: [0xff; 8],
    };
    let mut storage = SockAddrStorage::zeroed();
    // SAFETY: `sockaddr_ll` is one of the socket addresses that the storage is made for, and it is written whole.
    unsafe {
        *storage.view_as() = address;
        SockAddr::new(storage, size_of::<libc::sockaddr_ll>() as libc::socklen_t)
    }
}
