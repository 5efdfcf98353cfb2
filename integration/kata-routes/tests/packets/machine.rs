//! A QEMU machine under software emulation: see `qemu/boot`.

use std::fs;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use kata_routes_integration::{NetworkNamespace, Site, start};
use vc_harness::{Background, DEADLINE, eventually_within, lab};

/// Where Kata's agent listens, and so its stand-in.
const AGENT_PORT: u16 = 1024;

pub struct Machine {
    rootfs: PathBuf,
    qemu: Background,
}

impl Machine {
    /// Makes a root file system that has these files of the site in `/rig`.
    pub fn prepare(folder: &Path, files: &[&str]) -> PathBuf {
        let rootfs = folder.join("rootfs");
        fs::create_dir_all(rootfs.join("rig")).unwrap();
        for file in files {
            fs::copy(Site::get().folder.join(file), rootfs.join("rig").join(file)).unwrap();
        }
        rootfs
    }

    pub fn boot(kind: &str, rootfs: PathBuf, network: &NetworkNamespace) -> Self {
        let boot = lab::integration().join("kata-routes/qemu/boot");
        let words = network.words([boot.to_str().unwrap(), kind, rootfs.to_str().unwrap()]);
        Self { qemu: start(&words, &rootfs.with_extension("console")), rootfs }
    }

    pub fn console(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.rootfs.with_extension("console")).unwrap_or_default()).into_owned()
    }

    pub fn await_halt(&mut self) {
        eventually_within(2 * DEADLINE, "the machine to halt", || self.qemu.try_wait().unwrap().ok_or("it runs"));
    }

    pub fn await_agent(&mut self) {
        eventually_within(2 * DEADLINE, "the machine to boot", || {
            assert_eq!(self.qemu.try_wait().unwrap(), None, "the machine has ended");
            self.try_shell("true")
        });
    }

    /// What Kata's shim would answer.
    pub fn agent_url(&self) -> String {
        format!("hvsock://{}:{AGENT_PORT}", self.rootfs.with_extension("vsock").display())
    }

    /// All that a script prints, which must succeed. It runs as root.
    #[track_caller]
    pub fn shell(&self, script: &str) -> String {
        self.try_shell(script).unwrap()
    }

    pub fn try_shell(&self, script: &str) -> Result<String, String> {
        let output = self.converse(&format!("(set -e; {script}\n) </dev/null; echo \"status $?\"; exit\n"));
        let output = output.map_err(|error| format!("{script}: {error}"))?;
        output.strip_suffix("status 0\n").map(|text| text.trim_end().to_owned()).ok_or(format!("{script}: {output}"))
    }

    fn converse(&self, input: &str) -> io::Result<String> {
        let mut stream = BufReader::new(UnixStream::connect(self.rootfs.with_extension("vsock"))?);
        // Until the guest has a driver for its vsock, the handshake gets no answer.
        stream.get_ref().set_read_timeout(Some(DEADLINE / 18))?;
        stream.get_mut().write_all(format!("CONNECT {AGENT_PORT}\n").as_bytes())?;
        stream.read_line(&mut String::new())?;
        stream.get_ref().set_read_timeout(Some(DEADLINE))?;
        stream.get_mut().write_all(input.as_bytes())?;
        let mut output = String::new();
        stream.read_to_string(&mut output).map(|_| output)
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the console:\n{}", self.console());
        }
    }
}
