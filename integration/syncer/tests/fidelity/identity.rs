//! What a pod is told about itself and its cluster.

use serde_json::{Value, json};
use syncer_integration::manifest::{list, object, pod, pod_with_volumes, service};
use syncer_integration::{ACCOUNT, IDLE, Site, claims, like_kubernetes};
use vc_harness::{Cluster, Run, eventually_eq};

like_kubernetes!(
    a_token_is_its_clusters_and_ends_with_its_pod,
    the_downward_api_shows_what_the_owner_wrote,
    service_variables_come_before_the_pods_own,
    env_from_overrides_the_apiservers_address,
);

/// Whom the cluster takes the bearer of a token for.
fn bearer(cluster: &Cluster, token: &str) -> String {
    let review = object("authentication.k8s.io/v1/TokenReview", "", json!({"spec": {"token": token}}));
    let mut create = cluster.command(&["create", "--filename=-", "--output=jsonpath={.status.user.username}"]);
    create.input(review.to_string()).succeeds()
}

fn a_token_is_its_clusters_and_ends_with_its_pod(site: &Site) {
    let sources = json!([{"serviceAccountToken": {"path": "token"}}]);
    let private = json!([{"name": "private", "projected": {"defaultMode": 0o400, "sources": sources}}]);
    let bare = json!({"automountServiceAccountToken": false, "securityContext": {"runAsUser": 1234}});
    site.apply(list([
        object("ServiceAccount", "robot", json!({})),
        pod("robot", IDLE, json!({"spec": {"serviceAccountName": "robot"}})),
        pod_with_volumes("bare", private, json!({}), json!({"spec": bare})),
    ]));
    let uid = site.ready("robot")["metadata"]["uid"].take();
    let read = |file: &str| site.shell("robot", &format!("cat {ACCOUNT}/{file}"));
    let token = read("token");
    assert_eq!(bearer(site, &token), format!("system:serviceaccount:{}:robot", site.name()));
    assert_eq!(claims(&token)["kubernetes.io"]["pod"], json!({"name": "robot", "uid": uid}));
    assert_eq!(read("ca.crt"), site.field("configmap/kube-root-ca.crt", r".data.ca\.crt"));
    assert_eq!(read("namespace"), site.name());
    if site.real_name() != site.name() {
        assert_eq!(bearer(&Cluster::super_cluster(), &token), "");
    }

    site.ready("bare");
    assert_eq!(site.shell("bare", "ls /var/run/secrets 2>/dev/null || echo nothing"), "nothing");
    assert_eq!(claims(&site.shell("bare", "cat /private/token"))["kubernetes.io"]["pod"]["name"], "bare");

    site.kubectl(&["delete", "pods", "--all"]);
    eventually_eq("the token to end", "", || bearer(site, &token));
    eventually_eq("no Secret to stay", "", || site.real().kubectl(&["get", "secrets", "--output=name"]));
}

