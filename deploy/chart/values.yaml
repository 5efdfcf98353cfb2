# One image holds every VirtualCluster program. Build it with deploy/Dockerfile and push it where your nodes can pull.
image:
  repository: virtualcluster
  # Empty: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

log:
  # A level, or a filter such as "info,kube=debug".
  level: info
  # json or text.
  format: json

manager:
  # One replica works; the others wait for its Lease.
  replicas: 1
  # The super cluster's Service range, such as 10.96.0.0/12. Empty: read from the ServiceCIDR "kubernetes", which
  # exists from Kubernetes 1.33.
  serviceCidr: ""
  resources:
    requests: {cpu: 20m, memory: 32Mi}
    limits: {memory: 512Mi}
  nodeSelector: {}
  tolerations: []

# The ClusterVersion "default". A change reaches new tenants; running ones keep the templates that they started with.
clusterVersion:
  enabled: true
  # Where control planes may run.
  nodeSelector: {}
  tolerations: []
  etcd:
    image: registry.k8s.io/etcd:3.6.5-0
    extraArgs: []
    resources:
      requests: {cpu: 20m, memory: 64Mi}
    storage:
      size: 4Gi
      # Empty: the super cluster's default StorageClass.
      className: ""
  apiServer:
    image: registry.k8s.io/kube-apiserver:v1.34.3
    extraArgs: []
    resources:
      requests: {cpu: 50m, memory: 256Mi}
    # ClusterIP, NodePort or LoadBalancer.
    serviceType: ClusterIP
  controllerManager:
    image: registry.k8s.io/kube-controller-manager:v1.34.3
    extraArgs: []
    resources:
      requests: {cpu: 20m, memory: 64Mi}

kataRoutes:
  # Routes Services inside Kata guests, and holds their pods back until it has. See docs/kata.md.
  enabled: false
  # The RuntimeClasses whose pods bypass kube-proxy.
  runtimeClasses: [kata]
  # Those of runtimeClasses whose guest image lacks kata-routes-guest. They get the IPv4 iptables driver.
  iptablesRuntimeClasses: []
  # The Service ranges. Needed before Kubernetes 1.33; later ones list them as ServiceCIDRs.
  serviceCIDRs: []
  criSocket: /run/containerd/containerd.sock
  # A Secret with tls.crt and tls.key, by which guests know the node daemon. Empty: the chart makes kata-routes-tls.
  tlsSecret: ""
  # How often every guest's kernel is compared with what it should hold.
  scanInterval: 30s
  # kata-deploy gives Kata nodes this label.
  nodeSelector:
    katacontainers.io/kata-runtime: "true"
  tolerations:
    - operator: Exists
  resources:
    requests: {cpu: 20m, memory: 64Mi}
