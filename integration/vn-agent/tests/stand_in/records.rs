use std::fs;

use serde_json::{Value, json};
use vn_agent_integration::World;

use crate::{failure, setup};

#[test]
fn a_session_leaves_one_record_and_counts_for_its_tenant() {
    let (_, agent, caller) = setup("audited", &[]);
    let mut session = caller.exec(&["count", "a\n\"b"]);
    session.write(&[0; 5000]).unwrap();
    assert!(agent.metrics().contains("vn_agent_open_sessions{tenant=\"default/audited\"} 1\n"));
    session.finish();
    let record = agent.audit(1).remove(0);
    let wanted = json!({
        "tenant": "default/audited", "action": "exec", "namespace": "shop", "pod": "web", "container": "app",
        "command": r#"["count","a\n\"b"]"#, "protocol": "SPDY/3.1 v4.channel.k8s.io", "exit_code": 0, "end": "completed",
    });
    wanted.as_object().unwrap().iter().for_each(|(field, value)| assert_eq!(&record[field], value, "{field}"));
    assert!((5000..5500).contains(&record["bytes_from_client"].as_u64().unwrap()), "{record}");

    assert_eq!(caller.get("/containerLogs/shop/nobody/app").unwrap().status, 404);
    assert_eq!(agent.audit(2)[1]["end"], "refused");
    let metrics = agent.metrics();
    for series in [
        r#"vn_agent_sessions_total{tenant="default/audited",action="exec",end="completed"} 1"#,
        r#"vn_agent_refusals_total{tenant="default/audited",code="404"} 1"#,
    ] {
        assert!(metrics.contains(series), "{series} in {metrics}");
    }
}

#[test]
fn terminal_sessions_are_recorded_or_not_run() {
    let folder = tempfile::tempdir().unwrap();
    let flag = format!("--recording-dir={}", folder.path().display());
    let (_, agent, caller) = setup("recorded", &[&flag, "--max-recording-mib=1"]);
    let terminal = |command| caller.try_exec(command, "&tty=1", "");

    let mut session = terminal(&["cat"]).unwrap();
    session.echo("héllo".as_bytes());
    session.finish();
    let cast = fs::read_to_string(folder.path().join(agent.audit(1)[0]["recording"].as_str().unwrap())).unwrap();
    let lines: Vec<Value> = cast.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(
        (lines.len(), &lines[0]["version"], &lines[1][1], &lines[1][2]),
        (2, &json!(2), &json!("o"), &json!("héllo"))
    );

    assert!(failure(terminal(&["zeros", "5000000"]).unwrap().wait()).contains("reached the limit"));
    assert_eq!(caller.exec(&["zeros", "5000000"]).wait().0, 5_000_000);
    assert_eq!(folder.path().read_dir().unwrap().count(), 2);

    folder.close().unwrap();
    let requests = agent.kubelet.requests().len();
    assert_eq!(terminal(&["cat"]).err().unwrap().status, 503);
    assert_eq!(agent.kubelet.requests().len(), requests);
}

#[test]
fn one_tenant_cannot_fill_the_folder_of_recordings() {
    let (folder, other) = (tempfile::tempdir().unwrap(), World::shared().guest("verbose-2"));
    let flag = format!("--recording-dir={}", folder.path().display());
    let (_, agent, caller) = setup("verbose-1", &[&flag, "--max-recording-mib-per-hour=1"]);
    assert!(failure(caller.try_exec(&["zeros", "5000000"], "&tty=1", "").unwrap().wait()).contains("for the hour"));
    agent.caller(&other).try_exec(&["cat"], "&tty=1", "").unwrap().echo(b"unaffected");
}
