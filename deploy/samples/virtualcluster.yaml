# kubectl vc create -f deploy/samples/virtualcluster.yaml -o sample.kubeconfig
apiVersion: tenancy.x-k8s.io/v1alpha1
kind: VirtualCluster
metadata:
  name: sample
spec:
  # The one that the chart installs.
  clusterVersionName: default
  # The rest is optional; these are the defaults.
  clusterDomain: cluster.local
  pkiExpireDays: 365
