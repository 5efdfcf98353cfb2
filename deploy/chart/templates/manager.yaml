{{- $pullSecrets := list }}
{{- range .Values.imagePullSecrets }}
{{- $pullSecrets = append $pullSecrets .name }}
{{- end }}
{{- $backup := .Values.backup | default dict }}
{{- $settings := dict "oidc" (.Values.oidc | default list) }}
{{- if $backup.url }}
{{- $_ := required "backup.recipients is needed with backup.url" (first ($backup.recipients | default list)) }}
{{- $_ := set $settings "backup" $backup }}
{{- end }}
{{- $issuerURL := (.Values.serviceAccountIssuer).url }}
{{- $kubeconfigSecrets := ne (toString .Values.manager.kubeconfigSecrets) "false" }}
{{- /* On k3s, a load balancer on 6443 would take the port of the super cluster's own apiserver. */}}
{{- $usualPorts := ternary (untilStep 7443 7463 1) (list 6443 443) (contains "k3s" .Capabilities.KubeVersion.Version) -}}
{{ include "vc.serviceAccount" (list $ "vc-manager") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: vc-manager
rules:
  - apiGroups: [tenancy.x-k8s.io]
    resources: [virtualclusters]
    verbs: [get, list, watch, patch]
  - apiGroups: [tenancy.x-k8s.io]
    resources: [virtualclusters/status]
    verbs: [update, patch]
  # For spec.bootstrap. The admission policy vc-bootstrap lets nobody name one that they could not read themselves.
  - {apiGroups: [""], resources: [configmaps], verbs: [get]}
  {{- if $kubeconfigSecrets }}
  # The admission policy vc-manager-secrets confines this to Secrets of its own.
  - {apiGroups: [""], resources: [secrets], verbs: [create, update]}
  {{- end }}
  {{- if $backup.volumeSnapshotClasses }}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get, list]}
  - {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshots], verbs: [get, list, create, delete]}
  - {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshotcontents], verbs: [list, patch, delete]}
  {{- end }}
  - apiGroups: [tenancy.x-k8s.io]
    resources: [clusterversions, tenantgrants]
    verbs: [get, list, watch]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [get, list, watch]
  # The admission policy vc-syncer-grants confines this to custom resources.
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterroles]
    resourceNames: [vc-syncer-grants]
    verbs: [get, update, escalate]
  - apiGroups: [networking.k8s.io]
    resources: [servicecidrs]
    resourceNames: [kubernetes]
    verbs: [get]
  - apiGroups: [apps]
    resources: [statefulsets]
    verbs: [list, watch]
  # The gateway notes on it that a tenant is being used.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [vc-gateway]
    verbs: [get, list, watch]
  # The admission policy below confines the next four rules to tenants' namespaces.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, list, create, delete]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [rolebindings]
    verbs: [create]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [rolebindings]
    resourceNames: [vc-manager]
    verbs: [get]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterroles]
    resourceNames: [vc-manager-control-plane]
    verbs: [bind]
  # vn-agent's serving certificates.
  - apiGroups: [certificates.k8s.io]
    resources: [certificatesigningrequests]
    verbs: [list, watch]
  - apiGroups: [certificates.k8s.io]
    resources: [certificatesigningrequests/approval, certificatesigningrequests/status]
    verbs: [update]
  - apiGroups: [certificates.k8s.io]
    resources: [signers]
    resourceNames: [tenancy.x-k8s.io/vn-agent-serving]
    verbs: [approve, sign]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get]
---
# The manager binds this role to itself in each root namespace, so it needs no access to other Secrets or workloads.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: vc-manager-control-plane
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, create, update]
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, create, patch, delete]
  - apiGroups: [""]
    resources: [services]
    verbs: [list, create, patch, delete]
  - apiGroups: [apps]
    resources: [statefulsets]
    verbs: [create, patch, delete]
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [list, delete]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, delete]
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list, create, patch, delete]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: vc-manager
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [namespaces], operations: [DELETE]}
      - {apiGroups: [rbac.authorization.k8s.io], apiVersions: [v1], resources: [rolebindings], operations: [CREATE]}
  matchConditions:
    - name: by-the-manager
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:vc-manager'
  validations:
    - expression: >-
        request.operation != 'DELETE' ||
        (has(oldObject.metadata.annotations) && 'tenancy.x-k8s.io/vcuid' in oldObject.metadata.annotations)
      message: vc-manager may delete only the namespaces of tenants
    - expression: >-
        request.operation != 'CREATE' ||
        (has(namespaceObject.metadata.annotations) && 'tenancy.x-k8s.io/vcrootns' in namespaceObject.metadata.annotations)
      message: vc-manager may bind roles only in root namespaces
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: vc-manager
spec:
  policyName: vc-manager
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: vc-syncer-grants
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [rbac.authorization.k8s.io], apiVersions: [v1], resources: [clusterroles], operations: [UPDATE]}
  matchConditions:
    - name: by-the-manager
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:vc-manager'
  variables:
    - name: notGrantable
      expression: >-
        ['admissionregistration', 'apiextensions', 'apiregistration', 'authentication', 'authorization', 'certificates',
        'coordination', 'discovery', 'events', 'flowcontrol.apiserver', 'internal.apiserver', 'networking', 'node',
        'rbac.authorization', 'resource', 'scheduling', 'storage', 'storagemigration'].map(name, name + '.k8s.io') +
        ['tenancy.x-k8s.io']
  validations:
    # Labels could add its rules to other roles.
    - expression: >-
        !has(object.aggregationRule) && object.metadata.?labels.orValue({}) == oldObject.metadata.?labels.orValue({})
      message: vc-manager may change only the rules of this role
    - expression: >-
        !has(object.rules) || object.rules == null || object.rules.all(rule, !has(rule.nonResourceURLs) &&
        rule.apiGroups.all(group, group.contains('.') && !(group in variables.notGrantable)) &&
        !('*' in rule.resources) && !('*' in rule.verbs))
      message: vc-manager may give the syncer only custom resources, each by name
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: vc-syncer-grants
spec:
  policyName: vc-syncer-grants
  validationActions: [Deny]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: vc-manager
  namespace: {{ .Release.Namespace }}
