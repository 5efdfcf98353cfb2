//! The chart with less of kata-routes than the lab has. This changes the whole lab, so it is a test binary of its own.

use std::process::Command;
use std::sync::Mutex;

use serde_json::{Value, json};
use vc_harness::lab::{self, NODES};
use vc_harness::{Cluster, Namespace, Run, SYSTEM_NAMESPACE, Tenant, assert_contains, eventually, eventually_eq};

static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());

const SERVE: &str = "echo hello >/tmp/index.html; httpd -f -p 8080 -h /tmp";
const CLIENTS: [&str; 2] = ["plain", "guest"];

fn system() -> Cluster {
    Cluster::super_cluster().within(SYSTEM_NAMESPACE)
}

fn doctor(tenants: &[&str]) -> Command {
    let mut command = Cluster::super_cluster().command(&["vc", "doctor"]);
    command.args(tenants);
    command
}

fn fetch(namespace: &Cluster, pod: &str, host: &str) -> Result<String, String> {
    namespace.exec(pod, &format!("timeout 3 wget -qO- {host}:8080"))
}

/// A server in beta, and in alpha a runc and a Kata pod that talk to a pod of their own over one connection each.
struct Neighbours {
    ours: Namespace,
    theirs: Namespace,
    server: String,
}

impl Neighbours {
    fn kept_apart() -> Self {
        let [ours, theirs] = ["alpha", "beta"].map(|tenant| Tenant::shared(tenant).fresh_namespace("modes"));
        theirs.pod("server", SERVE, NODES[1].selector());
        // Each listener takes one connection only. An open input keeps it from closing its side.
        let listen = "for port in 9000 9001; do sleep 3600 | nc -l -p $port >/tmp/$port & done; wait";
        ours.pod("listener", listen, NODES[1].selector());
        let listener = ours.field("pod/listener", ".status.podIP");
        for (pod, port, class) in [(CLIENTS[0], 9000, None), (CLIENTS[1], 9001, Some("kata"))] {
            let mut spec = NODES[0].selector();
            spec["runtimeClassName"] = json!(class);
            ours.pod(pod, &format!("while true; do (while echo; do sleep 1; done) | nc {listener} {port}; done"), spec);
        }
        let neighbours = Self { server: theirs.field("pod/server", ".status.podIP"), ours, theirs };
        eventually("the server", || fetch(&neighbours.theirs, "server", &neighbours.server));
        neighbours.await_talk();
        neighbours.await_reach(false);
        neighbours
    }

    #[track_caller]
    fn await_reach(&self, wanted: bool) {
        for pod in CLIENTS {
            let script = format!("timeout 3 wget -qO- {}:8080 || echo refused", self.server);
            let expected = if wanted { "hello" } else { "refused" };
            eventually_eq(&format!("{pod} to get {expected}"), Ok(expected.to_owned()), || {
                self.ours.exec(pod, &script)
            });
        }
    }

    /// Until more has arrived over both connections.
    #[track_caller]
    fn await_talk(&self) {
        for port in [9000, 9001] {
            let size = || self.ours.exec("listener", &format!("wc -c </tmp/{port}"));
            let before = eventually("the listener", size);
            eventually("more bytes", || size().and_then(|now| if now == before { Err(now) } else { Ok(()) }));
        }
    }

    fn containers(&self) -> String {
        self.ours.field("pods", ".items[*].status.containerStatuses[*].containerID")
    }
}

/// The firewall's tables in the nodes' own namespaces.
fn tables() -> usize {
    NODES.iter().map(|node| node.command(&["nft", "list", "tables"]).succeeds().matches("kata-routes").count()).sum()
}

#[test]
#[ignore = "slow: upgrades the chart twice"]
fn without_routes_a_kata_pod_reaches_no_cluster_ip_and_still_no_neighbour() {
    let _turn = ONE_AT_A_TIME.lock();
    let neighbours = Neighbours::kept_apart();
    let namespace = &neighbours.ours;
    namespace.pod("server", SERVE, json!({}));
    namespace.kubectl(&["expose", "pod", "server", "--name=web", "--port=8080"]);
    eventually("an ordinary pod to reach the Service", || fetch(namespace, "plain", "web"));
    let authority = system().field("secret/kata-routes-tls", ".data");

    let disabled = lab::reconfigure(&["--set=kataRoutes.enabled=false"]);
    await_old_syncers();
    namespace.pod("client", "sleep 600", json!({"runtimeClassName": "kata"}));
    eventually("the endpoint itself", || fetch(namespace, "client", &namespace.field("pod/server", ".status.podIP")));
    fetch(namespace, "client", &namespace.field("service/web", ".spec.clusterIP")).unwrap_err();
    fetch(namespace, "client", &neighbours.server).unwrap_err();

    drop(disabled);
    eventually_eq("the Service, by name", Ok("hello".to_owned()), || fetch(namespace, "client", "web"));
    assert_eq!(system().field("secret/kata-routes-tls", ".data"), authority, "guest images hold this CA");
}

/// One that is on its way out would give a new pod the gate of its own settings.
fn await_old_syncers() {
    eventually_eq("the old syncers to go", "", || {
        let leaving = "--output=jsonpath={.items[*].metadata.deletionTimestamp}";
        system().kubectl(&["get", "pods", "--selector=app.kubernetes.io/name=vc-syncer", leaving])
    });
}

