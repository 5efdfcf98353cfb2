apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata: {name: kata}
handler: kata
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: standard
  labels: {tenancy.x-k8s.io/super.public: "true"}
  annotations: {storageclass.kubernetes.io/is-default-class: "true"}
provisioner: lab.local/folder
volumeBindingMode: WaitForFirstConsumer
allowVolumeExpansion: true
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: immediate
  labels: {tenancy.x-k8s.io/super.public: "true"}
provisioner: lab.local/folder
volumeBindingMode: Immediate
allowVolumeExpansion: true
