# Written from the CRD documentation of cert-manager 1.21, and not run with the real program.
# docs/sample-grants.md says what to install first. Edit the lines marked EDIT.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: tenant-certificates
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector:
      matchExpressions: [{key: tenancy.x-k8s.io/tenant, operator: Exists}]
    resourceRules:
      - apiGroups: [cert-manager.io]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [certificates]
  matchConditions:
    # So that a finalizer can be taken off an object that is older than the policy.
    - name: spec-changes
      expression: request.operation == 'CREATE' || object.spec != oldObject.spec
  variables:
    # dyn() lets all() and filter() go through an object's field names.
    - name: spec
      expression: dyn(object.spec)
    - name: issuer
      expression: "'tenants'" # EDIT: the ClusterIssuer
    - name: domain # EDIT: example.com
      expression: >-
        namespaceObject.metadata.labels['tenancy.x-k8s.io/vcname'] + '.' +
        namespaceObject.metadata.labels['tenancy.x-k8s.io/vcnamespace'] + '.example.com'
    - name: refused
      expression: >-
        variables.spec.filter(field, !(field in ['secretName', 'issuerRef', 'dnsNames', 'commonName', 'isCA', 'usages',
        'duration', 'renewBefore', 'privateKey', 'additionalOutputFormats']))
    - name: lifetime
      expression: "duration(has(variables.spec.duration) ? string(variables.spec.duration) : '2160h')"
  validations:
    - expression: size(variables.refused) == 0
      message: spec has a field that tenants can't set
      messageExpression: "'tenants may not set these fields of spec: ' + variables.refused.join(', ')"
    - expression: has(variables.spec.secretName) && variables.spec.secretName != ''
      message: spec.secretName is required
    - expression: >-
        has(variables.spec.issuerRef) && has(variables.spec.issuerRef.kind) &&
        variables.spec.issuerRef.kind == 'ClusterIssuer' && variables.spec.issuerRef.name == variables.issuer &&
        (!has(variables.spec.issuerRef.group) || variables.spec.issuerRef.group in ['', 'cert-manager.io'])
      message: spec.issuerRef must be the tenants' ClusterIssuer
      messageExpression: "'spec.issuerRef must be the ClusterIssuer ' + variables.issuer"
    - expression: >-
        has(variables.spec.dnsNames) && size(variables.spec.dnsNames) > 0 && size(variables.spec.dnsNames) <= 100 &&
        variables.spec.dnsNames.all(name, name.matches('^([*][.])?[a-z0-9.-]+$') &&
        (name == variables.domain || name.endsWith('.' + variables.domain)))
      message: spec.dnsNames must be 1 to 100 names within the tenant's domain
      messageExpression: "'spec.dnsNames must be 1 to 100 lower-case names within ' + variables.domain"
    - expression: >-
        !has(variables.spec.commonName) ||
        (has(variables.spec.dnsNames) && variables.spec.commonName in variables.spec.dnsNames)
      message: spec.commonName must be one of spec.dnsNames
    - expression: "!has(variables.spec.isCA) || variables.spec.isCA == false"
      message: spec.isCA must be false
    - expression: >-
        !has(variables.spec.usages) ||
        variables.spec.usages.all(usage, usage in ['digital signature', 'key encipherment', 'server auth', 'client auth'])
      message: spec.usages may only have digital signature, key encipherment, server auth and client auth
    - expression: variables.lifetime >= duration('24h') && variables.lifetime <= duration('2160h')
      message: spec.duration must be from 24h to 2160h
    - expression: >-
        !has(variables.spec.renewBefore) || duration(variables.spec.renewBefore) <= variables.lifetime - duration('12h')
      message: spec.renewBefore must be at least 12h less than spec.duration
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: tenant-certificates
spec:
  policyName: tenant-certificates
  validationActions: [Deny]
---
apiVersion: tenancy.x-k8s.io/v1alpha1
kind: TenantGrant
metadata:
  name: cert-manager
spec:
  tenants: [default/shop] # EDIT
  policy:
    quota: {count/certificates.cert-manager.io: "50"}
  down:
    - crd: certificates.cert-manager.io
      references:
        - {path: .spec.secretName, kind: Secret, flow: Up}
