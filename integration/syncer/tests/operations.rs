//! What the operator does to nodes and to the syncer. It would disturb other tests, so these run one at a time.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::sleep;
use std::time::Duration;

use serde_json::json;
use syncer_integration::manifest::{
    budget, claim, container, list, object, pod, pod_with_volumes, service, template, web, workload,
};
use syncer_integration::{IDLE, Site, Temporary, assert_contains, claims, old_tenant};
use vc_harness::{Cluster, Run, SYSTEM_NAMESPACE, Tenant, eventually, eventually_eq, lab};

fn alone() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A kubectl for the super cluster, and the one that undoes it on drop.
struct Change(&'static [&'static str]);

impl Change {
    fn new(arguments: &[&str], undo: &'static [&'static str]) -> Self {
        system().kubectl(arguments);
        Self(undo)
    }
}

impl Drop for Change {
    fn drop(&mut self) {
        system().kubectl(self.0);
    }
}

fn system() -> Cluster {
    Cluster::super_cluster().within(SYSTEM_NAMESPACE)
}

fn syncer_pod() -> String {
    let pods = system().kubectl(&["get", "pods", "--output=name"]);
    pods.lines()
        .find_map(|pod| pod.strip_prefix("pod/").filter(|name| name.starts_with("vc-syncer")))
        .unwrap_or("")
        .into()
}

#[test]
#[ignore = "slow: a tenant of its own"]
fn a_budget_holds_up_a_drain_until_the_operators_limit() {
    let _alone = alone();
    let site = Site::in_tenant("granted");
    let pods = template("drained", IDLE, json!({"spec": lab::NODES[1].selector()}));
    site.apply(list([
        workload("StatefulSet", "drained", pods, json!({})),
        budget("drained", json!({"maxUnavailable": "0%"})),
    ]));
    let first = site.ready("drained-0")["metadata"]["uid"].take();
    eventually_eq("the budget", "1", || site.real().field("pdb/drained", ".status.currentHealthy"));

    let cordon = Change::new(&["cordon", "node-2"], &["uncordon", "node-2"]);
    let mut drain = site.real().command(&["drain", "node-2", "--pod-selector=app=drained", "--timeout=180s"]);
    let output = drain.output().unwrap();
    let complaints = String::from_utf8_lossy(&output.stderr);
    assert_contains(&complaints, "would violate the pod's disruption budget");
    assert!(output.status.success(), "{complaints}");

    drop(cordon);
    eventually_eq("a successor", true, || site.ready("drained-0")["metadata"]["uid"] != first);
    eventually_eq("the budget to hold again", "1", || site.real().field("pdb/drained", ".status.currentHealthy"));
}

#[test]
#[ignore = "slow: a tenant of its own"]
fn nodes_are_shown_while_they_run_the_tenants_pods_or_are_in_its_pool() {
    let _alone = alone();
    let (site, host) = (Site::in_tenant("granted"), Cluster::super_cluster());
    let dns_node = site.within("kube-system").field("pods", ".items[0].spec.nodeName");
    let other = lab::NODES.into_iter().find(|node| node.name != dns_node).unwrap();
    let node = format!("node/{}", other.name);
    site.pod("visitor", IDLE, other.selector());
    site.await_condition(&node, "Ready");
    let heartbeat = || site.field(&node, ".status.conditions[?(@.type=='Ready')].lastHeartbeatTime");
    let last_heard = heartbeat();
    site.kubectl(&["delete", "pod/visitor"]);
    site.await_gone(&node);

    let pool =
        Change::new(&["label", &node, "lab.local/pool=granted"], &["label", "nodes", "--all", "lab.local/pool-"]);
    site.await_condition(&node, "Ready");
    assert!(heartbeat() > last_heard, "the controller-manager would count the node's absence as silence");
    site.apply(workload("DaemonSet", "agent", template("agent", IDLE, json!({})), json!({})));
    site.apply(pod("placed", IDLE, json!({"spec": {"nodeName": other.name}})));
    site.ready("placed");
    site.await_field("daemonset/agent", ".status['desiredNumberScheduled', 'numberReady']", "1 1");
    assert_eq!(site.real().field("pods", ".items[*].spec.nodeName"), [other.name; 2].join(" "));
    site.kubectl(&["delete", "daemonset/agent", "pod/placed"]);

    // One that tolerates every taint also runs where the tenant's other pods do, and keeps no node in view by itself.
    let tolerant = json!({"spec": {"tolerations": [{"operator": "Exists"}]}});
    site.apply(workload("DaemonSet", "everywhere", template("everywhere", IDLE, tolerant), json!({})));
    site.await_field("daemonset/everywhere", ".status['desiredNumberScheduled', 'numberReady']", "2 2");
    drop(pool);
    site.await_gone(&node);
    site.kubectl(&["delete", "daemonset/everywhere"]);

    // A stand-in for a machine: a Node without a kubelet.
    let machine = Temporary::new(
        &host,
        object(
            "Node",
            "spare",
            json!({
        "metadata": {"labels": {"lab.local/pool": "granted"}}, "spec": {"unschedulable": true}}),
        ),
    );
    let broken =
        json!({"status": {"conditions": [{"type": "Ready", "status": "False", "reason": "NoDisk"}]}}).to_string();
    host.kubectl(&["patch", "node/spare", "--subresource=status", "--patch", &broken]);
    site.await_field("node/spare", ".status.conditions[?(@.type=='Ready')].reason", "NoDisk");
    assert!(!Tenant::shared("alpha").exists("node/spare"));
    drop(machine);
    site.await_gone("node/spare");
}

