//! What `kubectl vc doctor` runs in its pods, to test a tenant's network with real packets.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, bail, ensure};

const DNS_PORT: u16 = 53;
const DNS_ATTEMPTS: u16 = 4;
const DNS_DEADLINE: Duration = Duration::from_millis(2500);
const PAUSE: Duration = Duration::from_millis(200);

#[derive(clap::Subcommand)]
pub enum Command {
    /// Accepts connections until it is ended
    Listen { port: u16 },
    /// Prints each of the addresses that takes a connection within the time
    Connect { seconds: u8, addresses: Vec<SocketAddr> },
    /// Asks the pod's DNS server for a name, and prints what it said
    Resolve { name: String },
}

pub fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Listen { port } => listen(port)?,
        Command::Connect { seconds, addresses } => {
            reachable(&addresses, Duration::from_secs(seconds.into())).iter().for_each(|it| println!("{it}"));
        }
        Command::Resolve { name } => println!("{}", resolve(SocketAddr::new(name_server()?, DNS_PORT), &name)?),
    }
    Ok(())
}

fn listen(port: u16) -> anyhow::Result<()> {
    // The first takes both families, where the kernel has IPv6.
    let any = [IpAddr::from(Ipv6Addr::UNSPECIFIED), Ipv4Addr::UNSPECIFIED.into()].map(|it| SocketAddr::new(it, port));
    TcpListener::bind(&any[..]).with_context(|| format!("can't listen on port {port}"))?.incoming().for_each(drop);
    Ok(())
}

fn reachable(addresses: &[SocketAddr], time: Duration) -> Vec<SocketAddr> {
    let deadline = Instant::now() + time;
    let answers = |address: &SocketAddr| {
        while let Some(left) = deadline.checked_duration_since(Instant::now()) {
            if TcpStream::connect_timeout(address, left).is_ok() {
                return Some(*address);
            }
            thread::sleep(PAUSE);
        }
        None
    };
    thread::scope(|scope| {
        let attempts: Vec<_> = addresses.iter().map(|address| scope.spawn(move || answers(address))).collect();
        attempts.into_iter().filter_map(|attempt| attempt.join().ok()?).collect()
    })
}

fn name_server() -> anyhow::Result<IpAddr> {
    let settings = std::fs::read_to_string("/etc/resolv.conf").context("can't read /etc/resolv.conf")?;
    let first = settings.lines().find_map(|line| line.strip_prefix("nameserver")?.trim().parse().ok());
    first.context("the pod has no DNS server")
}

/// The C library would not tell a denial of the name, which proves a way out, from a failure.
fn resolve(server: SocketAddr, name: &str) -> anyhow::Result<&'static str> {
    let query = query(name)?;
    let any = if server.is_ipv4() { IpAddr::from(Ipv4Addr::UNSPECIFIED) } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0))?;
    socket.set_read_timeout(Some(DNS_DEADLINE))?;
    let mut reply = [0; 512];
    let answered = (0..DNS_ATTEMPTS).find_map(|_| {
        socket.connect(server).and_then(|()| socket.send(&query)).and_then(|_| socket.recv(&mut reply)).ok()
    });
    let length = answered.with_context(|| format!("{} does not answer", server.ip()))?;
    verdict(&reply[..length]).map_err(|cause| anyhow!("{} got no answer from outside: {cause}", server.ip()))
}

/// A recursive query for an IPv4 address. It is the socket's only one, so its ID need not vary.
fn query(name: &str) -> anyhow::Result<Vec<u8>> {
    let mut query = vec![0, 1, 1, 0, 0, 1, 0, 0, 0, 0, 0, 0];
    for label in name.strip_suffix('.').unwrap_or(name).split('.') {
        ensure!((1..64).contains(&label.len()), "{name:?} is not a DNS name");
        query.push(label.len().try_into()?);
        query.extend(label.bytes());
    }
    query.extend([0, 0, 1, 0, 1]);
    Ok(query)
}

fn verdict(reply: &[u8]) -> anyhow::Result<&'static str> {
    match reply.get(3).map(|flags| flags & 0xf) {
        Some(0) => Ok("exists"),
        Some(3) => Ok("does not exist"),
        Some(2) => bail!("SERVFAIL"),
        Some(5) => bail!("REFUSED"),
        Some(code) => bail!("response code {code}"),
        None => bail!("its reply is cut short"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_listens_is_reachable() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let open = listener.local_addr().unwrap();
        let closed = SocketAddr::new([127, 0, 0, 2].into(), open.port());
        assert_eq!(reachable(&[closed, open], Duration::from_secs(2)), [open]);
    }

    #[test]
    fn a_denial_is_an_answer_and_a_failure_is_none() {
        let answered_with = |code: u8| {
            let server = UdpSocket::bind("127.0.0.1:0").unwrap();
            let address = server.local_addr().unwrap();
            let client = thread::spawn(move || resolve(address, "a.bc.").map_err(|error| format!("{error:#}")));
            let mut message = [0; 512];
            let (length, from) = server.recv_from(&mut message).unwrap();
            assert_eq!(&message[12..length], b"\x01a\x02bc\0\0\x01\0\x01");
            message[3] = 0x80 | code;
            server.send_to(&message[..length], from).unwrap();
            client.join().unwrap()
        };
        assert_eq!([answered_with(0), answered_with(3)], [Ok("exists"), Ok("does not exist")]);
        assert!(answered_with(2).unwrap_err().ends_with("SERVFAIL"));
        assert!(query("a..b").is_err() && verdict(&[0, 1]).is_err());
    }
}
