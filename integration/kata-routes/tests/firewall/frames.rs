//! Packet sockets, which send past a pod's own IP stack.
#![allow(unsafe_code)]

use std::io::Read;
use std::os::fd::AsRawFd;

use socket2::{Domain, Protocol, Socket, Type};

use crate::station::Station;

pub const IPV4: u16 = 0x0800;
pub const IPV6: u16 = 0x86dd;
pub const ARP: u16 = 0x0806;
/// Reserved for experiments.
pub const OTHER: u16 = 0x88b5;
const PACKET_QDISC_BYPASS: libc::c_int = 20;

#[derive(Clone, Copy, Debug)]
pub enum Manner {
    Plain,
    /// Straight to the driver.
    QdiscBypass,
    /// The kernel is told that every frame is of this type, whatever its header says.
    Labelled(u16),
}

/// Sends whole frames on the station's `eth0`.
pub fn sender(station: &Station, manner: Manner) -> Socket {
    let socket = station.inside(|| Socket::new(Domain::PACKET, Type::RAW, None)).unwrap();
    let address = libc::sockaddr_ll {
        sll_family: libc::AF_PACKET.try_into().unwrap(),
        sll_protocol: if let Manner::Labelled(kind) = manner { kind.to_be() } else { 0 },
        sll_ifindex: rustix::net::netdevice::name_to_index(&socket, "eth0").unwrap().cast_signed(),
        sll_hatype: 0,
        sll_pkttype: 0,
        sll_halen: 0,
        sll_addr: [0; 8],
    };
    let bypass = libc::c_int::from(matches!(manner, Manner::QdiscBypass));
    let (fd, sizes) =
        (socket.as_raw_fd(), [size_of_val(&address), size_of_val(&bypass)].map(|it| it.try_into().unwrap()));
    // SAFETY: Each pointer is to a live value of the size that is given with it, which the kernel only reads.
    let results = unsafe {
        [
            libc::bind(fd, (&raw const address).cast(), sizes[0]),
            libc::setsockopt(fd, libc::SOL_PACKET, PACKET_QDISC_BYPASS, (&raw const bypass).cast(), sizes[1]),
        ]
    };
    assert_eq!(results, [0, 0], "{}", std::io::Error::last_os_error());
    socket
}

/// Gets what a namespace's protocols get: frames that have passed its ingress hooks, without their link headers.
pub struct Receiver([Socket; 4]);

impl Receiver {
    /// In the calling thread's namespace.
    pub fn open() -> Self {
        Self([IPV4, IPV6, ARP, OTHER].map(|kind| {
            let protocol = Protocol::from(i32::from(kind.to_be()));
            Socket::new(Domain::PACKET, Type::DGRAM.nonblocking(), Some(protocol)).unwrap()
        }))
    }

    pub fn drain(&self) -> Vec<Vec<u8>> {
        let read = |mut socket: &Socket| {
            let mut packet = [0; 256];
            socket.read(&mut packet).ok().map(|length| packet[..length].to_vec())
        };
        self.0.iter().flat_map(|socket| std::iter::from_fn(move || read(socket))).collect()
    }
}
