use std::collections::BTreeSet;
use std::process::Command;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use k8s_openapi::api::core::v1::Pod;
use kube::api::AttachParams;
use kube::config::Kubeconfig;
use kube::{Api, Client, Config};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_tungstenite::tungstenite::{self, ClientRequestBuilder, Message};
use vc_harness::{Cluster, DEADLINE, Namespace, Run, Tenant, eventually, eventually_eq, lab};
use vn_agent_integration::clients::{Kubectl, Running, check_python, tool};
use vn_agent_integration::installed;

use crate::web_server;

fn check_kubectls(namespace: &Namespace) {
    for program in ["kubectl".into(), tool("old-kubectl")] {
        Kubectl::both(&program, namespace).iter().for_each(Kubectl::check_everything);
    }
}

#[tokio::main(flavor = "current_thread")]
async fn check_kube_rs(namespace: &Namespace) {
    tokio::time::timeout(DEADLINE, use_kube_rs(namespace)).await.expect("kube-rs to finish").expect("kube-rs to work");
}

async fn use_kube_rs(namespace: &Namespace) -> Result<(), Box<dyn std::error::Error>> {
    let config =
        Config::from_custom_kubeconfig(Kubeconfig::read_from(namespace.kubeconfig())?, &Default::default()).await?;
    let pods = Api::<Pod>::namespaced(Client::try_from(config)?, namespace.name());
    let streams = AttachParams::default().stdin(true).stderr(false);
    let mut exec = pods.exec("p", ["sh", "-c", "wc -c; exit 6"], &streams).await?;
    let mut stdin = exec.stdin().ok_or("no stdin")?;
    stdin.write_all(&[0; 70_000]).await?;
    stdin.shutdown().await?;
    let mut output = String::new();
    exec.stdout().ok_or("no stdout")?.read_to_string(&mut output).await?;
    let status = json!(exec.take_status().ok_or("no status")?.await);
    assert_eq!((output.trim(), &status["details"]["causes"][0]["message"]), ("70000", &json!("6")));

    let mut forwarder = pods.portforward("p", &[8080]).await?;
    let (mut socket, mut start) = (forwarder.take_stream(8080).ok_or("no stream")?, [0; 12]);
    socket.write_all(b"GET / HTTP/1.0\r\n\r\n").await?;
    socket.read_exact(&mut start).await?;
    assert!(start.starts_with(b"HTTP/1.") && start.ends_with(b" 200"), "{start:?}");
    Ok(())
}

#[track_caller]
fn await_protocols(namespace: &Namespace, wanted: &[&str]) {
    eventually_eq(
        "the protocols in the audit log",
        BTreeSet::from_iter(wanted.iter().map(|it| it.to_string())),
        || {
            let records = installed::audit(namespace.name());
            let used = records
                .iter()
                .filter_map(|it| Some(format!("{} {}", it["action"].as_str()?, it["protocol"].as_str()?)));
            used.collect::<BTreeSet<_>>()
        },
    );
}

#[test]
fn kubectl_1_30_and_1_34_work_over_both_transports() {
    let namespace = web_server(&Tenant::shared("alpha"), "kubectl");
    check_kubectls(&namespace);
    await_protocols(&namespace, &["exec SPDY/3.1 v4.channel.k8s.io", "portforward SPDY/3.1 portforward.k8s.io"]);
    assert!(installed::audit(namespace.name()).iter().any(|record| record["ports"] == "[8080]"));
}

#[test]
fn the_python_client_and_kube_rs_work() {
    let namespace = web_server(&Tenant::shared("alpha"), "libraries");
    check_python(&namespace);
    check_kube_rs(&namespace);
    let over_v4 = ["exec websocket v4.channel.k8s.io", "portforward websocket v4.channel.k8s.io"];
    await_protocols(&namespace, &["exec SPDY/3.1 v4.channel.k8s.io", over_v4[0], over_v4[1]]);
}

