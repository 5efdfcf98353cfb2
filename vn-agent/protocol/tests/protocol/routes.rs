use http::Method;
use proptest::prelude::*;
use vn_agent_protocol::route::{Action, Dialect, Route};

use crate::invariants;

fn upstream(dialect: Dialect, target: &str) -> Result<String, u16> {
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    match Route::parse(&Method::GET, path, query).map_err(|refusal| refusal.status.as_u16())? {
        Route::Pod(request) => Ok(request.upstream_target(dialect, "super")),
        other => Ok(format!("{other:?}")),
    }
}

#[test]
fn each_route_has_its_form_for_both_upstreams() {
    let log_options = "follow=true&previous=true&timestamps=true&tailLines=3&sinceSeconds=5&limitBytes=9&stream=Stderr";
    let table = [
        (
            "/exec/ns/p/uid-1/c?command=a+b&command=%26&output=1&tty=0&container=other".to_owned(),
            "/exec/super/p/c?command=a+b&command=%26&input=0&output=1&error=0&tty=0".to_owned(),
            "exec?container=c&command=a+b&command=%26&stdin=0&stdout=1&stderr=0&tty=0".to_owned(),
        ),
        (
            "/attach/ns/p/c?input=1&output=1&error=1&tty=1".into(),
            "/attach/super/p/c?input=1&output=1&error=0&tty=1".into(),
            "attach?container=c&stdin=1&stdout=1&stderr=0&tty=1".into(),
        ),
        (
            "/portForward/ns/p?port=80,443".into(),
            "/portForward/super/p?port=80&port=443".into(),
            "portforward?ports=80&ports=443".into(),
        ),
        (
            format!("/containerLogs/ns/p/c?{log_options}&insecureSkipTLSVerifyBackend=true"),
            format!("/containerLogs/super/p/c?{log_options}"),
            format!("log?container=c&{log_options}"),
        ),
    ];
    for (asked, of_kubelet, of_apiserver) in table {
        assert_eq!(upstream(Dialect::Kubelet, &asked), Ok(of_kubelet));
        assert_eq!(upstream(Dialect::Apiserver, &asked), Ok(format!("/api/v1/namespaces/super/pods/p/{of_apiserver}")));
    }
}

#[test]
fn everything_else_is_refused() {
    let closed = "/ /logs/ /logs/syslog /run/ns/p/c /checkpoint/ns/p/c /configz /flagz /statusz \
                  /metrics/slis /runningpods/ /debug/pprof/ /pods/../configz //pods /%70ods /exec/ns/p/a/b/c";
    for path in closed.split(' ') {
        assert_eq!(upstream(Dialect::Kubelet, path), Err(403), "{path}");
    }
    for name in ["..", "%2e%2e", "a%2fb", "a%252fb", "", "A", "a%00", "a%0d%0a", "a%3fb", &"a".repeat(254)] {
        for path in [format!("{name}/p/c"), format!("ns/{name}/c"), format!("ns/p/{name}/")] {
            assert_eq!(upstream(Dialect::Kubelet, &format!("/containerLogs/{path}")), Err(400), "{path}");
        }
    }
    for target in ["/exec/n/p/c?output=1", "/attach/n/p/c", "/portForward/n/p?port=0", "/containerLogs/n/p/c?tail=x"] {
        assert_eq!(upstream(Dialect::Kubelet, target), Err(400), "{target}");
    }
    assert_eq!(Route::parse(&Method::POST, "/pods", "").unwrap_err().status, 405);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, ..crate::seeded() })]

    #[test]
    fn no_target_leaves_its_namespace(
        path in "/(exec|attach|portForward|containerLogs)(/(a|b-1|%61|x){1,2}(\\.|\\.\\.|%2f|%2e|%25|#|\\\\|é|a|b|c|d|e|f|g)?){2,4}",
        query in "output=1&command=a(&(command|port|tty|tail|follow|sinceTime|container|x)=(1|%26|%23|%ff|\\+|/|,|2)*){0,4}",
    ) {
        invariants::route(format!("{path}?{query}").as_bytes());
    }

    #[test]
    fn arguments_are_kept_byte_for_byte(arguments in prop::collection::vec(any::<Vec<u8>>(), 1..4)) {
        let encoded = arguments.iter().map(|it| format!("&command={}", form_urlencoded::byte_serialize(it).collect::<String>()));
        let query = format!("output=1{}", encoded.collect::<String>());
        invariants::route(format!("/exec/n/p/c?{query}").as_bytes());
        let Route::Pod(request) = Route::parse(&Method::POST, "/exec/n/p/c", &query)? else { panic!("not a pod") };
        let Action::Exec { command, .. } = request.action else { panic!("not exec") };
        prop_assert_eq!(command, arguments);
    }
}