rules:
  # The syncer reports on each tenant in a Lease, which must go with the tenant. RBAC can't limit creation by name.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, watch, create, delete]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [vc-manager], verbs: [update]}
  - {apiGroups: [""], resources: [secrets], verbs: [create]}
  - {apiGroups: [""], resources: [secrets], resourceNames: {{ prepend $pullSecrets "vn-agent-signer" | toJson }}, verbs: [get]}
  {{- if not .Values.manager.serviceCidr }}
  # Before Kubernetes 1.33, only dry runs tell the Service range.
  - {apiGroups: [""], resources: [services], verbs: [create]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: vc-manager
  namespace: {{ .Release.Namespace }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: vc-manager}
subjects:
  - {kind: ServiceAccount, name: vc-manager, namespace: {{ .Release.Namespace }}}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: vc-manager, namespace: {{ .Release.Namespace }}}
data:
  settings.json: {{ toJson $settings | quote }}
{{- if $issuerURL }}
---
apiVersion: v1
kind: Service
metadata: {name: vc-issuers, namespace: {{ .Release.Namespace }}}
spec:
  selector: {{- include "vc.selector" "vc-manager" | nindent 4 }}
  ports: [{name: http, port: 80, targetPort: issuers}]
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: vc-manager
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "vc.selector" "vc-manager" | nindent 4 }}
spec:
  replicas: {{ .Values.manager.replicas }}
  selector:
    matchLabels:
      {{- include "vc.selector" "vc-manager" | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "vc.selector" "vc-manager" | nindent 8 }}
      annotations:
        checksum/settings: {{ toJson $settings | sha256sum }}
    spec:
      serviceAccountName: vc-manager
      nodeSelector: {{ include "vc.onLinux" .Values.manager.nodeSelector }}
      {{- with .Values.manager.tolerations }}
      tolerations: {{ toJson . }}
      {{- end }}
      containers:
        - name: manager
          {{- include "vc.container" . | nindent 10 }}
          command: [vc-manager]
          args:
            {{- include "vc.logFlags" . | nindent 12 }}
            - --namespace={{ .Release.Namespace }}
            - --exposure-types={{ join "," .Values.manager.exposureTypes }}
            - --load-balancer-ports={{ .Values.manager.loadBalancerPorts | default $usualPorts | join "," }}
            {{- with $pullSecrets }}
            - --image-pull-secrets={{ join "," . }}
            {{- end }}
            {{- if (.Values.gateway).enabled }}
            - --gateway-domain={{ required "gateway.domain is needed with gateway.enabled" .Values.gateway.domain }}
            {{- end }}
            {{- with .Values.manager.maxWaking }}
            - --max-waking={{ . }}
            {{- end }}
            - --allow-import={{ .Values.manager.allowImport }}
            {{- with .Values.manager.serviceCidr }}
            - --service-cidr={{ . }}
            {{- end }}
            - --settings=/etc/vc-manager/settings.json
            {{- with $issuerURL }}
            - --issuer-url={{ . }}
            {{- end }}
            {{- if $kubeconfigSecrets }}
            - --kubeconfig-secrets
            {{- end }}
            {{- with .Values.manager.argoCDNamespace }}
            - --argo-cd-namespace={{ . }}
            {{- end }}
          {{- with $backup.credentialsSecret }}
          envFrom: [{secretRef: {name: {{ quote . }}}}]
          {{- end }}
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
          ports: [{name: admin, containerPort: 8080}, {name: issuers, containerPort: 8081}]
          resources: {{ toJson .Values.manager.resources }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            {{- include "vc.restricted" . | nindent 12 }}
          volumeMounts: [{name: settings, mountPath: /etc/vc-manager}]
      volumes: [{name: settings, configMap: {name: vc-manager}}]
