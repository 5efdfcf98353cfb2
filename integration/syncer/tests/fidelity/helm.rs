//! A chart of the usual kind, under stock helm.

use syncer_integration::{Site, assert_contains, like_kubernetes};
use vc_harness::{Run, eventually_eq};

like_kubernetes!(a_release_is_installed_upgraded_and_uninstalled);

const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/chart");

fn a_release_is_installed_upgraded_and_uninstalled(site: &Site) {
    let helm = |arguments: &[&str]| {
        site.program("helm").args(arguments).args(["--namespace", site.name(), "--timeout=180s"]).succeeds()
    };
    helm(&["install", "shop", CHART, "--wait"]);
    let address = site.field("service/shop", ".spec.clusterIP");
    site.await_page("deployment/shop", "shop", "hello");

    helm(&["upgrade", "shop", CHART, "--wait", "--set=greeting=welcome"]);
    assert_contains(&helm(&["test", "shop", "--logs"]), "welcome");
    assert_eq!(site.field("service/shop", ".spec.clusterIP"), address);
    if site.real_name() != site.name() {
        let copies = site.real().kubectl(&["get", "secrets", "--output=name"]);
        assert!(!copies.contains("sh.helm.release"), "{copies}");
    }

    helm(&["uninstall", "shop", "--wait"]);
    let kinds = "pods,services,configmaps,secrets,serviceaccounts,persistentvolumeclaims,poddisruptionbudgets";
    let left = || site.real().kubectl(&["get", kinds, "--selector=app.kubernetes.io/instance=shop", "--output=name"]);
    eventually_eq("the release's copies to go", "", left);
}
