//! What a byte, a new connection and an idle one cost.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::thread;
use std::time::Duration;

use gateway_integration::{DOMAIN, HaProxy, Rig, connect, greet, hello, most_connections};
use tempfile::NamedTempFile;
use vc_harness::Process;
use vc_harness::bench::{Figure, Table, Target, median};

use crate::seconds;

const TENANTS: usize = 1000;
const NEW_CONNECTIONS: usize = 5000;
const ROUNDS: usize = 5;
/// Each way, in each round.
const GIBIBYTES: u64 = 2;
const CHUNK: usize = 256 << 10;

pub fn measure(table: &mut Table) {
    let rig = Rig::start(&["--source-rate=1000000", "--tenant-rate=1000000"]);
    let names: Vec<String> = (0..TENANTS).map(|number| format!("t{number}")).collect();
    names[1..].iter().for_each(|name| drop(rig.add_tenant(name, 1)));
    rig.tenant(&names[0], 1);
    let backend = SocketAddr::from(([127, 0, 1, 1], rig.upstream_port));
    let (haproxy, _map) = haproxy(&names, backend);
    let hellos: Vec<Vec<u8>> = names.iter().map(|name| hello(&format!("{name}.{DOMAIN}"))).collect();
    let open = |address, number: usize| {
        let mut stream = connect([127, 0, 2, (number % 200) as u8 + 1].into(), address).expect("a connection");
        greet(&mut stream, &hellos[number % TENANTS]).expect("an answer");
        stream
    };
    let proxies = [(rig.address, rig.process()), (haproxy.address, haproxy.process())];
    let mut add = |name: &str, unit, [ours, theirs]: [f64; 2], times| {
        table.add(Figure::new(name, ours, unit).baseline("HAProxy", theirs).target(Target::AtMostTimes(times)));
    };

    // First, while neither has freed memory to use again.
    let idle = most_connections();
    let memory = |(address, process): (SocketAddr, Process)| {
        drop(open(address, 0));
        let before = process.memory("RssAnon");
        let _idle: Vec<TcpStream> = (0..idle).map(|number| open(address, number)).collect();
        thread::sleep(Duration::from_secs(10));
        (process.memory("RssAnon") - before) / idle as f64
    };
    add(&format!("Memory per idle connection, of {idle}"), "bytes", proxies.map(memory), 0.5);
    thread::sleep(Duration::from_secs(2));

    let addresses = [backend, rig.address, haproxy.address];
    let times: Vec<[f64; 3]> =
        (0..NEW_CONNECTIONS).map(|number| addresses.map(|address| time_to_open(|| open(address, number)))).collect();
    let [direct, ours, theirs] = [0, 1, 2].map(|column| median(times.iter().map(|row| row[column])) * 1e6);
    add("Added to a new connection, with 1,000 tenants", "µs", [ours - direct, theirs - direct], 0.8);

    let cpu = |(address, process): (SocketAddr, Process)| {
        let (stream, before) = (open(address, 0), process.cpu_seconds());
        exchange(stream).expect("the bytes come back");
        (process.cpu_seconds() - before) / (2 * GIBIBYTES) as f64
    };
    let rounds: Vec<[f64; 2]> = (0..ROUNDS).map(|_| proxies.map(cpu)).collect();
    add("CPU per GiB", "s", [0, 1].map(|column| median(rounds.iter().map(|row| row[column]))), 0.9);
}

/// A backend for each tenant, found in a map by the server name.
fn haproxy(names: &[String], backend: SocketAddr) -> (HaProxy, NamedTempFile) {
    let map = NamedTempFile::new().expect("a temporary file");
    let lines: Vec<String> = names.iter().map(|name| format!("{name}.{DOMAIN} {name}\n")).collect();
    std::fs::write(&map, lines.concat()).expect("room for the map");
    let backends: Vec<String> = names.iter().map(|name| format!("backend {name}\n server one {backend}\n")).collect();
    let frontend = format!(
        " tcp-request inspect-delay 3s\n tcp-request content accept if {{ req.ssl_hello_type 1 }}\n \
         use_backend %[req.ssl_sni,lower,map({})]\n",
        map.path().display()
    );
    (HaProxy::start(&(frontend + &backends.concat())), map)
}

fn time_to_open(open: impl FnOnce() -> TcpStream) -> f64 {
    let mut stream = None;
    let time = seconds(|| stream = Some(open()));
    drop(stream);
    // So that its closing does not delay the next.
    thread::sleep(Duration::from_micros(300));
    time
}

fn exchange(mut stream: TcpStream) -> io::Result<()> {
    let mut writer = stream.try_clone()?;
    let sender = thread::spawn(move || {
        let chunk = vec![0x5a; CHUNK];
        (0..(GIBIBYTES << 30) / CHUNK as u64).try_for_each(|_| writer.write_all(&chunk))?;
        writer.shutdown(Shutdown::Write)
    });
    let (mut buffer, mut received) = (vec![0; CHUNK], 0);
    while let count @ 1.. = stream.read(&mut buffer)? {
        received += count as u64;
    }
    assert_eq!(received, GIBIBYTES << 30);
    sender.join().expect("the sender does not panic")
}
