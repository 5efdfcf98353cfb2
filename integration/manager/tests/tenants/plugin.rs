//! kubectl-vc, on a tenant that exists.

use std::fs;
use std::io::Read;
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use manager_integration::{assert_contains, x509};
use serde_json::{Value, json};
use vc_harness::{Cluster, Run, SYSTEM_NAMESPACE, Tenant, eventually, eventually_eq};

const WHOSE: &str = "kubectl get namespace kube-system -o jsonpath={.metadata.uid}";

fn vc(arguments: &[&str]) -> Command {
    let mut command = Cluster::super_cluster().command(&["vc"]);
    command.args(arguments);
    command
}

fn identity(cluster: &Cluster) -> String {
    cluster.field("namespace/kube-system", ".metadata.uid")
}

#[test]
fn create_is_repeatable_and_writes_a_private_kubeconfig_that_verifies_tls() {
    let tenant = Tenant::shared("alpha");
    let folder = tempfile::tempdir().unwrap();
    vc(&["create", "alpha", "-o", "again"]).current_dir(&folder).succeeds();
    let file = folder.path().join("again");
    assert_eq!(identity(&Cluster::from_kubeconfig(&file)), identity(&tenant));
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(vc(&["kubeconfig", "default/alpha"]).succeeds(), fs::read_to_string(&file).unwrap().trim_end());

    let mut as_a_stranger = Cluster::from_kubeconfig(&file).command(&["version", "--tls-server-name=stranger"]);
    assert_contains(&as_a_stranger.fails(), "failed to verify certificate");
}

#[test]
fn exec_runs_a_command_or_a_shell_and_leaves_no_file() {
    let tenant = Tenant::shared("alpha");
    let output =
        vc(&["exec", "alpha", "--", "sh", "-c", &format!("echo $KUBECONFIG; {WHOSE}; exit 7")]).output().unwrap();
    assert_eq!(output.status.code(), Some(7));
    let (file, uid) = str::from_utf8(&output.stdout).unwrap().split_once('\n').unwrap();
    assert_eq!(uid, identity(&tenant));
    assert!(!Path::new(file).exists());
    assert_eq!(vc(&["exec", "alpha"]).env("SHELL", "sh").input(WHOSE).succeeds(), identity(&tenant));
}

#[test]
fn exec_passes_sigterm_on_and_still_removes_the_file() {
    Tenant::shared("alpha");
    let folder = tempfile::tempdir().unwrap();
    let files = || fs::read_dir(&folder).unwrap().count();
    let mut exec =
        vc(&["exec", "alpha", "--kubeconfig-file-dir"]).arg(folder.path()).args(["--", "sleep", "170"]).background();
    eventually("the kubeconfig", || (files() == 1).then_some(()).ok_or("it is not there"));
    Command::new("sh").args(["-c", &format!("kill {}", exec.id())]).succeeds();
    assert_eq!(exec.wait().unwrap().code(), Some(128 + 15));
    assert_eq!(files(), 0);
}

#[test]
fn list_has_kubectls_formats() {
    let root = Tenant::shared("alpha").root_namespace();
    let table = vc(&["list", "-A", "-o", "wide"]).succeeds();
    let row = table.lines().find(|row| row.contains(&root)).unwrap();
    assert_eq!(row.split_whitespace().take(3).collect::<Vec<_>>(), ["default", "alpha", "Running"]);
    assert_contains(&vc(&["list", "-o", "name"]).succeeds(), "virtualcluster/alpha");
    assert_contains(&vc(&["list", "-o", "yaml"]).succeeds(), &format!("clusterNamespace: {root}"));
    let list: Value = serde_json::from_str(&vc(&["list", "-o", "json"]).succeeds()).unwrap();
    assert!(list["items"].as_array().unwrap().iter().any(|vc| vc["status"]["clusterNamespace"] == root));
    assert_eq!(vc(&["list", "-n", "kube-public"]).succeeds(), "");
}

