{{- /* After `helm upgrade --reuse-values` from a chart without a gateway, only what the user has set is there. */}}
{{- if (.Values.gateway).enabled }}
{{- $gateway := .Values.gateway }}
{{- $service := $gateway.service | default dict }}
{{- $type := $service.type | default "LoadBalancer" }}
{{- $drainSeconds := $gateway.drainSeconds | default 300 | int -}}
{{ include "vc.serviceAccount" (list $ "vc-gateway") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: vc-gateway
rules:
  - {apiGroups: [tenancy.x-k8s.io], resources: [virtualclusters], verbs: [list, watch]}
  # One in each root namespace, to say that the tenant is being used. An apply creates by name.
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [vc-gateway], verbs: [create, patch]}
---
apiVersion: v1
kind: Service
metadata:
  name: vc-gateway
  namespace: {{ .Release.Namespace }}
  labels: {{- include "vc.selector" "vc-gateway" | nindent 4 }}
  annotations: {{ $service.annotations | default dict | toJson }}
spec:
  type: {{ $type }}
  {{- if ne $type "ClusterIP" }}
  externalTrafficPolicy: {{ $service.externalTrafficPolicy | default (ternary "Local" "Cluster" (eq $type "LoadBalancer")) }}
  {{- end }}
  selector: {{- include "vc.selector" "vc-gateway" | nindent 4 }}
  ports:
    - name: api
      port: {{ $service.port | default 443 }}
      targetPort: api
      {{- with $service.nodePort }}
      nodePort: {{ . }}
      {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: vc-gateway, namespace: {{ .Release.Namespace }}}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "vc.selector" "vc-gateway" | nindent 6 }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: vc-gateway
  namespace: {{ .Release.Namespace }}
  labels: {{- include "vc.selector" "vc-gateway" | nindent 4 }}
spec:
  replicas: {{ $gateway.replicas | default 2 }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {{- include "vc.selector" "vc-gateway" | nindent 6 }}
  template:
    metadata:
      labels: {{- include "vc.selector" "vc-gateway" | nindent 8 }}
    spec:
      serviceAccountName: vc-gateway
      terminationGracePeriodSeconds: {{ add $drainSeconds 15 }}
      nodeSelector: {{ include "vc.onLinux" $gateway.nodeSelector }}
      tolerations: {{ $gateway.tolerations | default list | toJson }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "vc.selector" "vc-gateway" | nindent 14 }}
      containers:
        - name: gateway
          {{- include "vc.container" . | nindent 10 }}
          command: [vc-gateway]
          args:
            {{- include "vc.logFlags" . | nindent 12 }}
            - --drain-timeout={{ $drainSeconds }}s
            {{- with $gateway.proxyProtocolFrom }}
            - {{ printf "--proxy-protocol-from=%s" (join "," .) | quote }}
            {{- end }}
            {{- with $gateway.idleExempt }}
            - {{ printf "--idle-exempt=%s" (join "," .) | quote }}
            {{- end }}
            {{- range $name, $value := $gateway.limits }}
            - --{{ kebabcase $name }}={{ int $value }}
            {{- end }}
          env:
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
          ports:
            - {name: api, containerPort: 6443}
            - {name: admin, containerPort: 8080}
          resources: {{ $gateway.resources | default dict | toJson }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext: {{- include "vc.restricted" . | nindent 12 }}
{{- end }}
