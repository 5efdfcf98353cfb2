//! Faults and reconfigurations that would disturb other tests, one at a time.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use vc_harness::lab::{self, NODES};
use vc_harness::{
    Cluster, DEADLINE, Namespace, Run, SYSTEM_NAMESPACE, Tenant, assert_contains, eventually, eventually_eq,
};
use vn_agent_integration::clients::{Kubectl, Running, WEB_SERVER, check_python};
use vn_agent_integration::installed::{self, AGENTS};

struct Scene {
    tenant: Tenant,
    namespace: Namespace,
    kubectls: [Kubectl; 2],
    _alone: MutexGuard<'static, ()>,
}

impl Scene {
    fn new(prefix: &str) -> Self {
        static ALONE: Mutex<()> = Mutex::new(());
        let (_alone, tenant) = (ALONE.lock().unwrap_or_else(PoisonError::into_inner), Tenant::shared("alpha"));
        await_old_agents_gone();
        let namespace = tenant.fresh_namespace(prefix);
        namespace.pod("p", WEB_SERVER, NODES[1].selector());
        Self { kubectls: Kubectl::both("kubectl", &namespace), tenant, namespace, _alone }
    }

    fn sessions(&self) -> [Running; 2] {
        self.kubectls.each_ref().map(Kubectl::cat)
    }

    fn await_recovery(&self) {
        eventually("exec to work again", || self.namespace.exec("p", "true"));
    }
}

fn system() -> Cluster {
    Cluster::super_cluster().within(SYSTEM_NAMESPACE)
}

/// A field of the agent's pod on the second node.
fn second_agent(field: &str) -> String {
    let output = format!("--output=jsonpath={{.items[0]{field}}}");
    system().kubectl(&["get", "pods", AGENTS, "--field-selector=spec.nodeName=node-2", &output])
}

#[track_caller]
fn assert_fail_with(sessions: [Running; 2], reason: &str) {
    for (code, errors) in sessions.map(|mut session| session.end()) {
        assert!(code == Some(1) && errors.contains(reason), "{code:?}: {errors}");
    }
}

fn await_old_agents_gone() {
    eventually_eq("the old agents to exit", NODES.len(), || {
        system().kubectl(&["get", "pods", AGENTS, "--output=name"]).lines().count()
    });
}

#[test]
fn kubectl_fails_when_the_kubelet_dies() {
    let scene = Scene::new("kubelet");
    let sessions = scene.sessions();
    let stopped = lab::stop("kubelet-node-2");
    assert_fail_with(sessions, "vn-agent: the connection to the kubelet was lost");
    drop(stopped);
    scene.await_recovery();
}

#[test]
#[ignore = "slow: waits for the agent to restart"]
fn kubectl_fails_when_the_agent_is_killed() {
    let scene = Scene::new("killed");
    let sessions = scene.sessions();
    let id = second_agent(".status.containerStatuses[0].containerID");
    let kill = ["ctr", "--namespace=k8s.io", "tasks", "kill", "--signal=KILL", id.trim_start_matches("containerd://")];
    NODES[1].command(&kill).succeeds();
    assert_fail_with(sessions, "the connection to the node broke before the command ended");
    scene.await_recovery();
}

#[test]
#[ignore = "slow: two rollouts"]
fn a_rolling_update_refuses_nothing_and_sessions_last_until_the_deadline() {
    let scene = Scene::new("rolling");
    let (caller, done, started) = (installed::caller(&scene.tenant, NODES[1]), AtomicBool::new(false), Instant::now());
    let (sessions, old) = (scene.sessions(), second_agent(".metadata.name"));
    thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(Ordering::Relaxed) && started.elapsed() < DEADLINE {
                assert_eq!(caller.get("/healthz").unwrap().status, 200);
                thread::sleep(Duration::from_millis(20));
            }
        });
        let impatient = lab::start_to_reconfigure(&["--set=vnAgent.drainSeconds=1"]);
        eventually_eq("the old agent to drain", true, || system().kubectl(&["logs", &old]).contains("draining"));
        for mut session in sessions {
            session.type_line("outlived the update");
            session.expect("outlived the update");
            session.close_input();
            assert_eq!(session.end().0, Some(0));
        }
        await_old_agents_gone();
        let sessions = scene.sessions();
        drop(impatient);
        assert_fail_with(sessions, "the session outlasted its deadline");
        await_old_agents_gone();
        done.store(true, Ordering::Relaxed);
    });
}

#[test]
#[ignore = "slow: two rollouts"]
fn the_super_apiserver_serves_as_upstream_while_certificates_are_renewed() {
    let scene = Scene::new("upstream");
    let _changed =
        lab::reconfigure(&["--set=vnAgent.upstream=apiserver", "--set=vnAgent.extraArgs={--certificate-renewal=2s}"]);
    await_old_agents_gone();
    let caller = installed::caller(&scene.tenant, NODES[1]);
    let certificate = || caller.send("GET", "/healthz", "").unwrap().1.tls.conn.peer_certificates().unwrap().to_vec();
    let (first, mut sessions) = (certificate(), scene.sessions());

    scene.kubectls.iter().for_each(Kubectl::check_everything);
    check_python(&scene.namespace);
    let pods = scene.tenant.kubectl(&["get", "--raw=/api/v1/nodes/node-2/proxy/pods"]);
    assert!(pods.contains(scene.namespace.name()) && !pods.contains(&scene.tenant.root_namespace()), "{pods}");

    eventually_eq("another certificate", true, || certificate() != first);
    for session in &mut sessions {
        session.type_line("renewed");
        session.expect("renewed");
    }
    let _stopped = lab::stop("kubelet-node-2");
    assert_fail_with(sessions, "vn-agent: the connection to the kubelet was lost");
}

/// To the agent it is then like one of kubeadm's, which sign their own certificates.
#[test]
#[ignore = "slow: two rollouts"]
fn by_default_a_kubelet_that_can_not_be_verified_is_reached_through_the_super_apiserver() {
    let scene = Scene::new("unverified");
    let _changed = lab::reconfigure(&["--set=vnAgent.extraArgs={--kubelet-address=127.0.0.1}"]);
    await_old_agents_gone();
    scene.kubectls[0].check_everything();
    assert_contains(&system().kubectl(&["logs", &second_agent(".metadata.name")]), "the kubelet can't be verified");
}

#[test]
#[ignore = "slow: the whole lab has to recover"]
fn exec_and_logs_work_while_the_super_apiserver_is_down() {
    let scene = Scene::new("outage");
    // The kubelet remembers that it let the agent do these.
    scene.kubectls[0].check_everything();
    let _stopped = lab::stop("apiserver");
    scene.kubectls.iter().for_each(Kubectl::check_everything);
}