#[test]
#[ignore = "slow: upgrades the chart twice"]
fn off_lifts_the_firewall_without_cutting_a_connection_and_doctor_notices() {
    let _turn = ONE_AT_A_TIME.lock();
    let neighbours = Neighbours::kept_apart();
    let containers = neighbours.containers();
    assert_ne!(tables(), 0);

    let off = lab::reconfigure(&["--set=firewall.mode=off"]);
    neighbours.await_reach(true);
    eventually_eq("the tables to go", 0, tables);
    neighbours.await_talk();
    let report = eventually("a breach between the tenants", || match doctor(&["alpha", "beta"]).attempt() {
        Err(report) if report.matches("FAIL  isolation: ").count() == 2 => Ok(report),
        Ok(report) | Err(report) => Err(report),
    });
    assert_contains(&report, "warn  firewall: firewall.mode is off");
    let breaches: Vec<_> = report.lines().filter(|line| line.contains("FAIL  isolation: ")).collect();
    assert_contains(breaches[0], "reaches a pod of the super cluster");
    assert!(breaches[1].contains("default/beta") && breaches[1].contains("default/alpha"), "{report}");

    drop(off);
    neighbours.await_reach(false);
    neighbours.await_talk();
    assert_eq!(neighbours.containers(), containers);
}

#[test]
#[ignore = "slow: upgrades the chart twice"]
fn audit_lets_packets_pass_and_lists_them() {
    let _turn = ONE_AT_A_TIME.lock();
    let neighbours = Neighbours::kept_apart();
    let _audit = lab::reconfigure(&["--set=firewall.mode=audit"]);
    neighbours.await_reach(true);
    neighbours.await_talk();

    // This pod has never been refused, so what is listed for it has passed.
    neighbours.ours.pod("audited", "sleep 600", json!({}));
    eventually("the flow in the list", || {
        assert_eq!(fetch(&neighbours.ours, "audited", &neighbours.server).unwrap(), "hello");
        let mut drops = Cluster::super_cluster().program("kata-routes");
        let listed =
            drops.args(["drops", "audited", "--tenant=alpha", "-ojson", "-n", neighbours.ours.name()]).attempt()?;
        let flows: Vec<Value> = serde_json::from_str(&listed).unwrap();
        let is_ours = |flow: &Value| {
            flow["direction"] == "egress" && flow["destination"] == *neighbours.server && flow["port"] == 8080
        };
        flows.iter().any(is_ours).then_some(()).ok_or(listed)
    });
    assert_contains(&doctor(&["alpha"]).attempt().unwrap_err(), "FAIL  isolation: ");
}

#[test]
#[ignore = "slow: upgrades the chart twice"]
fn on_a_node_without_the_daemon_a_pod_waits_and_its_tenant_is_told_why() {
    let _turn = ONE_AT_A_TIME.lock();
    let namespace = Tenant::shared("alpha").fresh_namespace("modes");
    let only_first = format!(r"--set=firewall.nodeSelector.kubernetes\.io/hostname={}", NODES[0].name);
    let narrowed = lab::reconfigure(&[&only_first]);
    eventually_eq("the second daemon to go", NODES[0].name, || {
        let nodes = "--output=jsonpath={.items[*].spec.nodeName}";
        system().kubectl(&["get", "pods", "--selector=app.kubernetes.io/name=kata-routes", nodes])
    });

    namespace.start_pod("patient", "sleep 600", NODES[1].selector());
    let event = eventually("the event", || {
        let events = namespace.kubectl(&["get", "events", "--field-selector=reason=FirewallFailed", "--no-headers"]);
        if events.contains("pod/patient") { Ok(events) } else { Err(events) }
    });
    assert_contains(&event, "the kata-routes daemon of node node-2 has not answered");
    assert_eq!(
        namespace.field("pod/patient", ".status.containerStatuses[0].state.waiting.reason"),
        "ContainerCreating"
    );
    assert_contains(&doctor(&[]).attempt().unwrap_err(), "FAIL  firewall: kata-routes is not ready on node-2");

    drop(narrowed);
    namespace.await_condition("pod/patient", "Ready");
}

/// The hook runs as helm would run it, with its own rights, while the rest of the chart stays.
#[test]
#[ignore = "slow: rolls kata-routes twice"]
fn the_uninstall_hook_removes_the_rules() {
    let _turn = ONE_AT_A_TIME.lock();
    let neighbours = Neighbours::kept_apart();
    assert_ne!(tables(), 0);
    let restore = lab::reconfigure(&[]);
    let hooks = system().program("helm").args(["get", "hooks", "virtualcluster", "-n", SYSTEM_NAMESPACE]).succeeds();
    let remove_hooks = || system().command(&["delete", "--ignore-not-found", "--filename=-"]).input(&hooks).succeeds();
    remove_hooks();

    system().apply(&hooks);
    system().await_condition("job/kata-routes-uninstall", "Complete");
    assert_eq!(tables(), 0, "helm deletes the daemons as soon as the hook has ended");
    neighbours.await_reach(true);
    neighbours.await_talk();

    remove_hooks();
    drop(restore);
    neighbours.await_reach(false);
}
