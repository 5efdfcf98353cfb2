{{- $monitoring := .Values.monitoring }}
{{- if $monitoring.serviceMonitors }}
{{- $ports := dict "vc-manager" 8080 "vc-syncer" 8080 "vn-agent" 10551 "kata-routes" 10561 }}
{{- if (.Values.gateway).enabled }}
{{- $_ := set $ports "vc-gateway" 8080 }}
{{- end }}
{{- range $name, $port := $ports }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-metrics
  namespace: {{ $.Release.Namespace }}
  labels:
    {{- include "vc.selector" $name | nindent 4 }}
    app.kubernetes.io/component: metrics
spec:
  clusterIP: None
  selector:
    {{- include "vc.selector" $name | nindent 4 }}
  ports: [{name: admin, port: {{ $port }}}]
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ $name }}
  namespace: {{ $.Release.Namespace }}
  labels: {{ toJson $monitoring.labels }}
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      {{- include "vc.selector" $name | nindent 6 }}
      app.kubernetes.io/component: metrics
  endpoints: [{port: admin}]
{{- end }}
{{- end }}
{{- if $monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: virtualcluster
  namespace: {{ .Release.Namespace }}
  labels: {{ toJson $monitoring.labels }}
spec:
  {{- .Files.Get "monitoring/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if $monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: virtualcluster-dashboard
  namespace: {{ .Release.Namespace }}
  labels: {grafana_dashboard: "1"}
data:
  {{- (.Files.Glob "monitoring/dashboard.json").AsConfig | replace "dashboard.json" "virtualcluster.json" | nindent 2 }}
{{- end }}
