//! Network namespaces and processes that end with this process, however it ends.

use std::fs::File;
use std::io::Read;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{LazyLock, mpsc};
use std::thread;

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use vc_harness::{Background, Run};

pub struct NetworkNamespace(Background);

impl NetworkNamespace {
    /// It is held by a shell that waits for our end of a pipe to close, and then runs `last_words`.
    pub(crate) fn new(last_words: &str) -> Self {
        let script = format!(
            "trap '' INT TERM; echo 0 >/proc/sys/net/ipv6/conf/default/accept_dad; echo; read -r _; {last_words}"
        );
        let mut command = Command::new("unshare");
        command.args(["--net", "sh", "-c", &script]).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut holder = command.background();
        holder.stdout.take().expect("a pipe").read_exact(&mut [0]).expect("unshare works, which takes root");
        Self(holder)
    }

    /// The process that holds it, which is how `ip` names it.
    pub fn id(&self) -> u32 {
        self.0.id()
    }

    pub fn path(&self) -> PathBuf {
        format!("/proc/{}/ns/net", self.id()).into()
    }

    /// The words that run `command` in here.
    pub fn words<'a>(&self, command: impl IntoIterator<Item = &'a str>) -> Vec<String> {
        let enter = ["nsenter".to_owned(), format!("--net={}", self.path().display())];
        enter.into_iter().chain(command.into_iter().map(str::to_owned)).collect()
    }

    pub fn command(&self, command: &[&str]) -> Command {
        let words = self.words(command.iter().copied());
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]);
        command
    }

    #[track_caller]
    pub fn shell(&self, script: &str) -> String {
        self.command(&["sh", "-ec", script]).succeeds()
    }

    /// Runs `work` on a thread in here. Sockets that it makes stay here.
    pub fn enter<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        let inside = || {
            move_thread(&self.path());
            work()
        };
        thread::scope(|scope| scope.spawn(inside).join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

pub(crate) fn move_thread(namespace: &Path) {
    let file = File::open(namespace).expect("the namespace exists");
    move_into_link_name_space(file.as_fd(), Some(LinkNameSpaceType::Network)).expect("root may enter it");
}

/// Starts a daemon. The kernel kills it when the thread that started it ends, so one lasting thread starts them all.
pub fn start(words: &[String], log: &Path) -> Background {
    type Order = (Command, mpsc::Sender<Background>);
    static STARTER: LazyLock<mpsc::Sender<Order>> = LazyLock::new(|| {
        let (orders, queue) = mpsc::channel::<Order>();
        thread::spawn(move || {
            queue.into_iter().for_each(|(mut command, reply)| drop(reply.send(command.background())))
        });
        orders
    });
    let log = || File::options().create(true).append(true).open(log).expect("a log file");
    let mut command = Command::new("setpriv");
    command.args(["--pdeathsig", "KILL"]).args(words).stdin(Stdio::null()).stdout(log()).stderr(log());
    let (reply, started) = mpsc::channel();
    STARTER.send((command, reply)).expect("the starter runs");
    started.recv().expect("the program starts")
}

/// The most memory that a process has held.
pub fn resident_mebibytes(process: &Background) -> f64 {
    vc_harness::Process::with_id(process.id()).mebibytes("VmHWM")
}
