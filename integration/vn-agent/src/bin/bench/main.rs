//! vn-agent beside HAProxy, with the same certificates. Its arguments are HAProxy's path and, to run only some, the
//! names of parts.

mod haproxy;
mod measure;

use std::fs;
use std::net::SocketAddr;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::json;
use vc_harness::bench::{Figure, Table, Target};
use vc_harness::{Cluster, eventually, lab};
use vn_agent_integration::{Agent, Caller, Guest, Identity, Process, World};

use crate::haproxy::HaProxy;
use crate::measure::{Contention, GIB, Way};

/// Enough for the default limits to allow every measurement.
const TENANTS: usize = 24;

type Part = fn(&Bench) -> Vec<Figure>;
const PARTS: [(&str, Part); 5] = [
    ("cpu", Bench::cpu),
    ("latency", Bench::latency),
    ("contention", Bench::contention),
    ("memory", Bench::memory),
    ("real-kubelet", Bench::real_kubelet),
];

struct Bench {
    haproxy: String,
    world: World,
    guests: Vec<Guest>,
}

fn main() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).expect("a higher soft limit");
    let (haproxy, world) = (std::env::args().nth(1).expect("HAProxy's path"), World::start(&std::env::temp_dir()));
    let guests = (0..TENANTS).map(|number| world.guest(&format!("tenant-{number}"))).collect();
    let (bench, mut table) = (Bench { haproxy, world, guests }, Table::new("vn-agent"));
    let wanted: Vec<_> = std::env::args().skip(2).collect();
    for (name, part) in PARTS.into_iter().filter(|(name, _)| wanted.is_empty() || wanted.iter().any(|it| it == name)) {
        eprintln!("measuring {name}");
        for figure in part(&bench) {
            // So that a run that is cut short keeps what it has measured.
            eprintln!("  {figure:?}");
            table.add(figure);
        }
    }
    println!("{table}");
}

fn beside_haproxy(name: &str, [agent, haproxy]: [f64; 2], unit: &str) -> Figure {
    Figure::new(name, agent, unit).baseline("HAProxy", haproxy)
}

fn added(name: &str, [agent, haproxy, direct]: [f64; 3]) -> Figure {
    beside_haproxy(name, [agent - direct, haproxy - direct], "ms")
}

