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

macro_rules! corners {
    ($module:ident, $cluster:expr $(, #[$attribute:meta])?) => {
        mod $module {
            vc_harness::case_tests!("fidelity", $cluster, [
                $(#[$attribute])? service_without_its_selector_forgets_the_old_pods,
                $(#[$attribute])? force_deleted_pod_reports_its_exit_code,
                $(#[$attribute])? claim_being_deleted_takes_no_new_pod,
                $(#[$attribute])? terminating_pod_leaves_a_service_with_its_label,
                $(#[$attribute])? endpoints_of_a_departed_pod_can_be_annotated,
                $(#[$attribute])? apiserver_endpoint_passes_verification,
                $(#[$attribute])? beta_annotation_chooses_the_storage_class,
                $(#[$attribute])? subdomain_leaves_the_hosts_file_to_root,
                $(#[$attribute])? ingress_of_an_own_class_is_accepted,
                $(#[$attribute])? large_annotation_reaches_the_pod,
                $(#[$attribute])? reference_with_a_slash_is_only_missing,
                $(#[$attribute])? claim_names_the_selected_node,
                $(#[$attribute])? longest_pod_name_runs,
                $(#[$attribute])? built_in_priority_class_is_accepted,
                $(#[$attribute])? pod_is_replaced_by_its_own_manifest,
                $(#[$attribute])? exec_takes_a_long_command_line,
                $(#[$attribute])? toleration_of_an_absent_taint_is_accepted,
            ]);
        }
    };
}

corners!(corners_in_the_super_cluster, vc_harness::Cluster::super_cluster(), #[ignore = "slow: checks the test, not the syncer"]);
corners!(corners_in_a_tenant, vc_harness::Tenant::shared("alpha"));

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
