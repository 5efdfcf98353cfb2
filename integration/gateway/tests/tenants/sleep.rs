//! Falling asleep, and waking.

use std::process::Stdio;
use std::thread::sleep;
use std::time::{Duration, Instant, SystemTime};

use gateway_integration::{behind_the_gateway, pods_of, stage};
use manager_integration::{Trial, Witness, assert_contains};
use serde_json::{Value, json};
use syncer_integration::manifest::{claim, list, object, pod, service, template, workload};
use syncer_integration::{IDLE, Temporary};
use vc_harness::{DEADLINE, Run, eventually, eventually_eq, eventually_within, lab};

fn job_spec(script: &str) -> Value {
    json!({"template": template("job", script, json!({"spec": {"restartPolicy": "Never"}}))})
}

/// As the lab's exempt client.
fn from_node_2(trial: &Trial) -> Result<String, String> {
    lab::NODES[1]
        .command(&["kubectl", "get", "--raw=/version", "--request-timeout=3s", "--kubeconfig"])
        .arg(trial.kubeconfig())
        .attempt()
}

#[test]
#[ignore = "slow: starts a control plane twice"]
fn a_sleeper_has_no_pod_and_one_command_brings_everything_back() {
    let trial = behind_the_gateway("deep", json!({"dns": {"enabled": true}}));
    let (tenant, home) = (trial.tenant(), trial.home.name());
    let spec =
        json!({"tenants": [format!("{home}/deep")], "policy": {"nodePool": {"kubernetes.io/hostname": "node-2"}}});
    let _pool =
        Temporary::new(&trial.home, object("tenancy.x-k8s.io/v1alpha1/TenantGrant", home, json!({"spec": spec})));
    // To end well it needs its grace period, and the DNS for longer than that takes to end.
    let ending = "sleep 10; until nslookup -type=a web.default.svc.cluster.local; do sleep 1; done";
    let diary =
        format!("trap '{ending}; echo ended >>/data/diary; exit' TERM; echo began >>/data/diary; sleep 3600 & wait");
    let mut writer = template("db", &diary, json!({"spec": {"terminationGracePeriodSeconds": 60}}));
    writer["spec"]["volumes"] = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]);
    writer["spec"]["containers"][0]["volumeMounts"] = json!([{"name": "data", "mountPath": "/data"}]);
    let server = template("web", "echo web >/tmp/index.html; httpd -f -p 8080 -h /tmp", json!({}));
    let everything = list([
        claim("data", json!({})),
        workload("StatefulSet", "db", writer, json!({})),
        workload("Deployment", "web", server, json!({"replicas": 2})),
        workload("DaemonSet", "agent", template("agent", IDLE, json!({})), json!({})),
        service("web", json!({"selector": {"app": "web"}})),
    ]);
    eventually("the pool", || tenant.try_apply(&everything));
    let await_workloads = || {
        let ready =
            || tenant.field("statefulsets,deployments,daemonsets", ".items[*].status['readyReplicas','numberReady']");
        eventually_eq("every pod", "1 2 1", ready);
        eventually_eq("the page", Ok("web".into()), || tenant.exec("db-0", "timeout 3 wget -qO- web"));
    };
    await_workloads();
    let facts = || {
        tenant.field(
            "services,statefulsets,deployments",
            ".items[*]['metadata.uid','metadata.generation','spec.clusterIP']",
        )
    };
    let (before, usage) = (facts(), trial.home.field(&trial.object(), ".status.usage.storage"));

    assert_contains(&trial.vc("sleep", &[]).succeeds(), "sleeps");
    assert_eq!(
        (trial.home.field(&trial.object(), ".status.phase"), pods_of(&trial)),
        ("Sleeping".into(), String::new())
    );
    assert_eq!(trial.home.field(&trial.object(), ".status.usage.storage"), usage);
    assert_contains(&trial.vc("doctor", &[]).attempt().unwrap_or_else(|all| all), "ok    control plane: it sleeps");
    trial.vc("kubeconfig", &[]).succeeds();
    from_node_2(&trial).unwrap_err();
    assert_eq!(stage(&trial), "Asleep");

    assert_eq!(facts(), before);
    tenant.kubectl(&["create", "service", "clusterip", "first", "--tcp=80"]);
    await_workloads();
    assert_eq!(tenant.exec("db-0", "cat /data/diary").unwrap(), "began\nended\nbegan");
}