#[test]
fn connect_forwards_a_local_port_until_it_is_ended() {
    let (tenant, folder) = (Tenant::shared("alpha"), tempfile::tempdir().unwrap());
    let connection = vc(&["connect", "alpha"]).current_dir(&folder).background();
    let local = Cluster::from_kubeconfig(folder.path().join("alpha.kubeconfig"));
    eventually("the kubeconfig", || fs::metadata(local.kubeconfig()));
    assert_contains(&local.kubectl(&["config", "view"]), "server: https://127.0.0.1:");
    assert_eq!(identity(&local), identity(&tenant));
    let namespace = local.fresh_namespace("connect");
    namespace.pod("p", "sleep 600", json!({}));
    let bytes = namespace.command(&["exec", "-i", "p", "--", "cat"]).input(vec![b'x'; 5 << 20]).succeeds().len();
    assert_eq!(bytes, 5 << 20);
    drop((namespace, connection));
    assert_contains(&local.command(&["version"]).fails(), "refused");
}

#[test]
fn a_user_gets_a_short_lived_kubeconfig_with_only_the_rights_given() {
    Tenant::shared("alpha");
    let file = tempfile::NamedTempFile::new().unwrap();
    let user = ["--user=jane", "--group=shop", "--expires=30m", "--cluster-role=view"];
    vc(&["kubeconfig", "alpha", "--user=jane", "--cluster-role=system:aggregate-to-view"]).succeeds();
    let output = vc(&["kubeconfig", "alpha", "-o"]).arg(file.path()).args(user).output().unwrap();
    let advice = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success(), "{advice}");
    let jane = Cluster::from_kubeconfig(file.path());
    let who =
        jane.kubectl(&["auth", "whoami", "--output=jsonpath={.status.userInfo.username} {.status.userInfo.groups[0]}"]);
    assert_eq!(who, "jane shop");
    eventually("the binding", || jane.try_kubectl(&["get", "pods"]));
    assert_contains(&jane.command(&["get", "secrets"]).fails(), "forbidden");
    let template = r#"--output=go-template={{index (index .users 0).user "client-certificate-data" | base64decode}}"#;
    let certificate = jane.kubectl(&["config", "view", "--raw", template]);
    assert!(x509(&certificate, &["-checkend", "600"]).is_ok() && x509(&certificate, &["-checkend", "1801"]).is_err());

    assert_contains(&advice, r#"the User "jane" and the Group "shop""#);
    let revocation = advice.lines().find_map(|line| line.strip_prefix("  kubectl vc ")).expect("a command");
    vc(&revocation.split(' ').collect::<Vec<_>>()).succeeds();
    eventually_eq("both roles to go", true, || {
        jane.try_kubectl(&["get", "pods"]).is_err_and(|it| it.contains("forbidden"))
    });
}

#[test]
fn two_tenants_are_merged_into_the_users_kubeconfig_and_the_rest_works_as_before() {
    let (host, file) = (Cluster::super_cluster(), tempfile::NamedTempFile::new().unwrap());
    let before = format!("# mine\n{}\n", host.kubectl(&["config", "view", "--raw", "--flatten"]));
    fs::write(&file, &before).unwrap();
    let mine = Cluster::from_kubeconfig(file.path());
    let reached = |context: &str| {
        mine.kubectl(&["get", "namespace/kube-system", "--context", context, "--output=jsonpath={.metadata.uid}"])
    };
    for name in ["alpha", "beta"] {
        let tenant = Tenant::shared(name);
        mine.kubectl(&["vc", "kubeconfig", name, "--merge"]);
        assert_eq!(reached(&format!("vc-default-{name}")), identity(&tenant));
    }
    assert_eq!(identity(&mine), identity(&host));
    let after = fs::read_to_string(&file).unwrap();
    let mut lines = after.lines();
    assert!(before.lines().all(|line| lines.any(|it| it == line)), "a line has gone");

    // kubectl rewrites the whole file, after which the entries are still known as that tenant's.
    mine.kubectl(&["config", "set-context", "vc-default-alpha", "--namespace=kube-system"]);
    mine.kubectl(&["vc", "kubeconfig", "alpha", "--merge"]);
    assert_contains(&mine.kubectl(&["get", "services", "--context=vc-default-alpha"]), "kube-dns");
    let taken = mine.command(&["vc", "kubeconfig", "beta", "--merge", "--context-name=vc-default-alpha"]).fails();
    assert_contains(&taken, "is not this tenant's");
}