#[test]
#[ignore = "slow: over a thousand sessions"]
fn every_client_sees_hundreds_of_sessions_end_idle_and_beside_a_download() {
    const SESSIONS: usize = 100;
    let namespace = web_server(&Tenant::shared("alpha"), "repeated");
    let kubectls = Kubectl::both("kubectl", &namespace);
    let python = |program| {
        let script = lab::integration().join("vn-agent/tests/repeated_python_client.py");
        namespace.program(tool(program)).arg(script).args([namespace.name(), &SESSIONS.to_string()]).succeeds();
    };
    let kubectl = |kubectl: &Kubectl| {
        for _ in 0..SESSIONS {
            let output = kubectl.script("k exec p -- sh -c 'echo hi; exit 3'").output().unwrap();
            assert!(output.status.code() == Some(3) && output.stdout == b"hi\n", "{output:?}");
        }
    };
    let clients: [&(dyn Fn() + Sync); 5] =
        [&|| python("old-python"), &|| python("python"), &|| kubectl(&kubectls[0]), &|| kubectl(&kubectls[1]), &|| {
            (0..SESSIONS).for_each(|_| check_kube_rs(&namespace))
        }];
    clients.iter().for_each(|client| client());
    // All at once, since one after the other each would leave the download most of a small machine.
    std::thread::scope(|scope| {
        let loaded = clients.map(|client| scope.spawn(client));
        while !loaded.iter().all(|client| client.is_finished()) {
            let download = "k exec p -- head -c 100000000 /dev/zero | wc -c";
            assert_eq!(kubectls[1].script(download).succeeds(), "100000000");
        }
    });
}

/// With these gates off, an apiserver passes WebSockets on untouched, as those from 1.36 may.
#[test]
#[ignore = "slow: needs a tenant of its own"]
fn the_agent_ends_v5_and_the_tunnel_itself() {
    let host = Cluster::super_cluster();
    let mut version = host.get("clusterversion/default");
    version["metadata"] = json!({"name": "untranslated"});
    let flags = &mut version["spec"]["apiServer"]["statefulset"]["spec"]["template"]["spec"]["containers"][0]["args"];
    let gates = "--feature-gates=TranslateStreamCloseWebsocketRequests=false,PortForwardWebsockets=false";
    flags.as_array_mut().unwrap().push(gates.into());
    let tenant = json!({
        "apiVersion": "tenancy.x-k8s.io/v1alpha1", "kind": "VirtualCluster", "metadata": {"name": "untranslated"},
        "spec": {"clusterVersionName": "untranslated", "dns": {"enabled": false}},
    });
    let kubeconfig = lab::folder().join("untranslated.kubeconfig");
    host.command(&["vc", "create", "-f", "-", "-o"])
        .arg(&kubeconfig)
        .input(format!("{version}\n---\n{tenant}"))
        .succeeds();

    let namespace = web_server(&Cluster::from_kubeconfig(kubeconfig), "untranslated");
    check_kubectls(&namespace);
    check_python(&namespace);
    check_kube_rs(&namespace);
    let protocols = [
        "exec SPDY/3.1 v4.channel.k8s.io",
        "exec websocket v4.channel.k8s.io",
        "exec websocket v5.channel.k8s.io",
        "portforward SPDY/3.1 portforward.k8s.io",
        "portforward websocket SPDY/3.1+portforward.k8s.io",
        "portforward websocket v4.channel.k8s.io",
    ];
    await_protocols(&namespace, &protocols);
    drop(namespace);
    host.kubectl(&["delete", "virtualcluster/untranslated", "--wait=false"]);
}

