//! How long stock clients wait for a TLS handshake, and how often they try again. The gateway's hold is fitted to this.

use std::io::{self, Read};
use std::net::{TcpListener, TcpStream};
use std::process::Stdio;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use serde_json::json;
use tempfile::NamedTempFile;
use vc_harness::Cluster;
use vc_harness::bench::{Figure, Table};

const CALLS: [&str; 5] = [
    "kubectl get pods",
    "helm list",
    // These make one request of client-go's each, and add nothing to it: a GET, a streamed GET and a POST.
    "kubectl version",
    "kubectl get --raw /api",
    "kubectl create --raw /api --filename /dev/null",
];

/// The gateway's default.
const HOLD: Duration = Duration::from_millis(9500);

/// What a stand-in for the gateway does once it has a hello.
#[derive(Clone, Copy)]
enum Answer {
    Silence,
    /// After the hold, as the gateway does while a tenant wakes.
    HangUp,
}

/// Of a client that has given up.
struct Outcome {
    time: Duration,
    /// How long each lasted.
    connections: Vec<Duration>,
}

pub fn measure(table: &mut Table) {
    thread::scope(|scope| {
        let start = |call| [Answer::Silence, Answer::HangUp].map(|it| scope.spawn(move || run(call, it)));
        for (call, threads) in CALLS.into_iter().zip(CALLS.map(start)) {
            let [silent, hung_up] = threads.map(|thread| thread.join().expect("no panic").expect("the client runs"));
            let first = silent.connections.first().map_or(f64::NAN, Duration::as_secs_f64);
            table.add(Figure::new(&format!("`{call}` waits for a handshake"), first, "s"));
            for (case, outcome) in [("in silence", silent), ("if hung up on", hung_up)] {
                table.add(Figure::new(&format!("  {case}, it gives up after"), outcome.time.as_secs_f64(), "s"));
                table.add(Figure::new("    with", outcome.connections.len() as f64, "connections"));
            }
        }
    });
}

fn run(call: &str, answer: Answer) -> io::Result<Outcome> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    listener.set_nonblocking(true)?;
    let kubeconfig = NamedTempFile::new()?;
    let content = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "it",
        "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
        "clusters": [{"name": "it", "cluster": {"server": format!("https://{}", listener.local_addr()?)}}],
        "users": [{"name": "it", "user": {"token": "unused"}}],
    });
    std::fs::write(&kubeconfig, content.to_string())?;

    let words: Vec<&str> = call.split(' ').collect();
    let mut command = Cluster::from_kubeconfig(kubeconfig.path()).program(words[0]);
    let mut client = command.args(&words[1..]).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
    let (start, mut connections) = (Instant::now(), Vec::new());
    while client.try_wait()?.is_none() {
        match listener.accept() {
            Ok((connection, _)) => connections.push(serve(connection, answer)),
            Err(_) => sleep(Duration::from_millis(20)),
        }
    }
    Ok(Outcome { time: start.elapsed(), connections })
}

fn serve(mut connection: TcpStream, answer: Answer) -> Duration {
    let start = Instant::now();
    let patience = matches!(answer, Answer::HangUp).then_some(HOLD);
    // Whether the client leaves or the time is up, the connection has ended.
    let _ = connection.set_read_timeout(patience).and_then(|()| connection.read_to_end(&mut Vec::new()));
    start.elapsed()
}