impl Bench {
    fn way<'a>(&self, address: SocketAddr, process: Option<&'a Process>) -> Way<'a> {
        let caller = |guest: &Guest| Caller::new(address, &self.world.authority.pem(), Some(&guest.identity));
        Way { callers: self.guests.iter().map(caller).collect(), process }
    }

    fn fresh_proxies(&self) -> (Agent, HaProxy) {
        let agent = Agent::start(&self.world, &[]);
        let trust = format!("ca-file {}/ca.pem", self.world.folder().display());
        let haproxy = HaProxy::start(&self.haproxy, &self.world, &agent.certificate, agent.kubelet.address, &trust);
        (agent, haproxy)
    }

    /// Through the agent, through HAProxy, and direct.
    fn ways<'a>(&self, (agent, haproxy): &'a (Agent, HaProxy)) -> [Way<'a>; 3] {
        [
            self.way(agent.address, Some(&agent.process)),
            self.way(haproxy.address, Some(&haproxy.process)),
            self.way(agent.kubelet.address, None),
        ]
    }

    fn cpu(&self) -> Vec<Figure> {
        let proxies = self.fresh_proxies();
        let [ours, theirs, _] = &self.ways(&proxies);
        let download = |caller: &Caller| measure::download(caller, &["zeros", &GIB.to_string()]);
        let (download, upload) =
            (measure::cpu_per_gib([ours, theirs], download), measure::cpu_per_gib([ours, theirs], measure::upload));
        vec![
            beside_haproxy("CPU per GiB, from the pod", download, "s").target(Target::AtMostTimes(0.4)),
            beside_haproxy("CPU per GiB, to the pod", upload, "s").target(Target::AtMostTimes(0.4)),
        ]
    }

    fn latency(&self) -> Vec<Figure> {
        let proxies = self.fresh_proxies();
        let ways = self.ways(&proxies);
        let opening = measure::opening(ways.each_ref(), 300);
        let resumed = proxies.0.kubelet.resumed_handshakes();
        assert!(resumed > 500, "both proxies should resume TLS upstream, but only {resumed} of 600 handshakes did");
        let resuming = measure::opening(ways.each_ref().map(Way::resuming).each_ref(), 300);
        vec![
            added("Added to opening a session", opening).target(Target::AtMostTimes(0.5)),
            added("  for a client that resumes TLS", resuming),
            added("Added to a keystroke's round trip", measure::keystroke(ways.each_ref(), 3000))
                .target(Target::AtMostTimes(0.7)),
        ]
    }

    fn contention(&self) -> Vec<Figure> {
        let proxies = self.fresh_proxies();
        let [ours, theirs, _] = &self.ways(&proxies);
        let [ours, theirs] = [ours, theirs].map(measure::contention);
        let p99 = |name, of: &Contention| Figure::new(name, of.busy_p99, "ms").baseline("quiet", of.quiet_p99);
        vec![
            p99("Keystroke p99 while another tenant saturates", &ours).target(Target::AtMostTimes(3.0)),
            p99("  the same through HAProxy", &theirs),
            beside_haproxy("  the other tenant's throughput", [ours.mib_per_second, theirs.mib_per_second], "MiB/s"),
        ]
    }

    fn memory(&self) -> Vec<Figure> {
        let (agent, haproxy) = self.fresh_proxies();
        let ours = self.way(agent.address, Some(&agent.process));
        let idle = [&agent.process, &haproxy.process].map(|process| process.resident_kib() / 1024.0);
        let (descriptors, kib) = measure::leftovers(&ours, 10_000);
        drop((agent, haproxy));

        let (agent, haproxy) = self.fresh_proxies();
        let ways = [self.way(agent.address, Some(&agent.process)), self.way(haproxy.address, Some(&haproxy.process))];
        let per_session = ways.map(|way| {
            eventually("the last sessions to close", || {
                (agent.kubelet.open_connections() == 0).then_some(()).ok_or("open")
            });
            measure::memory_per_session(&way, 5000)
        });
        vec![
            beside_haproxy("Memory per idle session, of 5,000", per_session, "KiB").target(Target::AtMostTimes(0.5)),
            beside_haproxy("Idle process", idle, "MiB").target(Target::AtMost(16.0)),
            Figure::new("Descriptors left by 10,000 aborted sessions", descriptors, "").target(Target::AtMost(0.0)),
            Figure::new("Memory left by them", kib, "KiB").target(Target::AtMost(1024.0)),
        ]
    }

    /// The lab's kubelet and containerd, with a real pod in the first guest's super namespace.
    fn real_kubelet(&self) -> Vec<Figure> {
        let (guest, node, host) = (&self.guests[0], lab::NODES[0], Cluster::super_cluster());
        host.kubectl(&["create", "namespace", &guest.super_namespace]);
        let namespace = host.within(&guest.super_namespace);
        eventually("the default ServiceAccount", || namespace.try_get("serviceaccount/default"));
        namespace.pod("app", "sleep 3600", json!({"nodeName": node.name}));
        self.world.create(&guest.pod("shop", "app"));

        let pki = |name: &str| lab::folder().join("pki").join(name);
        let read = |name| fs::read_to_string(pki(name)).expect("the lab's PKI");
        let client =
            Identity { certificate: read("apiserver-kubelet-client.crt"), key: read("apiserver-kubelet-client.key") };
        let (file, ca) = (client.save(self.world.folder(), "kubelet-client.pem"), pki("ca.crt"));
        let (file, ca, kubelet) =
            (file.display(), ca.display(), format!("{}:10250", node.address).parse().expect("an address"));
        let flags = [
            format!("--kubelet-address={}", node.address),
            "--kubelet-port=10250".into(),
            format!("--kubelet-certificate-authority={ca}"),
            format!("--kubelet-client-certificate={file}"),
            format!("--kubelet-client-key={file}"),
        ];
        let agent = Agent::start(&self.world, &flags.each_ref().map(String::as_str));
        let haproxy = HaProxy::start(
            &self.haproxy,
            &self.world,
            &agent.certificate,
            kubelet,
            &format!("ca-file {ca} crt {file}"),
        );

        let way = |caller, namespace: &str, process| Way {
            callers: vec![Caller { container: format!("{namespace}/app/app"), ..caller }],
            process,
        };
        let ours = way(agent.caller(guest), "shop", Some(&agent.process));
        let theirs = Caller { address: haproxy.address, ..agent.caller(guest) };
        let theirs = way(theirs, &guest.super_namespace, Some(&haproxy.process));
        let direct = way(Caller::new(kubelet, &read("ca.crt"), Some(&client)), &guest.super_namespace, None);
        let zeros = |caller: &Caller| measure::download(caller, &["dd", "if=/dev/zero", "bs=1M", "count=1024"]);
        vec![
            beside_haproxy(
                "Real kubelet: CPU per GiB, from the pod",
                measure::cpu_per_gib([&ours, &theirs], zeros),
                "s",
            ),
            added("Real kubelet: added to opening", measure::opening([&ours, &theirs, &direct], 60)),
            added("Real kubelet: added to a keystroke", measure::keystroke([&ours, &theirs, &direct], 2000)),
        ]
    }
}
