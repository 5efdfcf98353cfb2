//! What the kernel says of a process, and signals to it.

use std::fs;

use rustix::process::{Pid, Signal, kill_process};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Process(i32);

impl Process {
    pub fn with_id(id: u32) -> Self {
        Self(id.cast_signed())
    }

    /// The lab's processes. Its PID namespace shows no others.
    pub fn all() -> Vec<Self> {
        // It panics outside a lab.
        crate::lab::folder();
        let entries = fs::read_dir("/proc").expect("/proc is mounted").flatten();
        entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).map(Self).collect()
    }

    /// The process of this program in the super cluster's pod with this UID.
    pub fn in_pod(uid: &str, program: &str) -> Option<Self> {
        Self::all().into_iter().find(|process| process.program() == program && process.is_in_pod(uid))
    }

    pub fn program(self) -> String {
        let command = self.read("cmdline");
        command.split('\0').next().and_then(|path| path.rsplit('/').next()).unwrap_or_default().to_owned()
    }

    pub fn is_in_pod(self, uid: &str) -> bool {
        self.read("cgroup").contains(uid)
    }

    pub fn is_in_a_pod(self) -> bool {
        self.read("cgroup").contains("/kubepods/")
    }

    /// User and system time, or 0 once the process has ended.
    pub fn cpu_seconds(self) -> f64 {
        let stat = self.read("stat");
        let after_name = stat.rsplit(") ").next().unwrap_or_default();
        let ticks: f64 = after_name.split(' ').skip(11).take(2).filter_map(|field| field.parse::<f64>().ok()).sum();
        ticks / rustix::param::clock_ticks_per_second() as f64
    }

    /// A size in `/proc/PID/status`, such as `VmRSS`, in bytes. NaN if there is none.
    pub fn memory(self, field: &str) -> f64 {
        let status = self.read("status");
        let line = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':')?.strip_suffix("kB"));
        line.and_then(|kibibytes| kibibytes.trim().parse().ok()).unwrap_or(f64::NAN) * 1024.0
    }

    pub fn mebibytes(self, field: &str) -> f64 {
        self.memory(field) / f64::from(1 << 20)
    }

    /// That of its container, in bytes, as the container itself finds it under either version of cgroups.
    pub fn memory_limit(self) -> Option<u64> {
        let read = |file| self.read(&format!("root/sys/fs/cgroup/{file}")).trim().parse().ok();
        read("memory.max").or_else(|| read("memory/memory.limit_in_bytes"))
    }

    pub fn descriptors(self) -> usize {
        fs::read_dir(format!("/proc/{}/fd", self.0)).expect("the process runs").count()
    }

    pub fn signal(self, signal: Signal) -> std::io::Result<()> {
        Ok(kill_process(Pid::from_raw(self.0).expect("/proc lists positive numbers"), signal)?)
    }

    pub fn freeze(self) -> Frozen {
        self.signal(Signal::STOP).expect("the process runs");
        Frozen(self)
    }

    fn read(self, file: &str) -> String {
        fs::read_to_string(format!("/proc/{}/{file}", self.0)).unwrap_or_default()
    }
}

#[must_use = "the process goes on when this is dropped"]
pub struct Frozen(Process);

impl Drop for Frozen {
    fn drop(&mut self) {
        // Its liveness probe may have ended it.
        let _ = self.0.signal(Signal::CONT);
    }
}
