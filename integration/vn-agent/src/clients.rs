//! What every client must be able to do.

use std::fs;
use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{ChildStdout, Command, Stdio};

use vc_harness::{Background, Cluster, Namespace, Run, lab};

/// For a pod named `p`, as [`Kubectl`] expects it.
pub const WEB_SERVER: &str = "echo served >/tmp/index.html; echo started; httpd -f -p 8080 -h /tmp";

/// The path of a program that `integration/vn-agent/prepare test` has fetched.
pub fn tool(name: &str) -> String {
    Command::new(lab::integration().join("vn-agent/tool")).arg(name).succeeds()
}

pub fn check_python(namespace: &Namespace) {
    let script = lab::integration().join("vn-agent/tests/python_client.py");
    namespace.program(tool("python")).arg(script).arg(namespace.name()).succeeds();
}

#[derive(Clone, Debug)]
pub struct Kubectl {
    program: String,
    websockets: bool,
    cluster: Cluster,
    namespace: String,
}

/// A program whose output is read line by line.
pub struct Running {
    child: Background,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Running {
    pub fn start(command: &mut Command) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).background();
        Self { lines: BufReader::new(child.stdout.take().expect("a pipe")).lines(), child }
    }

    pub fn type_line(&mut self, line: &str) {
        writeln!(self.child.stdin.as_ref().expect("a pipe"), "{line}").expect("the program runs");
    }

    pub fn close_input(&mut self) {
        self.child.stdin = None;
    }

    /// The next line that holds `text`.
    #[track_caller]
    pub fn expect(&mut self, text: &str) -> String {
        match self.lines.by_ref().map_while(Result::ok).find(|line| line.contains(text)) {
            Some(line) => line,
            None => panic!("ended without {text:?}: {:?}", self.end()),
        }
    }

    /// The exit code and standard error. Its input stays open meanwhile.
    pub fn end(&mut self) -> (Option<i32>, String) {
        let errors = std::io::read_to_string(self.child.stderr.take().expect("a pipe")).expect("text");
        (self.child.wait().expect("a child").code(), errors)
    }
}

impl Kubectl {
    /// With WebSocket, and with SPDY.
    pub fn both(program: &str, namespace: &Namespace) -> [Self; 2] {
        let (cluster, namespace) = (Cluster::clone(namespace), namespace.name());
        [true, false].map(|websockets| Self {
            program: program.into(),
            websockets,
            cluster: cluster.clone(),
            namespace: namespace.into(),
        })
    }

    /// A bash script, in which `k` is this kubectl.
    pub fn script(&self, script: &str) -> Command {
        let k = format!("k() {{ timeout --foreground 240 {} --namespace {} \"$@\"; }}", self.program, self.namespace);
        let mut command = self.cluster.program("bash");
        for variable in ["KUBECTL_REMOTE_COMMAND_WEBSOCKETS", "KUBECTL_PORT_FORWARD_WEBSOCKETS"] {
            command.env(variable, self.websockets.to_string());
        }
        command.env("SHELL", "/bin/bash").args(["-o", "pipefail", "-c", &format!("{k}; export -f k; {script}")]);
        command
    }

    /// A `cat` that has been seen to echo.
    pub fn cat(&self) -> Running {
        let mut cat = Running::start(&mut self.script("k exec -i p -- cat"));
        cat.type_line("running");
        cat.expect("running");
        cat
    }

    pub fn check_everything(&self) {
        eprintln!("checking {self:?}");
        assert_eq!(self.script("head -c 3000000 /dev/zero | k exec -i p -- wc -c").succeeds(), "3000000");
        let apart = self.script("k exec p -- sh -c 'echo out; echo err >&2; exit 7'").output().expect("bash");
        assert!(
            apart.status.code() == Some(7) && apart.stdout == b"out\n" && apart.stderr.starts_with(b"err\n"),
            "{apart:?}"
        );
        assert_eq!(self.script("k logs p --tail 1").succeeds(), "started");
        self.check_terminal();
        self.check_port_forward();
    }

    fn check_terminal(&self) {
        let folder = tempfile::tempdir().expect("a folder");
        let in_pod = "for size in '30 100' '40 120'; do until [ \"$(stty size)\" = \"$size\" ]; do sleep 0.1; done; \
                      echo \"has $size\"; done; read word; echo \"got $word\"; exit 5";
        let on_terminal = "stty rows 30 cols 100; tty >terminal; k exec -it p -- sh -c \"$IN_POD\"";
        let mut command = self.script("script --quiet --return --command \"$ON_TERMINAL\" /dev/null");
        let mut session =
            Running::start(command.current_dir(&folder).envs([("IN_POD", in_pod), ("ON_TERMINAL", on_terminal)]));
        session.expect("has 30 100");
        let terminal = fs::read_to_string(folder.path().join("terminal")).expect("the terminal's name");
        Command::new("stty").args(["-F", terminal.trim(), "rows", "40", "cols", "120"]).succeeds();
        session.expect("has 40 120");
        session.type_line("typed");
        session.expect("got typed");
        assert_eq!(session.end().0, Some(5));
    }

    pub fn check_port_forward(&self) {
        let script = format!("exec {} --namespace {} port-forward pod/p :8080", self.program, self.namespace);
        let mut forwarder = Running::start(&mut self.script(&script));
        let line = forwarder.expect("from 127.0.0.1:");
        let url = format!("http://{}/", line.split(' ').nth(2).expect("an address"));
        let pages =
            Command::new("curl").args(["--silent", "--max-time", "120", "--parallel"]).args([&url; 8]).succeeds();
        assert_eq!(pages.lines().collect::<Vec<_>>(), ["served"; 8]);
    }
}