fn the_downward_api_shows_what_the_owner_wrote(site: &Site) {
    let field = |path: &str| json!({"fieldPath": path});
    let paths = [
        "metadata.name",
        "metadata.namespace",
        "metadata.uid",
        "spec.serviceAccountName",
        "spec.nodeName",
        "status.podIP",
        "status.hostIP",
        "metadata.labels['topology.kubernetes.io/shelf']",
        "metadata.annotations['note']",
    ];
    let variable = |(index, path)| json!({"name": format!("V{index}"), "valueFrom": {"fieldRef": field(path)}});
    let env: Vec<Value> = paths.into_iter().enumerate().map(variable).collect();
    let items = json!([
        {"path": "labels", "fieldRef": field("metadata.labels")},
        {"path": "annotations", "fieldRef": field("metadata.annotations")},
        {"path": "note", "fieldRef": field("metadata.annotations['note']")},
        {"path": "absent", "fieldRef": field("metadata.labels['tenancy.x-k8s.io/cluster']")},
        {"path": "memory", "resourceFieldRef": {"containerName": "main", "resource": "limits.memory", "divisor": "1Mi"}},
    ]);
    let volumes = json!([
        {"name": "plain", "downwardAPI": {"items": items}},
        {"name": "projected", "projected": {"sources": [{"downwardAPI": {"items": items}}]}},
    ]);
    site.apply(object("ServiceAccount", "robot", json!({})));
    site.create(pod_with_volumes("p", volumes, json!({"env": env, "resources": {"limits": {"memory": "64Mi"}}}), json!({
        "metadata": {"labels": {"topology.kubernetes.io/shelf": "top"}, "annotations": {"note": "$(V0) \"é\"\n\t."}},
        "spec": {"serviceAccountName": "robot"},
    })));
    let pod = site.ready("p");
    let known = ["/metadata/uid", "/spec/nodeName", "/status/podIP", "/status/hostIP"];
    let [uid, node, pod_ip, host_ip] = known.map(|path| pod.pointer(path).unwrap().as_str().unwrap());
    assert_eq!(
        site.shell("p", r#"echo $V0 $V1 $V2 $V3 $V4 $V5 $V6 $V7 "$V8""#),
        format!("p {} {uid} robot {node} {pod_ip} {host_ip} top $(V0) \"é\"\n\t.", site.name())
    );

    // A kubelet adds two annotations of its own.
    let added = site.shell("p", "grep '^kubernetes.io/config' /plain/annotations | sed 's/[0-9]/0/g'");
    assert_eq!(
        added,
        "kubernetes.io/config.seen=\"0000-00-00T00:00:00.000000000Z\"\nkubernetes.io/config.source=\"api\""
    );
    let files = |folder| format!("cd /{folder}; grep -hv '^kubernetes.io/config' labels annotations absent memory");
    for folder in ["plain", "projected"] {
        let wanted = "app=\"p\"\ntopology.kubernetes.io/shelf=\"top\"\nnote=\"$(V0) \\\"é\\\"\\n\\t.\"\n64";
        assert_eq!(site.shell("p", &files(folder)), wanted);
    }
    site.patch(
        "pod/p",
        json!({"metadata": {"labels": {"app": null}, "annotations": {"note": "new", "k8s.io/more": "1"}}}),
    );
    for folder in ["plain", "projected"] {
        site.await_output(
            "p",
            &files(folder),
            "topology.kubernetes.io/shelf=\"top\"\nk8s.io/more=\"1\"\nnote=\"new\"\n64",
        );
        assert_eq!(site.shell("p", &format!("cat /{folder}/note")), "new");
    }
}

fn service_variables_come_before_the_pods_own(site: &Site) {
    let ports = json!([{"name": "web-ui", "port": 80}, {"name": "stats", "port": 81, "protocol": "UDP"}]);
    let shop = site.create(service("my-shop", json!({"ports": ports})))["spec"]["clusterIP"].take();
    let shop = shop.as_str().unwrap();
    let api = site.within("default").field("service/kubernetes", ".spec.clusterIP");
    let env = json!({"env": [
        {"name": "URL", "value": "http://$(MY_SHOP_SERVICE_HOST):$(MY_SHOP_SERVICE_PORT)"},
        {"name": "MY_SHOP_PORT", "value": "mine"},
    ], "envFrom": [{"configMapRef": {"name": "settings"}}]});
    site.apply(list([
        object("ConfigMap", "settings", json!({"data": {"MY_SHOP_SERVICE_PORT_STATS": "theirs"}})),
        pod_with_volumes("linked", json!([]), env, json!({})),
        pod("unlinked", IDLE, json!({"spec": {"enableServiceLinks": false}})),
    ]));
    let variables = |pod: &str| {
        site.ready(pod);
        site.shell(pod, "env | grep -E '^(MY_SHOP|KUBERNETES|URL)' | sort")
    };
    let kubernetes = format!(
        "KUBERNETES_PORT=tcp://{api}:443\nKUBERNETES_PORT_443_TCP=tcp://{api}:443\nKUBERNETES_PORT_443_TCP_ADDR={api}\n\
         KUBERNETES_PORT_443_TCP_PORT=443\nKUBERNETES_PORT_443_TCP_PROTO=tcp\nKUBERNETES_SERVICE_HOST={api}\n\
         KUBERNETES_SERVICE_PORT=443\nKUBERNETES_SERVICE_PORT_HTTPS=443"
    );
    assert_eq!(variables("unlinked"), kubernetes);
    assert_eq!(
        variables("linked"),
        format!(
            "{kubernetes}\nMY_SHOP_PORT=mine\nMY_SHOP_PORT_80_TCP=tcp://{shop}:80\nMY_SHOP_PORT_80_TCP_ADDR={shop}\n\
             MY_SHOP_PORT_80_TCP_PORT=80\nMY_SHOP_PORT_80_TCP_PROTO=tcp\nMY_SHOP_PORT_81_UDP=udp://{shop}:81\n\
             MY_SHOP_PORT_81_UDP_ADDR={shop}\nMY_SHOP_PORT_81_UDP_PORT=81\nMY_SHOP_PORT_81_UDP_PROTO=udp\n\
             MY_SHOP_SERVICE_HOST={shop}\nMY_SHOP_SERVICE_PORT=80\nMY_SHOP_SERVICE_PORT_STATS=theirs\n\
             MY_SHOP_SERVICE_PORT_WEB_UI=80\nURL=http://{shop}:80"
        )
    );
}

fn env_from_overrides_the_apiservers_address(site: &Site) {
    site.apply(list([
        object("ConfigMap", "whole", json!({"data": {"KUBERNETES_SERVICE_HOST": "elsewhere"}})),
        object("Secret", "part", json!({"stringData": {"443_TCP_ADDR": "too"}})),
    ]));
    let sources =
        json!([{"configMapRef": {"name": "whole"}}, {"secretRef": {"name": "part"}, "prefix": "KUBERNETES_PORT_"}]);
    site.apply(pod_with_volumes("p", json!([]), json!({"envFrom": sources}), json!({})));
    let own = site.within("default").field("service/kubernetes", ".spec.clusterIP");
    let script = "echo $KUBERNETES_SERVICE_HOST $KUBERNETES_PORT_443_TCP_ADDR $KUBERNETES_PORT";
    site.await_output("p", script, &format!("elsewhere too tcp://{own}:443"));
}
