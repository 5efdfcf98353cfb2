# Written from the CRD documentation of External Secrets 2.9, and not run with the real program.
# docs/sample-grants.md says what to install first. Edit the lines marked EDIT.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: tenant-external-secrets
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector:
      matchExpressions: [{key: tenancy.x-k8s.io/tenant, operator: Exists}]
    resourceRules:
      - apiGroups: [external-secrets.io]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [externalsecrets]
  matchConditions:
    # So that a finalizer can be taken off an object that is older than the policy.
    - name: spec-changes
      expression: request.operation == 'CREATE' || object.spec != oldObject.spec
  variables:
    # dyn() lets all() and filter() go through an object's field names.
    - name: spec
      expression: dyn(object.spec)
    - name: store
      expression: "'tenants'" # EDIT: the ClusterSecretStore
    - name: prefix # EDIT: tenants/
      expression: >-
        'tenants/' + namespaceObject.metadata.labels['tenancy.x-k8s.io/vcnamespace'] + '/' +
        namespaceObject.metadata.labels['tenancy.x-k8s.io/vcname'] + '/'
    - name: refused
      expression: >-
        variables.spec.filter(field, !(field in
        ['secretStoreRef', 'target', 'data', 'dataFrom', 'refreshInterval', 'refreshPolicy']))
    - name: target
      expression: "has(variables.spec.target) ? variables.spec.target : dyn({})"
    - name: template
      expression: "has(variables.target.template) ? variables.target.template : dyn({})"
    - name: data
      expression: "has(variables.spec.data) ? variables.spec.data : dyn([])"
    - name: dataFrom
      expression: "has(variables.spec.dataFrom) ? variables.spec.dataFrom : dyn([])"
    - name: remotes
      expression: >-
        variables.data.filter(item, has(item.remoteRef)).map(item, item.remoteRef) +
        variables.dataFrom.filter(item, has(item.extract)).map(item, item.extract)
  validations:
    - expression: size(variables.refused) == 0
      message: spec has a field that tenants can't set
      messageExpression: "'tenants may not set these fields of spec: ' + variables.refused.join(', ')"
    - expression: >-
        has(variables.spec.secretStoreRef) && has(variables.spec.secretStoreRef.kind) &&
        variables.spec.secretStoreRef.kind == 'ClusterSecretStore' && variables.spec.secretStoreRef.name == variables.store
      message: spec.secretStoreRef must be the tenants' ClusterSecretStore
      messageExpression: "'spec.secretStoreRef must be the ClusterSecretStore ' + variables.store"
    # The controller would fall back on the object's name, which the grant's reference does not see.
    - expression: has(variables.target.name) && variables.target.name != ''
      message: spec.target.name is required
    - expression: >-
        variables.target.all(field, field in ['name', 'creationPolicy', 'deletionPolicy', 'immutable', 'template'])
      message: spec.target may only have name, creationPolicy, deletionPolicy, immutable and template
    - expression: "!has(variables.target.creationPolicy) || variables.target.creationPolicy in ['Owner', 'Orphan']"
      message: spec.target.creationPolicy must be Owner or Orphan
    # The CRD's defaults add engineVersion and mergePolicy, and a Go client adds an empty metadata.
    - expression: >-
        variables.template.all(field, field in ['type', 'engineVersion', 'mergePolicy'] ||
        (field == 'metadata' && size(variables.template.metadata) == 0))
      message: spec.target.template may only set type
    - expression: >-
        !has(variables.template.type) || variables.template.type in ['Opaque', 'kubernetes.io/tls',
        'kubernetes.io/dockerconfigjson', 'kubernetes.io/basic-auth', 'kubernetes.io/ssh-auth']
      message: spec.target.template.type must be Opaque, or kubernetes.io/ with tls, dockerconfigjson, basic-auth or ssh-auth
    - expression: variables.data.all(item, item.all(field, field in ['secretKey', 'remoteRef']))
      message: an item of spec.data may only have secretKey and remoteRef
    - expression: variables.dataFrom.all(item, item.all(field, field == 'extract'))
      message: an item of spec.dataFrom may only have extract
    - expression: size(variables.remotes) <= 50
      message: spec.data and spec.dataFrom may have 50 items together
    - expression: >-
        variables.remotes.all(remote, remote.all(field, field in
        ['key', 'property', 'version', 'conversionStrategy', 'decodingStrategy', 'metadataPolicy', 'nullBytePolicy']))
      message: a remoteRef or extract has a field that tenants can't set
    # Providers put the key and the version into URLs.
    - expression: >-
        variables.remotes.all(remote, has(remote.key) && remote.key.startsWith(variables.prefix) &&
        remote.key.matches('^[A-Za-z0-9_./-]+$') && !remote.key.contains('..'))
      message: a remote key must start with the tenant's prefix
      messageExpression: "'a remote key must start with ' + variables.prefix + ', have only A-Z a-z 0-9 _ . / - and no ..'"
    - expression: variables.remotes.all(remote, !has(remote.version) || remote.version.matches('^[A-Za-z0-9_-]*$'))
      message: a remote version may only have A-Z a-z 0-9 _ -
    - expression: >-
        !has(variables.spec.refreshInterval) || duration(variables.spec.refreshInterval) == duration('0s') ||
        duration(variables.spec.refreshInterval) >= duration('1m')
      message: spec.refreshInterval must be 0s, or at least 1m
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: tenant-external-secrets
spec:
  policyName: tenant-external-secrets
  validationActions: [Deny]
---
apiVersion: tenancy.x-k8s.io/v1alpha1
kind: TenantGrant
metadata:
  name: external-secrets
spec:
  tenants: [default/shop] # EDIT
  policy:
    quota: {count/externalsecrets.external-secrets.io: "100"}
  down:
    - crd: externalsecrets.external-secrets.io
      references:
        - {path: .spec.target.name, kind: Secret, flow: Up}
