//! The measurements. Contestants take turns within each, so that a change in the machine's load hits them alike.

use std::array;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use vn_agent_integration::{Caller, Exec, Process, run_only_when_idle};

pub const GIB: usize = 1 << 30;
static CHUNK: [u8; 32 * 1024] = [0; 32 * 1024];
/// Long enough for every thread to go to sleep, as it does between real keystrokes.
const PAUSE: Duration = Duration::from_micros(500);
/// For a proxy to finish with what was just closed or sent.
const SETTLE: Duration = Duration::from_secs(3);

/// One way to the backend, with a caller for each tenant.
pub struct Way<'a> {
    pub callers: Vec<Caller>,
    pub process: Option<&'a Process>,
}

impl Way<'_> {
    /// Tenants take turns, so that the default limits hold.
    fn caller(&self, turn: usize) -> &Caller {
        &self.callers[turn % self.callers.len()]
    }

    fn process(&self) -> &Process {
        self.process.expect("a proxy")
    }

    pub fn resuming(&self) -> Self {
        Self { callers: self.callers.iter().map(Caller::resuming).collect(), process: self.process }
    }
}

fn quantile(mut samples: Vec<f64>, share: f64) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[(samples.len() as f64 * share) as usize]
}

/// The median of `rounds` samples of each contestant.
pub fn medians<const N: usize>(rounds: usize, mut sample: impl FnMut(usize, usize) -> f64) -> [f64; N] {
    let samples: Vec<[f64; N]> =
        (0..rounds).map(|round| array::from_fn(|contestant| sample(round, contestant))).collect();
    array::from_fn(|contestant| quantile(samples.iter().map(|round| round[contestant]).collect(), 0.5))
}

fn milliseconds<T>(work: impl FnOnce() -> T) -> f64 {
    sleep(PAUSE);
    let start = Instant::now();
    let _made = work();
    start.elapsed().as_secs_f64() * 1000.0
}

/// `transfer` moves one GiB.
pub fn cpu_per_gib(ways: [&Way; 2], transfer: impl Fn(&Caller)) -> [f64; 2] {
    medians(3, |_, way| {
        let before = ways[way].process().cpu_seconds();
        transfer(ways[way].caller(0));
        ways[way].process().cpu_seconds() - before
    })
}

pub fn download(caller: &Caller, command: &[&str]) {
    let (length, status) = caller.exec(command).wait();
    assert!(length == GIB && status["status"] == "Success", "{length} bytes and {status}");
}

pub fn upload(caller: &Caller) {
    let mut exec = caller.exec(&["count"]);
    (0..GIB / CHUNK.len()).for_each(|_| exec.write(&CHUNK).expect("an open session"));
    assert_eq!(exec.finish().1["status"], "Success");
}

/// From the TCP connect until the streams are open.
pub fn opening(ways: [&Way; 3], rounds: usize) -> [f64; 3] {
    medians(rounds, |round, way| {
        let mut opened = None;
        let time = milliseconds(|| opened = Some(ways[way].caller(round).exec(&["cat"])));
        opened.map(Exec::finish);
        sleep(4 * PAUSE);
        time
    })
}

pub fn keystroke(ways: [&Way; 3], rounds: usize) -> [f64; 3] {
    let mut sessions = ways.map(|way| way.caller(1).exec(&["cat"]));
    let times = medians(rounds, |_, way| milliseconds(|| sessions[way].echo(b"k")));
    for session in sessions {
        session.finish();
    }
    times
}

/// KiB for each of `count` sessions that have carried 128 KiB each way.
pub fn memory_per_session(way: &Way, count: usize) -> f64 {
    let before = way.process().resident_kib();
    let mut sessions: Vec<_> = (0..count).map(|turn| way.caller(turn).exec(&["cat"])).collect();
    sessions.iter_mut().for_each(|session| (0..4).for_each(|_| session.echo(&CHUNK)));
    sleep(SETTLE);
    (way.process().resident_kib() - before) / count as f64
}

pub struct Contention {
    pub quiet_p99: f64,
    pub busy_p99: f64,
    pub mib_per_second: f64,
}

/// One tenant's keystrokes while another downloads on four sessions as fast as the proxy lets it.
pub fn contention(way: &Way) -> Contention {
    let mut typist = way.caller(2).exec(&["cat"]);
    let mut p99 = || quantile((0..5000).map(|_| milliseconds(|| typist.echo(b"k"))).collect(), 0.99);
    let quiet_p99 = p99();
    let (done, carried) = (AtomicBool::new(false), AtomicUsize::new(0));
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                let mut flood = way.caller(3).exec(&["zeros", &(1000 * GIB).to_string(), "idle"]);
                run_only_when_idle();
                while !done.load(Ordering::Relaxed) {
                    carried.fetch_add(flood.read(1).len(), Ordering::Relaxed);
                }
            });
        }
        sleep(Duration::from_secs(1));
        let (start, before) = (Instant::now(), carried.load(Ordering::Relaxed));
        let busy_p99 = p99();
        let mib = (carried.load(Ordering::Relaxed) - before) >> 20;
        done.store(true, Ordering::Relaxed);
        Contention { quiet_p99, busy_p99, mib_per_second: mib as f64 / start.elapsed().as_secs_f64() }
    })
}

/// The descriptors and KiB that remain of `count` sessions whose clients left in mid-stream.
pub fn leftovers(way: &Way, count: usize) -> (f64, f64) {
    let abort = |count| {
        for turn in 0..count {
            // Closing with unread output resets the connection.
            way.caller(turn).exec(&["zeros", "100000"]).read(1);
        }
        sleep(SETTLE + SETTLE);
        (way.process().descriptors() as f64, way.process().resident_kib())
    };
    // The first sessions bring in code pages and the threads' buffers.
    let (before, after) = (abort(500), abort(count));
    (after.0 - before.0, after.1 - before.1)
}
