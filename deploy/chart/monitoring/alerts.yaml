groups:
  - name: virtualcluster
    rules:
      - alert: VirtualClusterDaemonDown
        expr: up{job=~"vc-manager|vc-syncer|vc-gateway|vn-agent|kata-routes"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} at {{ $labels.instance }} does not answer. Run kubectl vc doctor."
      - alert: VirtualClusterNoManager
        expr: absent(vc_manager_leader == 1)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: No vc-manager leads, so no tenant is created and no certificate renewed.
      - alert: VirtualClusterTenantsNotSynced
        expr: sum(vc_manager_tenants{phase=~"Running|Updating"}) > (sum(syncer_tenants) or vector(0))
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No syncer serves some running tenants, so they get no new pods or Services. Run kubectl vc doctor -A.
      - alert: VirtualClusterTenantNotReady
        expr: sum by (phase) (vc_manager_tenants{ready="false", phase!~"Paused|Sleeping"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} tenants in phase {{ $labels.phase }} are not ready. Run kubectl vc list -A -o wide."
      - alert: VirtualClusterTenantDoesNotWake
        expr: max(vc_manager_longest_wake_seconds) > 900
        labels: {severity: warning}
        annotations:
          summary: A called tenant has waited for its turn, or been starting, for 15 minutes. Run kubectl vc list -A -o wide.
      - alert: VirtualClusterTenantOutdated
        expr: sum(vc_manager_outdated_tenants) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: An upgrade or a certificate renewal does not finish. Run kubectl vc list -A -o wide.
      - alert: VirtualClusterBackupOverdue
        expr: time() - vc_manager_backup_due_timestamp_seconds > 3600
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The backup of {{ $labels.tenant }} is over an hour late. Run kubectl vc describe {{ $labels.tenant }}."
      - alert: VirtualClusterEtcdFilling
        expr: vc_manager_etcd_size_bytes / vc_manager_etcd_quota_bytes > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The etcd of {{ $labels.tenant }} is {{ $value | humanizePercentage }} full, and defragmenting does not help."
      - alert: VirtualClusterSyncerBacklog
        expr: min_over_time(syncer_queued[10m]) > 1000
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pod }} has had more than 1000 objects waiting for ten minutes. Add replicas or workers."
      # Not for still_waking: a client is hung up on in any wake that outlasts its handshake, and tries again.
      - alert: VirtualClusterGatewayRefuses
        expr: sum by (reason) (rate(vc_gateway_refusals_total{reason=~"full|tenant_limit|unreachable"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The gateway keeps turning clients away: {{ $labels.reason }}. Run kubectl vc doctor -A."
      - alert: VirtualClusterAgentHandshakesFail
        expr: rate(vn_agent_failed_handshakes_total[10m]) > 1
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "TLS handshakes with vn-agent at {{ $labels.instance }} keep failing."
      - alert: VirtualClusterKataRoutesStale
        expr: kata_routes_guests{state!="synced"} > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Kata guests at {{ $labels.instance }} are {{ $labels.state }}. Run kata-routes status there."
      - alert: VirtualClusterFirewallFailing
        expr: kata_routes_firewall_pods{state="failing"} > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The firewall at {{ $labels.instance }} can't guard {{ $value }} pods. See their FirewallFailed events."