#[test]
#[ignore = "slow: restarts the syncer"]
fn a_token_that_falls_due_while_the_syncer_is_away_is_refreshed() {
    let _alone = alone();
    let site = Site::in_tenant("alpha");
    let source = json!({"serviceAccountToken": {"path": "token", "audience": "vault", "expirationSeconds": 600}});
    let volumes = json!([{"name": "vault", "projected": {"sources": [source]}}]);
    site.apply(pod_with_volumes("p", volumes, json!({}), json!({})));
    let uid = site.ready("p")["metadata"]["uid"].take();
    let secret = format!("secret/vc-tokens-{}", uid.as_str().unwrap());
    let token = || claims(&site.shell("p", "cat /vault/token"));
    let first = token();
    let due = site.real().field(&secret, r".metadata.annotations.tenancy\.x-k8s\.io/refresh-at");
    let due = humantime::parse_rfc3339(&due).unwrap().duration_since(std::time::UNIX_EPOCH).unwrap().as_secs();
    // A kubelet may take a minute and a half to show a Secret's new content.
    assert!(
        (first["iat"].as_u64().unwrap() + 60..=first["exp"].as_u64().unwrap() - 90).contains(&due),
        "{due}: {first}"
    );

    let away = Change::new(
        &["scale", "deployment/vc-syncer", "--replicas=0"],
        &["scale", "deployment/vc-syncer", "--replicas=1"],
    );
    eventually_eq("the syncer to stop", "", syncer_pod);
    // The shortest lifetime that Kubernetes grants is ten minutes, so the test moves the date instead of waiting.
    let soon = humantime::format_rfc3339_seconds(std::time::SystemTime::now() + Duration::from_secs(15));
    site.real().kubectl(&["annotate", "--overwrite", &secret, &format!("tenancy.x-k8s.io/refresh-at={soon}")]);
    drop(away);

    let second = eventually("a new token", || Some(token()).filter(|seen| *seen != first).ok_or("the old one"));
    assert_eq!((&second["aud"], &second["kubernetes.io"]["pod"]["uid"]), (&json!(["vault"]), &uid));
    assert_eq!(second["exp"].as_u64().unwrap() - second["iat"].as_u64().unwrap(), 600);
    assert_eq!(site.field("pod/p", ".status.containerStatuses[0].restartCount"), "0");
    lab::command(&["wait"]).succeeds();
}

#[test]
#[ignore = "slow: waits for two scans"]
fn an_address_from_an_added_service_range_works() {
    let _alone = alone();
    let site = Site::in_tenant("alpha");
    let range = object("networking.k8s.io/v1/ServiceCIDR", "added", json!({"spec": {"cidrs": ["10.97.0.0/28"]}}));
    let _range = Temporary::new(&Cluster::super_cluster(), range);
    site.apply(web("web", json!({})));
    eventually("the range to be known", || site.try_apply(service("web", json!({"clusterIP": "10.97.0.9"}))));
    site.await_page("web", "10.97.0.9", "web");
}

/// The syncer's count of its writes, by cluster and kind, but for Leases.
fn writes() -> BTreeMap<String, String> {
    let path = format!("--raw=/api/v1/namespaces/{SYSTEM_NAMESPACE}/pods/{}:8080/proxy/metrics", syncer_pod());
    let metrics = Cluster::super_cluster().kubectl(&["get", &path]);
    let series = metrics.lines().filter_map(|line| line.strip_prefix("syncer_writes_total")?.split_once(' '));
    series
        .filter(|(labels, _)| !labels.contains("\"Lease\""))
        .map(|(labels, count)| (labels.into(), count.into()))
        .collect()
}

#[test]
#[ignore = "slow: version skew, and a whole scan"]
fn a_settled_syncer_writes_nothing_but_leases() {
    let _alone = alone();
    let sites = [Site::of(old_tenant()), Site::in_tenant("alpha")];
    for site in &sites {
        let volumes = json!([
            {"name": "data", "persistentVolumeClaim": {"claimName": "data"}},
            {"name": "secret", "secret": {"secretName": "password"}},
        ]);
        let resources = json!({"resources": {"requests": {"cpu": "0.01", "memory": "0.5Mi"}}});
        let sidecar = container("sidecar", IDLE, json!({"restartPolicy": "Always"}));
        site.apply(list([
            claim("data", json!({})),
            object("Secret", "password", json!({"stringData": {"key": "value"}})),
            pod_with_volumes(
                "web",
                volumes,
                resources,
                json!({"spec": {"subdomain": "herd", "initContainers": [sidecar]}}),
            ),
            pod("done", "true", json!({"spec": {"restartPolicy": "Never"}})),
            pod("homeless", IDLE, json!({"spec": {"nodeSelector": {"no": "where"}}})),
            service("front", json!({})),
            service("herd", json!({"clusterIP": "None"})),
            budget("web", json!({"minAvailable": 1})),
        ]));
    }
    for site in &sites {
        site.ready("web");
        site.await_field("pod/done", ".status.phase", "Succeeded");
        site.await_event("pod/homeless", "FailedScheduling");
    }

    // Longer than the time between two scans, each of which would repeat a needless write.
    eventually("a scan without writes", || {
        let before = writes();
        assert!(!before.is_empty());
        sleep(Duration::from_secs(35));
        let written: Vec<_> =
            writes().into_iter().filter(|(series, count)| before.get(series) != Some(count)).collect();
        if written.is_empty() { Ok(()) } else { Err(format!("{written:?}")) }
    });
    // The tenant's stock controller-manager has had time to miss a node's heartbeat.
    assert_eq!(sites[0].kubectl(&["get", "events", "--field-selector=reason=NodeNotReady", "--output=name"]), "");
    drop(sites);
    old_tenant().delete();
}