#[test]
#[ignore = "slow: starts a control plane many times"]
fn kept_workloads_run_on_and_every_first_call_works() {
    let trial = behind_the_gateway("light", json!({"sleep": {"keepWorkloads": true}}));
    let (tenant, witness) = (trial.tenant(), Witness::new(trial.tenant()));
    let snapshot = trial.folder.path().join("snapshot");
    let calls = [
        (tenant.command(&["exec", "witness", "--", "hostname"]), "witness"),
        (tenant.command(&["expose", "pod/witness", "--port=80"]), "exposed"),
        (tenant.program("helm"), "NAME"),
        (trial.vc("exec", &["--", "kubectl", "get", "pods"]), "witness"),
        (trial.vc("snapshot", &["-o", snapshot.to_str().unwrap()]), "saved"),
        (trial.vc("upgrade", &[]), "runs ClusterVersion default"),
    ];
    for (mut call, words) in calls {
        if call.get_program() == "helm" {
            call.arg("list");
        }
        trial.vc("wake", &[]).succeeds();
        trial.create(&["light"]).succeeds();
        trial.vc("sleep", &[]).succeeds();
        assert_eq!(pods_of(&trial), "witness");
        assert_contains(&call.succeeds(), words);
    }
    witness.testify();

    trial.vc("sleep", &[]).succeeds();
    let forwarded = trial.folder.path().join("forwarded");
    let _connect = trial.vc("connect", &["-o"]).arg(&forwarded).stderr(Stdio::null()).background();
    eventually("the port-forward", || vc_harness::Cluster::from_kubeconfig(&forwarded).try_get("pod/witness"));
}

#[test]
#[ignore = "slow: starts a control plane twice"]
fn what_would_be_lost_keeps_it_awake_and_no_request_wakes_a_paused_one() {
    let trial = behind_the_gateway("busy", json!({}));
    let tenant = trial.tenant();
    let slow =
        template("slow", "trap exit TERM; sleep 3600 & wait", json!({"spec": {"terminationGracePeriodSeconds": 900}}));
    for (manifest, name, words) in [
        (pod("bare", IDLE, json!({})), "pod/bare", "the pod default/bare has no controller"),
        (
            object("batch/v1/Job", "long", json!({"spec": job_spec(IDLE)})),
            "job/long",
            "the Job default/long has not finished",
        ),
    ] {
        tenant.apply(manifest);
        assert_contains(&trial.vc("sleep", &[]).fails(), words);
        assert_contains(&trial.vc("describe", &[]).succeeds(), words);
        tenant.kubectl(&["delete", name, "--cascade=foreground"]);
    }
    tenant.apply(workload("StatefulSet", "slow", slow, json!({})));
    eventually("its pod", || tenant.try_get("pod/slow-0"));
    assert_contains(&trial.vc("sleep", &[]).fails(), "the pod default/slow-0 may take 900 s to end");
    tenant.await_condition("pod/slow-0", "Ready");
    tenant.kubectl(&["delete", "statefulset/slow", "--cascade=foreground"]);
    let soon = json!({"spec": {"sleep": {"after": "30s"}}}).to_string();
    assert_contains(
        &trial.home.command(&["patch", &trial.object(), "--type=merge", "-p", &soon]).fails(),
        "1m or more",
    );

    trial.vc("sleep", &[]).succeeds();
    trial.vc("pause", &[]).succeeds();
    tenant.command(&["get", "--raw=/version"]).fails();
    assert_contains(&trial.vc("wake", &[]).fails(), "is paused");
    assert_contains(&trial.vc("exec", &["--", "true"]).fails(), "is paused");
    assert_eq!(pods_of(&trial), "");
    trial.vc("resume", &[]).succeeds();
    tenant.get("pods");
}

#[test]
#[ignore = "slow: waits out idle times and a schedule"]
fn it_sleeps_when_only_exempt_clients_call_and_wakes_for_a_cron_job() {
    let trial = behind_the_gateway("idle", json!({"sleep": {"after": "1m"}}));
    let (tenant, start) = (trial.tenant(), Instant::now());
    // Time for a watch of 80 s, an idle minute, and half a minute of sleep before it has to wake.
    let now = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap().as_secs();
    let due = (now + 300).next_multiple_of(60);
    let schedule = json!({"schedule": format!("{} * * * *", due / 60 % 60), "jobTemplate": {"spec": job_spec("true")}, "startingDeadlineSeconds": 30});
    tenant.apply(object("batch/v1/CronJob", "hourly", json!({"spec": schedule})));
    let watch = tenant.command(&["get", "configmaps", "--watch"]).stdout(Stdio::null()).background();
    while start.elapsed() < Duration::from_secs(80) {
        assert_eq!(stage(&trial), "Awake");
        sleep(Duration::from_secs(5));
    }
    from_node_2(&trial).unwrap();
    drop(watch);
    eventually_eq("it to sleep", "Asleep", || {
        let _ = from_node_2(&trial);
        stage(&trial)
    });
    assert!(start.elapsed() >= Duration::from_secs(140));

    let copies = trial.copies("default");
    eventually_within(2 * DEADLINE, "one run", || match copies.field("pods", ".items[*].status.phase") {
        phases if phases == "Succeeded" => Ok(()),
        phases => Err(phases),
    });
    eventually_eq("it to sleep again", "Asleep", || stage(&trial));
    assert_eq!(tenant.field("jobs", ".items[*].status.succeeded"), "1");
}
