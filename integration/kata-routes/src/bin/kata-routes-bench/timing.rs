//! Times to the first successful connection, in milliseconds.

use std::net::SocketAddr;
use std::thread::sleep;
use std::time::{Duration, Instant};

use kata_routes_integration::{Connection, Host, Service, Site, backend, endpoints};
use vc_harness::bench::median;

const GIVE_UP: Duration = Duration::from_mins(15);
pub const CHANGES: usize = 11;
/// Lets either daemon finish what follows a change, so that the next one finds it idle.
pub const REST: Duration = Duration::from_millis(500);
/// Backends that no Service starts with.
const SPARE_BACKENDS: u16 = 60_000;

/// Attempts are a hundredth of the time so far apart, which leaves the CPU to what is measured.
pub fn until_reached(host: &Host, service: &Service, since: Instant, wanted: Option<SocketAddr>) -> f64 {
    host.network.enter(|| {
        loop {
            let pause = since.elapsed() / 100;
            let reached = Connection::open(service.port(80), pause.max(Duration::from_millis(5)));
            if reached.is_ok_and(|it| wanted.is_none_or(|wanted| it.backend == wanted)) {
                return since.elapsed().as_secs_f64() * 1000.0;
            }
            assert!(since.elapsed() < GIVE_UP, "no connection after {GIVE_UP:?}");
            sleep(pause);
        }
    })
}

/// From the API write that replaces one of five endpoints, to a connection with the new one.
pub fn one_change(host: &Host, service: &Service) -> f64 {
    let change = |_| {
        sleep(REST);
        let (new, written) = (SPARE_BACKENDS + Site::get().number(), Instant::now());
        service.set_endpoints(endpoints((1..=4).chain([new])));
        until_reached(host, service, written, Some(backend(new)))
    };
    // The first replaces all five.
    median((0..=CHANGES).map(change).collect::<Vec<_>>().split_off(1))
}

/// From the API write until every guest has connected to the Service's new, only endpoint.
pub fn one_change_to_all(guests: &[&Host], service: &Service) -> f64 {
    sleep(REST);
    let (new, written) = (SPARE_BACKENDS + Site::get().number(), Instant::now());
    service.set_endpoints(endpoints([new]));
    guests.iter().map(|guest| until_reached(guest, service, written, Some(backend(new)))).fold(f64::NAN, f64::max)
}

/// The medians of two measurements that take turns, so that a change in the machine's load meets both.
pub fn in_turns<T>(rounds: usize, subjects: [T; 2], mut measure: impl FnMut(&T) -> f64) -> [f64; 2] {
    let mut results = [Vec::new(), Vec::new()];
    for index in [0, 1, 1, 0].into_iter().cycle().take(2 * rounds) {
        results[index].push(measure(&subjects[index]));
    }
    results.map(median)
}
