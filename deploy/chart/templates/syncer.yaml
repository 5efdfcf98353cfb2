{{- $syncer := .Values.syncer }}
{{- $settings := pick $syncer "workers" "scanSeconds" "ingress" "nodeLabels" "dns" "policy" "tenants" }}
{{- $_ := set $settings "image" ($syncer.helperImage | default (include "vc.imageName" .)) }}
{{- if ne (include "vc.firewall" . | fromJson).mode "off" }}
{{- $_ := set $settings "firewallGate" true }}
{{- end }}
{{- $_ := set $settings "gatedRuntimeClasses" (ternary .Values.kataRoutes.runtimeClasses list .Values.kataRoutes.enabled) }}
{{- with compact (prepend .Values.kataRoutes.serviceCIDRs .Values.manager.serviceCidr) }}
{{- $_ := set $settings "serviceRanges" (splitList "," (join "," .)) }}
{{- end }}
{{- $applied := "[get, list, watch, create, update, patch, delete]" }}
{{- $all := "[get, list, watch, create, update, delete]" -}}
{{ include "vc.serviceAccount" (list $ "vc-syncer") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: vc-syncer
rules:
  - apiGroups: [""]
    resources: [namespaces, configmaps, secrets, serviceaccounts, services, persistentvolumeclaims, pods]
    verbs: {{ $all }}
  - {apiGroups: [""], resources: [pods/status, pods/resize, pods/ephemeralcontainers], verbs: [update]}
  - {apiGroups: [""], resources: [nodes, persistentvolumes, events], verbs: [list, watch]}
  # To note on a volume whose it is.
  - {apiGroups: [""], resources: [persistentvolumes], verbs: [patch]}
  - {apiGroups: [""], resources: [endpoints], verbs: [get, delete]}
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: {{ $all }}}
  - {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: {{ $all }}}
  - {apiGroups: [networking.k8s.io], resources: [servicecidrs], verbs: [list]}
  {{- if $syncer.ingress }}
  - {apiGroups: [networking.k8s.io], resources: [ingresses], verbs: {{ $all }}}
  - {apiGroups: [networking.k8s.io], resources: [ingressclasses], verbs: [list, watch]}
  {{- end }}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: {{ $all }}}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [list, watch]}
  - {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [list, watch]}
  - {apiGroups: [node.k8s.io], resources: [runtimeclasses], verbs: [list, watch]}
  - {apiGroups: [tenancy.x-k8s.io], resources: [virtualclusters, tenantgrants], verbs: [list, watch]}
  - {apiGroups: [tenancy.x-k8s.io], resources: [tenantgrants/status], verbs: [update]}
  - {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [get, list, watch]}
  # The built-in grants. Copies of routes and claims have to go when no grant is left.
  - {apiGroups: [gateway.networking.k8s.io], resources: [gateways], verbs: [get, list, watch]}
  - {apiGroups: [gateway.networking.k8s.io], resources: [httproutes, grpcroutes, tlsroutes], verbs: {{ $applied }}}
  - {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshotclasses], verbs: [list, watch]}
  - {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshots], verbs: {{ $applied }}}
  - {apiGroups: [resource.k8s.io], resources: [deviceclasses], verbs: [list, watch]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: {{ $all }}}
---
# The manager writes its rules: one for each CRD that a TenantGrant names.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: vc-syncer-grants
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: vc-syncer-grants
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: vc-syncer-grants}
subjects:
  - {kind: ServiceAccount, name: vc-syncer, namespace: {{ .Release.Namespace }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: vc-syncer, namespace: {{ .Release.Namespace }}}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: {{ $all }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: vc-syncer, namespace: {{ .Release.Namespace }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: vc-syncer}
subjects:
  - {kind: ServiceAccount, name: vc-syncer, namespace: {{ .Release.Namespace }}}
---
# A replica that can't renew its Lease has to stop, so renewals must not queue behind a burst of pods.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: vc-syncer-leases
spec:
  priorityLevelConfiguration: {name: leader-election}
  matchingPrecedence: 250
  distinguisherMethod: {type: ByUser}
  rules:
    - subjects:
        - {kind: ServiceAccount, serviceAccount: {name: vc-syncer, namespace: {{ .Release.Namespace }}}}
      resourceRules:
        - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: ["*"], namespaces: [{{ .Release.Namespace }}]}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: vc-syncer, namespace: {{ .Release.Namespace }}}
data:
  settings.json: {{ toJson $settings | quote }}
---
apiVersion: v1
kind: Service
metadata:
  name: vc-syncer
  namespace: {{ .Release.Namespace }}
  labels: {{- include "vc.selector" "vc-syncer" | nindent 4 }}
spec:
  selector: {{- include "vc.selector" "vc-syncer" | nindent 4 }}
  ports: [{name: tenants, port: 443, targetPort: tenants}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: vc-syncer
  namespace: {{ .Release.Namespace }}
  labels: {{- include "vc.selector" "vc-syncer" | nindent 4 }}
spec:
  replicas: {{ $syncer.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {{- include "vc.selector" "vc-syncer" | nindent 6 }}
  template:
    metadata:
      labels: {{- include "vc.selector" "vc-syncer" | nindent 8 }}
      annotations:
        checksum/settings: {{ toJson $settings | sha256sum }}
    spec:
      serviceAccountName: vc-syncer
      nodeSelector: {{ include "vc.onLinux" $syncer.nodeSelector }}
      tolerations: {{ toJson $syncer.tolerations }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "vc.selector" "vc-syncer" | nindent 14 }}
      containers:
        - name: syncer
          {{- include "vc.container" . | nindent 10 }}
          command: [vc-syncer]
          args:
            - --settings=/etc/vc-syncer/settings.json
            {{- include "vc.logFlags" . | nindent 12 }}
          env:
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
          ports:
            - {name: admin, containerPort: 8080}
            - {name: tenants, containerPort: 9443}
          resources: {{ toJson $syncer.resources }}
          securityContext: {{- include "vc.restricted" . | nindent 12 }}
          volumeMounts: [{name: settings, mountPath: /etc/vc-syncer}]
      volumes: [{name: settings, configMap: {name: vc-syncer}}]
