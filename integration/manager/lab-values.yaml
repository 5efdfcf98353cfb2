clusterVersion:
  etcd:
    image: lab.local/etcd:1
  apiServer:
    image: lab.local/kube-apiserver:v1.34.3
  controllerManager:
    image: lab.local/kube-controller-manager:v1.34.3
