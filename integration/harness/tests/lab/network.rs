//! Who reaches whom, and whom the kubelets believe.

use serde_json::json;
use vc_harness::lab::{self, NODES};
use vc_harness::{Cluster, Run, assert_contains, eventually_eq};

#[test]
fn pods_of_both_nodes_and_both_classes_reach_each_other() {
    let namespace = Cluster::super_cluster().fresh_namespace("lab");
    let mut pods = Vec::new();
    for node in NODES {
        for class in ["plain", "kata"] {
            let name = format!("{class}-{}", node.name);
            let mut spec = node.selector();
            if class == "kata" {
                spec["runtimeClassName"] = json!("kata");
            }
            let pod = namespace.pod(&name, "hostname >/tmp/index.html; httpd -f -p 8080 -h /tmp", spec);
            assert_eq!(pod["status"]["hostIP"], node.address);
            pods.push((name, pod["status"]["podIP"].as_str().unwrap().to_owned()));
        }
    }
    let fetch = |from: &str, address: &str| namespace.exec(from, &format!("timeout 5 wget -qO- {address}:8080"));
    for (from, _) in &pods {
        for (to, address) in &pods {
            eventually_eq(&format!("{from} to reach {to}"), Ok(to.clone()), || fetch(from, address));
        }
        for node in NODES {
            namespace.exec(from, &format!("timeout 30 nc {} 10250 </dev/null", node.address)).unwrap();
        }
    }

    namespace.kubectl(&["expose", "pod", "plain-node-2", "--name=web", "--port=8080"]);
    for from in ["plain-node-1", "plain-node-2"] {
        eventually_eq(&format!("{from} to reach the Service"), Ok("plain-node-2".to_owned()), || fetch(from, "web"));
    }
}

/// containerd's port-forward dials loopback in the sandbox's namespace, which is why it can't reach a guest.
#[test]
fn a_kata_pod_runs_behind_its_sandbox_and_leaves_nothing() {
    let (namespace, node) = (Cluster::super_cluster().fresh_namespace("lab"), NODES[1]);
    let mut spec = node.selector();
    spec["runtimeClassName"] = json!("kata");
    let pod = namespace.pod("guest", "echo hello >/tmp/index.html; httpd -f -p 8080 -h /tmp", spec);
    let address = pod["status"]["podIP"].as_str().unwrap();
    let fetch = |host: &str| format!("curl -sS -m 30 {host}:8080");
    let on_node = |script: &str| node.command(&["sh", "-c", script]).attempt();
    eventually_eq("the guest to serve", Ok("hello".to_owned()), || on_node(&fetch(address)));

    let find = format!("for n in /run/netns/*; do nsenter --net=$n ip a | grep -qF ' {address}/' && echo $n; done; :");
    let sandbox = on_node(&find).unwrap();
    let in_sandbox = |script: &str| on_node(&format!("nsenter --net={sandbox} {script}"));
    assert_contains(&in_sandbox(&fetch("127.0.0.1")).unwrap_err(), "exit status: 7");
    in_sandbox("tc qdisc delete dev tap0_kata ingress").unwrap();
    assert_contains(&on_node(&format!("curl -sS -m 1 {address}:8080")).unwrap_err(), "exit status: 28");

    // Other pods may get its namespace's number afterwards, but not its MAC address.
    let mac = namespace.exec("guest", "cat /sys/class/net/eth0/address").unwrap();
    let each_once = "stat -Lc '%i %n' /proc/[0-9]*/ns/net /run/netns/* | sort -unk1,1 | cut -d' ' -f2";
    let holders = format!("for n in $({each_once}); do nsenter --net=$n ip link; done | grep -c {mac}; :");
    eventually_eq("the sandbox and the guest", Ok("2".to_owned()), || on_node(&holders));
    namespace.kubectl(&["delete", "pod/guest"]);
    eventually_eq("both namespaces to go", Ok("0".to_owned()), || on_node(&holders));
}

#[test]
fn each_node_has_a_network_and_a_runtime_of_its_own() {
    for probe in [&["readlink", "/proc/self/ns/net"][..], &["stat", "-c%d", "/run/containerd/containerd.sock"]] {
        let [first, second] = NODES.map(|node| node.command(probe).succeeds());
        assert_ne!(first, second, "{probe:?}");
    }
}

#[test]
fn kubelets_prove_their_address_and_check_their_callers() {
    let namespace = Cluster::super_cluster().fresh_namespace("lab");
    let bearer = format!("Authorization: Bearer {}", namespace.kubectl(&["create", "token", "default"]));
    let pki = lab::folder().join("pki");
    let curl = |address: &str, arguments: &[&str]| {
        let mut curl = namespace.program("curl");
        curl.current_dir(&pki).args(["-sS", "-o/dev/null", "-w%{http_code}", "--cacert", "ca.crt"]);
        curl.args(arguments).arg(format!("https://{address}:10250/pods")).attempt()
    };
    let apiserver = ["--cert", "apiserver-kubelet-client.crt", "--key", "apiserver-kubelet-client.key"];
    for node in NODES {
        assert_eq!(curl(node.address, &[]).unwrap(), "401");
        assert_eq!(curl(node.address, &["--header", &bearer]).unwrap(), "403");
        assert_eq!(curl(node.address, &apiserver).unwrap(), "200");
    }
    let wrong_node = curl(NODES[0].address, &["--connect-to", &format!("::{}:", NODES[1].address)]).unwrap_err();
    assert!(wrong_node.contains("exit status: 60"), "the certificate should not verify: {wrong_node}");
}
