# Written from the CRD documentation of the Prometheus operator 0.93, and not run with the real program.
# docs/sample-grants.md says what to install first. Edit the lines marked EDIT.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: tenant-monitors
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector:
      matchExpressions: [{key: tenancy.x-k8s.io/tenant, operator: Exists}]
    resourceRules:
      - apiGroups: [monitoring.coreos.com]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [servicemonitors, podmonitors]
  matchConditions:
    # So that a finalizer can be taken off an object that is older than the policy.
    - name: spec-changes
      expression: request.operation == 'CREATE' || object.spec != oldObject.spec
  variables:
    # dyn() lets all() and filter() go through an object's field names.
    - name: spec
      expression: dyn(object.spec)
    - name: list
      expression: "request.resource.resource == 'podmonitors' ? 'podMetricsEndpoints' : 'endpoints'"
    - name: endpoints
      expression: "variables.list in variables.spec ? variables.spec[variables.list] : dyn([])"
    # Without a namespaceSelector a monitor finds targets in its own namespace only.
    - name: refused
      expression: >-
        variables.spec.filter(field, field != variables.list && !(field in ['selector', 'sampleLimit', 'targetLimit',
        'labelLimit', 'labelNameLengthLimit', 'labelValueLengthLimit', 'bodySizeLimit']))
  validations:
    - expression: size(variables.refused) == 0
      message: spec has a field that tenants can't set
      messageExpression: "'tenants may not set these fields of spec: ' + variables.refused.join(', ')"
    # To Prometheus 0 means no limit.
    - expression: has(variables.spec.sampleLimit) && variables.spec.sampleLimit > 0 && variables.spec.sampleLimit <= 10000
      message: spec.sampleLimit is required, from 1 to 10000
    - expression: has(variables.spec.targetLimit) && variables.spec.targetLimit > 0 && variables.spec.targetLimit <= 50
      message: spec.targetLimit is required, from 1 to 50
    - expression: size(variables.endpoints) <= 5
      message: a monitor may have 5 endpoints
    - expression: >-
        variables.endpoints.all(it, it.all(field, field in ['port', 'path', 'scheme', 'interval', 'scrapeTimeout',
        'followRedirects', 'honorLabels', 'authorization', 'basicAuth', 'tlsConfig', 'metricRelabelings']))
      message: >-
        an endpoint may only have port, path, scheme, interval, scrapeTimeout, followRedirects, honorLabels,
        authorization, basicAuth, tlsConfig and metricRelabelings
    # Prometheus follows redirects by default, so a pod could send it to any address.
    - expression: variables.endpoints.all(it, has(it.followRedirects) && it.followRedirects == false)
      message: each endpoint must set followRedirects to false
    - expression: variables.endpoints.all(it, !has(it.honorLabels) || it.honorLabels == false)
      message: honorLabels must be false
    # The port becomes a regular expression in the configuration that all tenants share.
    - expression: variables.endpoints.all(it, has(it.port) && it.port.matches('^[a-z0-9-]+$'))
      message: each endpoint must have a port, and that must be a port's name
    - expression: variables.endpoints.all(it, !has(it.path) || it.path.matches('^/[A-Za-z0-9_./-]*$'))
      message: a path must start with / and have only A-Z a-z 0-9 _ . / -
    - expression: >-
        variables.endpoints.all(it, !has(it.interval) ||
        (it.interval.matches('^[0-9]{1,4}[smh]$') && duration(it.interval) >= duration('15s')))
      message: an interval must be at least 15s, and in one of the units s, m and h
    - expression: >-
        variables.endpoints.all(it, !has(it.authorization) || it.authorization.all(field, field in ['type', 'credentials']))
      message: authorization may only have type and credentials
    - expression: >-
        variables.endpoints.all(it, !has(it.basicAuth) || it.basicAuth.all(field, field in ['username', 'password']))
      message: basicAuth may only have username and password
    - expression: variables.endpoints.all(it, !has(it.tlsConfig) || it.tlsConfig.all(field, field == 'insecureSkipVerify'))
      message: tlsConfig may only have insecureSkipVerify
    - expression: >-
        variables.endpoints.all(it, !has(it.metricRelabelings) || (size(it.metricRelabelings) <= 20 &&
        it.metricRelabelings.all(rule, has(rule.action) && rule.action in ['keep', 'Keep', 'drop', 'Drop'] &&
        rule.all(field, field in ['action', 'sourceLabels', 'regex']))))
      message: metricRelabelings may be 20 rules with the action keep or drop, sourceLabels and regex
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: tenant-monitors
spec:
  policyName: tenant-monitors
  validationActions: [Deny]
---
apiVersion: tenancy.x-k8s.io/v1alpha1
kind: TenantGrant
metadata:
  name: prometheus-operator
spec:
  tenants: [default/shop] # EDIT
  policy:
    network:
      # EDIT: where the tenants' Prometheus runs. This replaces the list, so repeat what is in it now.
      ingressNamespaces: [tenant-monitoring]
    quota:
      count/servicemonitors.monitoring.coreos.com: "20"
      count/podmonitors.monitoring.coreos.com: "20"
  down:
    - crd: servicemonitors.monitoring.coreos.com
      references:
        - {path: ".spec.endpoints[*].authorization.credentials.name", kind: Secret}
        - {path: ".spec.endpoints[*].basicAuth.username.name", kind: Secret}
        - {path: ".spec.endpoints[*].basicAuth.password.name", kind: Secret}
    - crd: podmonitors.monitoring.coreos.com
      references:
        - {path: ".spec.podMetricsEndpoints[*].authorization.credentials.name", kind: Secret}
        - {path: ".spec.podMetricsEndpoints[*].basicAuth.username.name", kind: Secret}
        - {path: ".spec.podMetricsEndpoints[*].basicAuth.password.name", kind: Secret}