#[test]
fn base64_and_the_first_channel_protocols_work() {
    let tenant = Tenant::shared("alpha");
    let (namespace, caller) = (web_server(&tenant, "channels"), installed::caller(&tenant, lab::NODES[1]));
    let command = "command=sh&command=-c&command=head+-n1%3Bexit+9";
    let url = format!("ws://node/exec/{}/p/p?{command}&input=1&output=1", namespace.name());
    for protocol in ["v4.base64.channel.k8s.io", "base64.channel.k8s.io", "channel.k8s.io"] {
        let request = ClientRequestBuilder::new(url.parse().unwrap()).with_sub_protocol(protocol);
        let mut socket =
            tungstenite::client(request, caller.connect().unwrap().tls).map_err(|it| it.to_string()).unwrap().0;
        let base64 = protocol.contains("base64");
        socket.send(if base64 { Message::text("0aGkK") } else { Message::binary(&b"\0hi\n"[..]) }).unwrap();
        let mut channels = [const { Vec::new() }; 4];
        while let message @ (Message::Text(_) | Message::Binary(_)) = socket.read().unwrap() {
            let data = message.into_data();
            let payload = if base64 { BASE64_STANDARD.decode(&data[1..]).unwrap() } else { data[1..].to_vec() };
            channels[usize::from(data[0] & 3)].extend(payload);
        }
        let status = String::from_utf8_lossy(&channels[3]);
        assert!(channels[1] == b"hi\n" && status.contains("exit code 9"), "{protocol}: {status}");
        assert_eq!(status.starts_with('{'), protocol.starts_with("v4"), "{protocol}: {status}");
    }
}

#[test]
fn a_slow_reader_gets_everything_or_an_error() {
    let namespace = web_server(&Tenant::shared("alpha"), "slow");
    let [websocket, spdy] = Kubectl::both("kubectl", &namespace);
    // The pause begins with the first line, so that it outlasts two pings however slowly the sessions open.
    let script = "k exec p -- seq 1 300000 | (read -r _; sleep 12; tail -n 1)";
    std::thread::scope(|scope| {
        for _ in 0..20 {
            scope.spawn(|| assert_eq!(spdy.script(script).succeeds(), "300000"));
        }
        for _ in 0..5 {
            scope.spawn(|| assert!(websocket.script(script).attempt().ok().is_none_or(|last| last == "300000")));
        }
    });
}

#[test]
fn logs_are_followed_over_both_http_versions() {
    let tenant = Tenant::shared("alpha");
    let (namespace, folder) = (web_server(&tenant, "http"), tempfile::tempdir().unwrap());
    let (identity, authority) = installed::credentials(&tenant);
    identity.save(folder.path(), "client");
    std::fs::write(folder.path().join("ca"), authority).unwrap();
    for version in ["1.1", "2"] {
        let url = format!("https://{}:10550/containerLogs/{}/p/p?follow=true", lab::NODES[1].address, namespace.name());
        let mut curl = Command::new("curl");
        curl.current_dir(&folder).args([
            "-sSiN",
            "-m180",
            "--cert",
            "client",
            "--cacert",
            "ca",
            &format!("--http{version}"),
            &url,
        ]);
        let mut follower = Running::start(&mut curl);
        follower.expect(&format!("HTTP/{version} 200"));
        follower.expect("started");
        namespace.exec("p", &format!("echo over {version} >/proc/1/fd/1")).unwrap();
        follower.expect(&format!("over {version}"));
    }
}

#[test]
fn logs_of_a_previous_run_and_since_a_time() {
    let namespace = Tenant::shared("alpha").fresh_namespace("previous");
    let script = "[ -e /dev/shm/ran ] && echo second && sleep 600; touch /dev/shm/ran; echo first; exit 1";
    namespace.start_pod("p", script, json!({"restartPolicy": "OnFailure"}));
    let logs = |option| namespace.try_kubectl(&["logs", "p", option]);
    eventually_eq("the second run", Ok("second".to_owned()), || logs("--since-time=2020-01-01T00:00:00Z"));
    assert_eq!(eventually("the first run", || logs("--previous")), "first");
    assert_eq!(logs("--since-time=2999-01-01T00:00:00+02:00").unwrap(), "");
}
