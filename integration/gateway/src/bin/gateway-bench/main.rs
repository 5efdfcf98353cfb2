//! The gateway beside HAProxy, and waking beside bare processes. docs/performance.md explains each figure.

mod clients;
mod crowd;
mod proxy;
mod wake;

use std::time::Instant;

use vc_harness::bench::Table;

fn main() {
    let mut table = Table::new("gateway");
    for part in std::env::args().skip(1) {
        eprintln!("gateway-bench: {part}");
        match part.as_str() {
            "proxy" => proxy::measure(&mut table),
            "clients" => clients::measure(&mut table),
            "wake" => wake::measure(&mut table),
            _ => crowd::measure(&mut table),
        }
    }
    println!("{table}");
}

fn seconds(work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64()
}