#[test]
fn two_tenants_files_work_in_one_kubeconfig_variable() {
    let folder = tempfile::tempdir().unwrap();
    let [alpha, beta] = ["alpha", "beta"].map(|name| {
        let (tenant, file) = (Tenant::shared(name), folder.path().join(name));
        vc(&["kubeconfig", name, "-o"]).arg(&file).succeeds();
        (file, identity(&tenant))
    });
    let reached = |context: &str| {
        let mut command = Command::new("sh");
        command.args(["-c", &format!("{WHOSE} --context {context}")]);
        command.env("KUBECONFIG", std::env::join_paths([&alpha.0, &beta.0]).unwrap()).succeeds()
    };
    assert_eq!(["vc-default-alpha", "vc-default-beta", "default"].map(reached), [&*alpha.1, &*beta.1, &*alpha.1]);
}

#[test]
fn why_finds_the_copy_or_the_cause() {
    let tenant = Tenant::shared("alpha");
    let namespace = tenant.fresh_namespace("why");
    let why = |object| vc(&["why", "alpha", object, "-N", namespace.name()]);
    let node = namespace.pod("p", "sleep 600", json!({}))["spec"]["nodeName"].as_str().unwrap().to_owned();
    let holder = tenant.super_namespace(namespace.name());
    assert_contains(
        &why("po/p").succeeds(),
        &format!("pod/p is {holder}/p in the super cluster, Running, on node {node}"),
    );
    assert_contains(&why("cm/kube-root-ca.crt").succeeds(), "/tenant-kube-root-ca.crt in the super cluster");
    assert_contains(&why("clusterrole/view").succeeds(), "stays in the tenant");
    assert_contains(&why("pod/absent").fails(), "the tenant has no pod/absent in namespace why-");
    assert_contains(&why("gadget/g").fails(), "no kind \"gadget\"");

    // Only the super cluster knows of this quota.
    Cluster::super_cluster().within(&holder).kubectl(&["create", "quota", "full", "--hard=pods=0"]);
    namespace.start_pod("unwanted", "sleep 600", json!({}));
    let answer = eventually("the cause", || {
        why("pod/unwanted").attempt().and_then(|it| if it.contains("exceeded quota") { Ok(it) } else { Err(it) })
    });
    assert_contains(&answer, "pod/unwanted is not in the super cluster");
}

#[test]
fn doctor_passes_a_sound_tenant_and_describe_shows_it() {
    let tenant = Tenant::shared("alpha");
    let report = eventually("a clean report", || vc(&["doctor", "alpha", "--no-probes"]).attempt());
    let of_installation = ["CRDs", "vc-manager", "firewall", "RuntimeClasses"];
    for check in
        ["control plane", "apiserver", "syncer", "DNS", "vn-agent", "kata-routes"].iter().chain(&of_installation)
    {
        assert_contains(&report, &format!("ok    {check}: "));
    }
    assert_contains(&report, "warn  isolation: not tested");
    assert_contains(
        &vc(&["doctor", "--system-namespace=default"]).attempt().unwrap_err(),
        "FAIL  vc-syncer: it is not installed",
    );

    let description = vc(&["describe", "alpha"]).succeeds();
    for words in [&tenant.root_namespace(), "v1.34.3", "SyncerAttached", "etcd-0", "RESOURCE"] {
        assert_contains(&description, words);
    }
}

