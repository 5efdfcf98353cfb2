//! Packets from one pod to another.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use kata_routes_integration::Host;
use rustix::net::sockopt::set_socket_linger;
use vc_harness::DEADLINE;

const ROUND: Duration = Duration::from_millis(500);
const BLOCK_BYTES: usize = 128 << 10;
/// Silence for this long means that datagrams are dropped, and not just late.
const SILENCE: Duration = Duration::from_millis(200);

fn listen(server: &Host) -> TcpListener {
    server.network.enter(|| TcpListener::bind((server.address, 0))).expect("a free port")
}

/// In the calling thread's namespace.
fn connect(listener: &TcpListener) -> io::Result<(TcpStream, TcpStream)> {
    Ok((TcpStream::connect(listener.local_addr()?)?, listener.accept()?.0))
}

/// MiB/s over one TCP connection.
pub fn throughput(client: &Host, server: &Host) -> f64 {
    let listener = listen(server);
    let (mut sender, mut receiver) = client.network.enter(|| connect(&listener)).expect("a connection");
    let (mut block, mut bytes, started) = (vec![0; BLOCK_BYTES], 0, Instant::now());
    thread::scope(|scope| {
        scope.spawn(move || {
            let block = vec![0x5a; BLOCK_BYTES];
            while started.elapsed() < ROUND {
                sender.write_all(&block).expect("an open connection");
            }
        });
        while let length @ 1.. = receiver.read(&mut block).expect("an open connection") {
            bytes += length;
        }
    });
    bytes as f64 / f64::from(1 << 20) / started.elapsed().as_secs_f64()
}

/// TCP connections a second, one after the other, each with a request and an answer of one byte.
pub fn connections(client: &Host, server: &Host) -> f64 {
    let listener = listen(server);
    let converse = || {
        let (mut near, mut far) = connect(&listener)?;
        near.write_all(b"?").and_then(|()| far.read_exact(&mut [0]))?;
        far.write_all(b"!").and_then(|()| near.read_exact(&mut [0]))?;
        // A reset, since connections in TIME_WAIT would use up the ports.
        io::Result::Ok(set_socket_linger(&near, Some(Duration::ZERO))?)
    };
    client.network.enter(|| {
        let (mut count, started) = (0, Instant::now());
        while started.elapsed() < ROUND {
            converse().expect("a conversation");
            count += 1;
        }
        f64::from(count) / started.elapsed().as_secs_f64()
    })
}

/// From the start of `change` to the first datagram that passes, or to the first of those that no longer do, in ms.
pub fn until_enforced(client: &Host, server: &Host, is_granted: bool, change: impl FnOnce()) -> f64 {
    let bind = |host: &Host| host.network.enter(|| UdpSocket::bind((host.address, 0))).expect("a free port");
    let (sender, receiver) = (bind(client), bind(server));
    let address = receiver.local_addr().expect("an address");
    receiver.set_nonblocking(true).expect("a socket");
    let (started, mut silent_since) = (Instant::now(), None);
    change();
    loop {
        let sent = started.elapsed();
        assert!(sent < DEADLINE, "the change is not enforced");
        sender.send_to(b"?", address).expect("a route");
        // A veth delivers within the call.
        let has_passed = std::iter::from_fn(|| receiver.recv(&mut [0]).ok()).count() > 0;
        silent_since = if has_passed { None } else { silent_since.or(Some(sent)) };
        match silent_since {
            None if is_granted => return started.elapsed().as_secs_f64() * 1000.0,
            Some(since) if !is_granted && sent > since + SILENCE => return since.as_secs_f64() * 1000.0,
            _ => sleep(sent / 100),
        }
    }
}
