apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: vc-manager-secrets
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [secrets], operations: [CREATE, UPDATE, DELETE]}
  matchConditions:
    - name: by-the-manager
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:vc-manager'
  validations:
    - expression: >-
        'tenancy.x-k8s.io/vcrootns' in namespaceObject.metadata.?annotations.orValue({}) ||
        (request.operation == 'CREATE' && request.namespace == '{{ .Release.Namespace }}' && request.name == 'vn-agent-signer') ||
        [object, oldObject].all(secret, secret == null || (secret.type in ['cluster.x-k8s.io/secret', 'Opaque'] &&
        secret.metadata.?labels[?'app.kubernetes.io/managed-by'].orValue('') == 'vc-manager'))
      message: vc-manager may write only Secrets that it has made
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: vc-bootstrap
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [tenancy.x-k8s.io], apiVersions: ["*"], resources: [virtualclusters], operations: [CREATE, UPDATE]}
  variables:
    - name: added
      expression: >-
        object.?spec.?bootstrap.orValue([]).filter(source, oldObject == null || !(source in oldObject.?spec.?bootstrap.orValue([])))
  # An expression can afford two questions to the authorizer, so it can't ask about each name.
  validations:
    {{- range $kind, $resource := dict "ConfigMap" "configmaps" "Secret" "secrets" }}
    - expression: >-
        !variables.added.exists(source, source.kind == '{{ $kind }}') ||
        authorizer.group('').resource('{{ $resource }}').namespace(request.namespace).check('get').allowed()
      message: only someone who may get the {{ $kind }}s of this namespace can name one in spec.bootstrap
      reason: Forbidden
    {{- end }}
{{- range list "vc-manager-secrets" "vc-bootstrap" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ . }}
spec:
  policyName: {{ . }}
  validationActions: [Deny]
{{- end }}
{{- with .Values.manager.argoCDNamespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: vc-manager-argo-cd, namespace: {{ . }}}
rules:
  - {apiGroups: [""], resources: [secrets], verbs: [create, update, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: vc-manager-argo-cd, namespace: {{ . }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: vc-manager-argo-cd}
subjects:
  - {kind: ServiceAccount, name: vc-manager, namespace: {{ $.Release.Namespace }}}
{{- end }}