/// That it fails where tenants can reach each other is tested where the firewall is turned off.
#[test]
fn doctor_sends_packets_between_tenants_and_to_the_resolver_and_cleans_up() {
    let tenants = [Tenant::shared("alpha"), Tenant::shared("beta")];
    let report = eventually("a clean report", || vc(&["doctor", "alpha", "beta"]).attempt());
    for words in [
        "a kata pod of default/alpha",
        "ok    isolation: no connection passes to or from a pod of the super cluster",
        "ok    isolation: no connection passes to or from tenant default/alpha",
        "ok    cluster DNS: it knows a new Service",
        "ok    outside DNS: the resolver answers that outside.example exists",
    ] {
        assert_contains(&report, words);
    }
    // The lab's resolver fails on every other name.
    let report = vc(&["doctor", "alpha", "--outside-name=unknown.example"]).attempt().unwrap_err();
    assert_contains(&report, "FAIL  outside DNS: can't resolve unknown.example");

    let system = Cluster::super_cluster().within(SYSTEM_NAMESPACE);
    for (cluster, kind) in [(&*tenants[0], "namespaces"), (&*tenants[1], "namespaces"), (&system, "pods")] {
        eventually_eq("the probes to go", "", || {
            cluster.kubectl(&["get", kind, "-ltenancy.x-k8s.io/doctor", "-oname"])
        });
    }
}

#[test]
fn kubectl_completes_commands_and_tenants() {
    Tenant::shared("alpha");
    let folder = tempfile::tempdir().unwrap();
    let plugin = Path::new(&std::env::var("LAB_BIN").unwrap()).join("kubectl-vc");
    std::os::unix::fs::symlink(plugin, folder.path().join("kubectl_complete-vc")).unwrap();
    let path = format!("{}:{}", folder.path().display(), std::env::var("PATH").unwrap());
    let complete = |words: &[&str]| {
        Cluster::super_cluster().command(&["__complete", "vc"]).args(words).env("PATH", &path).succeeds()
    };
    assert_eq!(complete(&["snap"]), "snapshot\nsnapshots\n:4");
    assert_eq!(complete(&["pause", "-n", "default", "alph"]), "alpha\n:4");
    assert_eq!(complete(&["pause", "-n", "kube-public", "alph"]), ":4");
    assert_contains(&vc(&["completion", "bash"]).succeeds(), "--cluster-version");
}

#[test]
fn mistakes_are_named() {
    let tenant = Tenant::shared("alpha");
    let tenants_kubeconfig = tenant.kubeconfig().to_str().unwrap();
    for (arguments, words) in [
        (&["kubeconfig", "absent"][..], "virtualcluster/absent not found in namespace default"),
        (&["delete", "absent"], "not found"),
        (&["create", "Not_Valid"], "not a valid name"),
        (&["create", "absent/a"], "namespaces \"absent\" not found"),
        (&["create", "absent", "-o", "/absent/file"], "can't write /absent/file"),
        (&["create", "-f", "/absent/file"], "can't use /absent/file"),
        (&["exec", "default/alpha", "-n", "other"], "differs from --namespace"),
        (&["list", "--context", "absent"], "absent"),
        (&["upgrade", "-l", "no=such"], "no tenant in namespace default matches \"no=such\""),
        (&["upgrade", "alpha", "--dry-run"], "cannot be used with"),
        (&["list", "--kubeconfig", tenants_kubeconfig], "Is it the super cluster"),
    ] {
        assert_contains(&vc(arguments).fails(), words);
    }
    assert_eq!(vc(&["delete", "absent", "--ignore-not-found"]).succeeds(), "");
}

#[test]
fn proxy_settings_are_followed_as_kubectl_follows_them() {
    let proxy = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", proxy.local_addr().unwrap());
    vc(&["list"]).env("HTTPS_PROXY", &url).env("NO_PROXY", "*").succeeds();

    let _list = vc(&["list"]).env("HTTPS_PROXY", &url).env_remove("NO_PROXY").env_remove("no_proxy").background();
    proxy.set_nonblocking(true).unwrap();
    let (mut connection, _) = eventually("a connection to the proxy", || proxy.accept());
    let mut start = [0; 7];
    connection.read_exact(&mut start).unwrap();
    assert_eq!(&start, b"CONNECT");
}
