//! Downloads through `kubectl port-forward` in the lab, from a Kata guest and from a runc pod.

use std::io::{Read, Write};
use std::net::Ipv4Addr;
use std::thread;
use std::time::Instant;

use kata_routes_integration::forwarding::{LabPod, Transport};
use vc_harness::bench::median;

const MEBIBYTES: u32 = 256;
const ROUNDS: usize = 5;

/// Medians, in MiB/s.
pub struct Throughput {
    pub guest: f64,
    pub runc: f64,
}

/// The two take turns, so that a change in the machine's load meets both.
pub fn throughput() -> Throughput {
    let pods = [LabPod::start("guest", Some("kata")), LabPod::start("runc", None)].map(LabPod::ready);
    let rounds: Vec<_> = (0..ROUNDS).map(|_| pods.each_ref().map(download)).collect();
    let [guest, runc] = [0, 1].map(|pod| median(rounds.iter().map(|round| round[pod])));
    Throughput { guest, runc }
}

fn download(pod: &LabPod) -> f64 {
    let listener = pod.listen(Ipv4Addr::LOCALHOST);
    let forward = pod.forward(listener.local_addr().expect("an address").port(), Transport::WebSocket);
    let (mut client, mut server) = forward.pair(&listener);
    let (sent, mut received, started) = (vec![0x5a; 1 << 20], vec![0; 1 << 20], Instant::now());
    thread::scope(|scope| {
        scope.spawn(|| (0..MEBIBYTES).for_each(|_| server.write_all(&sent).expect("an open connection")));
        (0..MEBIBYTES).for_each(|_| client.read_exact(&mut received).expect("all of it"));
    });
    f64::from(MEBIBYTES) / started.elapsed().as_secs_f64()
}
