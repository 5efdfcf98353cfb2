# What `kubectl vc import` makes. First:
#   kubectl create secret generic legacy --from-file=kubeconfig=legacy.kubeconfig \
#     --from-file=tls.crt=apiserver-kubelet-client.crt --from-file=tls.key=apiserver-kubelet-client.key
apiVersion: tenancy.x-k8s.io/v1alpha1
kind: VirtualCluster
metadata:
  name: legacy
spec:
  imported: {secretName: legacy}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: import-legacy
rules:
  - {apiGroups: [""], resources: [secrets], resourceNames: [legacy], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: import-legacy
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: import-legacy}
subjects:
  - {kind: ServiceAccount, name: vc-manager, namespace: vc-system}
