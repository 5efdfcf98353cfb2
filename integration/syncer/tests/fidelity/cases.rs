//! The shell cases of `integration/cases`. vn-agent's tests run the rest of `streams.sh` in a current tenant.

macro_rules! workloads {
    ($module:ident, $cluster:expr $(, #[$attribute:meta])?) => {
        mod $module {
            vc_harness::case_tests!("workloads", $cluster, [
                $(#[$attribute])? cluster_ip_in_the_create_reply_works,
                $(#[$attribute])? stateful_peers_find_each_other,
                $(#[$attribute])? service_selects_by_recommended_labels,
                $(#[$attribute])? endpoints_may_precede_their_service,
                $(#[$attribute])? in_cluster_client_reaches_its_own_apiserver,
                $(#[$attribute])? projected_token_keeps_audience_and_lifetime,
                $(#[$attribute])? downward_api_shows_the_pod_as_its_owner_sees_it,
                $(#[$attribute])? dns_options_merge,
                $(#[$attribute])? readiness_gate_is_kept,
                $(#[$attribute])? recreated_pod_survives_its_predecessors,
            ]);

            #[test]
            $(#[$attribute])?
            fn debug_container() {
                $cluster.run_case("streams", "debug_container");
            }
        }
    };
}

workloads!(in_the_super_cluster, vc_harness::Cluster::super_cluster(), #[ignore = "slow: checks the test, not the syncer"]);
workloads!(in_a_tenant, vc_harness::Tenant::shared("alpha"));
workloads!(in_an_old_tenant, syncer_integration::old_tenant(), #[ignore = "slow: version skew"]);

#[test]
#[ignore = "slow: version skew"]
fn streams_in_an_old_tenant() {
    let tenant = syncer_integration::old_tenant();
    for case in vc_harness::lab::case_names("streams").iter().filter(|case| *case != "debug_container") {
        tenant.run_case("streams", case);
    }
}
