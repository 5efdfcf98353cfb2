//! Child processes.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::ops::Deref;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use rustix::process::Signal;
use vc_harness::Run;

/// A program that ends with this value, or with the test process if the value is in a static.
pub struct Process {
    program: vc_harness::Process,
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
        Self { program: vc_harness::Process::with_id(pid.expect("a process id")), keeper }
    }

    pub fn terminate(&self) {
        self.signal(Signal::TERM).expect("the process runs");
    }

    pub fn exit_code(&mut self) -> Option<i32> {
        self.keeper.try_wait().expect("a child")?.code()
    }

    pub fn resident_kib(&self) -> f64 {
        self.memory("VmRSS") / 1024.0
    }
}

impl Deref for Process {
    type Target = vc_harness::Process;

    fn deref(&self) -> &Self::Target {
        &self.program
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Waiting closes the keeper's input.
        let _ = self.keeper.wait();
    }
}

/// For a thread that stands for another machine, and so must take no processor from what is measured.
pub fn run_only_when_idle() {
    let thread = rustix::thread::gettid().as_raw_nonzero().to_string();
    Command::new("chrt").args(["--idle", "--pid", "0", &thread]).succeeds();
}
