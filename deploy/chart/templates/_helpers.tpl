{{/* The argument of the label helpers is a component's name. */}}
{{- define "vc.selector" -}}
app.kubernetes.io/name: {{ . }}
app.kubernetes.io/part-of: virtualcluster
{{- end }}

{{- define "vc.imageName" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{/*
The values under "firewall", as JSON. The defaults of values.yaml are repeated, because `helm upgrade --reuse-values`
uses those of the installed chart, which may have none.
*/}}
{{- define "vc.firewall" -}}
{{- $firewall := dict "mode" "enforce" "netnsDir" "/var/run/netns" "priorityClassName" "system-node-critical" }}
{{- $_ := set $firewall "nodeSelector" dict }}
{{- $_ := set $firewall "tolerations" (list (dict "operator" "Exists")) }}
{{- $_ := set $firewall "seLinuxOptions" (dict "type" "spc_t") }}
{{- range $key, $value := .Values.firewall }}
{{- $_ := set $firewall $key $value }}
{{- end }}
{{- /* YAML reads a bare off as false. */}}
{{- $_ := set $firewall "mode" ($firewall.mode | default "off") }}
{{- toJson $firewall }}
{{- end }}

{{/* What the container of every daemon has. */}}
{{- define "vc.container" -}}
image: {{ include "vc.imageName" . | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
livenessProbe:
  httpGet: {path: /healthz, port: admin}
  timeoutSeconds: 5
  failureThreshold: 6
readinessProbe:
  httpGet: {path: /readyz, port: admin}
  periodSeconds: 2
  timeoutSeconds: 5
  failureThreshold: 5
{{- end }}

{{/* A nodeSelector that also keeps a pod off Windows nodes. */}}
{{- define "vc.onLinux" -}}
{{ merge (dict "kubernetes.io/os" "linux") (. | default dict) | toJson }}
{{- end }}

{{- define "vc.logFlags" -}}
- --log-level={{ .Values.log.level }}
- --log-format={{ .Values.log.format }}
{{- end }}

{{- define "vc.restricted" -}}
allowPrivilegeEscalation: false
capabilities: {drop: [ALL]}
readOnlyRootFilesystem: true
runAsNonRoot: true
runAsUser: 65532
runAsGroup: 65532
seccompProfile: {type: RuntimeDefault}
{{- end }}

{{/* A ServiceAccount bound to the ClusterRole of the same name. Takes (list $ NAME). */}}
{{- define "vc.serviceAccount" -}}
{{- $root := index . 0 }}
{{- $name := index . 1 -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ $root.Release.Namespace }}
{{- with $root.Values.imagePullSecrets }}
imagePullSecrets: {{ toJson . }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ $root.Release.Namespace }}}
{{- end }}
