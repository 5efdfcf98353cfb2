//! Child processes, and what the kernel says of them.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use vc_harness::Run;

/// A program that ends with this value, or with the test process if the value is in a static.
pub struct Process {
    pid: i32,
    keeper: Child,
}

impl Process {
    pub fn start(program: &str, arguments: &[String], log: &Path) -> Self {
        // The shell kills the program when its own input closes.
        let script = r#"exec 3<&0; "$@" >&2 & pid=$!; echo $pid; (read -r _ <&3; kill -9 $pid) & wait $pid; code=$?; kill $!; exit $code"#;
        let mut command = Command::new("sh");
        command.args(["-c", script, "sh", program]).args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut keeper = command.stderr(File::create(log).expect("a log file")).spawn().expect("a shell");
        let pid = BufReader::new(keeper.stdout.take().expect("a pipe"))
            .lines()
            .next()
            .and_then(|line| line.ok()?.parse().ok());
        Self { pid: pid.expect("a process id"), keeper }
    }

    pub fn terminate(&self) {
        kill_process(Pid::from_raw(self.pid).expect("a process id"), Signal::TERM).expect("the process runs");
    }

    pub fn exit_code(&mut self) -> Option<i32> {
        self.keeper.try_wait().expect("a child")?.code()
    }

    pub fn resident_kib(&self) -> f64 {
        let status = self.read("status");
        let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.strip_suffix("kB"));
        line.and_then(|kib| kib.trim().parse().ok()).expect("a resident size")
    }

    /// User and system time of all threads.
    pub fn cpu_seconds(&self) -> f64 {
        let stat = self.read("stat");
        let ticks = stat.rsplit(") ").next().unwrap_or_default().split(' ').skip(11).take(2);
        ticks.map(|ticks| ticks.parse::<f64>().expect("ticks")).sum::<f64>()
            / rustix::param::clock_ticks_per_second() as f64
    }

    pub fn descriptors(&self) -> usize {
        fs::read_dir(format!("/proc/{}/fd", self.pid)).expect("the process runs").count()
    }

    fn read(&self, file: &str) -> String {
        fs::read_to_string(format!("/proc/{}/{file}", self.pid)).expect("the process runs")
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Waiting closes the keeper's input.
        let _ = self.keeper.wait();
    }
}

/// For programs that can't be told to pick their own.
pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").and_then(|listener| listener.local_addr()).expect("a free port").port()
}

/// For a thread that stands for another machine, and so must take no processor from what is measured.
pub fn run_only_when_idle() {
    let thread = rustix::thread::gettid().as_raw_nonzero().to_string();
    Command::new("chrt").args(["--idle", "--pid", "0", &thread]).succeeds();
}
