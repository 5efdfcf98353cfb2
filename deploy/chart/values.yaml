# One image holds every VirtualCluster program. Build it with deploy/Dockerfile and push it where your nodes can pull.
image:
  repository: virtualcluster
  # Empty: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
# Secrets in the release's namespace, for the daemons and for tenants' control planes.
imagePullSecrets: []

log:
  # A level, or a filter such as "info,kube=debug".
  level: info
  # json or text.
  format: json

manager:
  # One replica works; the others wait for its Lease.
  replicas: 1
  # The super cluster's Service range, such as 10.96.0.0/12. Empty: its apiserver is asked.
  serviceCidr: ""
  # The types of Service that a VirtualCluster may ask for in spec.exposure.
  exposureTypes: [ClusterIP, NodePort, LoadBalancer]
  # The ports that spec.exposure may give a load balancer; the first is the default. Empty: 6443 and 443, but on k3s,
  # whose load balancers take their port on every node, 7443 to 7462.
  loadBalancerPorts: []
  # Whether a VirtualCluster may import a control plane. The daemons then connect to an address of its author's choice.
  allowImport: true
  # How many sleeping tenants may wake at once, each with a core or so. Empty: 4.
  maxWaking:
  # Whether each tenant's admin kubeconfig lies beside its VirtualCluster, in the Secret NAME-kubeconfig. Empty: true.
  kubeconfigSecrets:
  # Argo CD's namespace, where tenants with spec.argoCD get a cluster Secret.
  argoCDNamespace: ""
  resources:
    requests: {cpu: 20m, memory: 32Mi}
    limits: {memory: 512Mi}
  nodeSelector: {}
  tolerations: []

# The OIDC providers of every tenant, in the form of spec.oidc. Allow their addresses in
# syncer.policy.network.issuerRanges. See docs/identity.md.
oidc: []

serviceAccountIssuer:
  # Such as https://oidc.example.com. Tenants then issue tokens as URL/NAMESPACE/NAME, and the Service vc-issuers serves
  # their keys, in plain HTTP, for an Ingress of yours. Empty: each has a name that only its own pods can reach.
  url: ""

# Where the snapshots of spec.backup go. See docs/backups.md.
backup:
  # Such as s3://bucket/prefix.
  url: ""
  # Empty: Amazon's.
  endpoint: ""
  region: ""
  # The CA of the endpoint, in PEM, if it is no public one.
  certificateAuthority: ""
  # A Secret in the release's namespace with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.
  credentialsSecret: ""
  # The age public keys that snapshots are encrypted to.
  recipients: []
  # For each StorageClass whose volumes are to be snapshotted too, the VolumeSnapshotClass.
  volumeSnapshotClasses: {}

# One address for the apiservers of all tenants whose spec.exposure.type is Gateway.
gateway:
  enabled: false
  # Each is NAME.NAMESPACE.DOMAIN. Their kubeconfigs need no DNS record.
  domain: ""
  replicas: 2
  service:
    type: LoadBalancer
    port: 443
    # Empty: any free one.
    nodePort:
    # Local keeps clients' addresses. Empty: Local for a load balancer, and Cluster for a node port.
    externalTrafficPolicy: ""
    annotations: {}
  # The ranges of the load balancers that send a PROXY header. Connections from there must have one.
  proxyProtocolFrom: []
  # The ranges of clients, such as a GitOps tool, that neither keep a tenant awake nor wake it.
  idleExempt: []
  # For each replica. A source is an IPv4 address or an IPv6 /64. Five seconds of a rate may come at once.
  limits:
    maxConnections: 50000
    tenantConnections: 4000
    tenantRate: 400
    sourceConnections: 1000
    sourceRate: 100
  # How long open connections get when a replica is replaced.
  drainSeconds: 300
  resources:
    requests: {cpu: 20m, memory: 32Mi}
    limits: {memory: 512Mi}
  nodeSelector: {}
  tolerations: []

# The ClusterVersions "default" and "default-ha". A change reaches a running tenant only with `kubectl vc upgrade`.
clusterVersion:
  enabled: true
  # Where control planes may run.
  nodeSelector: {}
  tolerations: []
  # How far, in percent, the programs let their heaps grow between collections. Go's default of 100 takes more
  # memory and less CPU.
  goGC: 30
  # The memory limits below fit the default quota. Raise them with it: see docs/performance.md.
  etcd:
    image: registry.k8s.io/etcd:3.6.5-0
    extraArgs: []
    resources:
      requests: {cpu: 20m, memory: 64Mi}
      limits: {memory: 2Gi}
    storage:
      size: 4Gi
      # Empty: the super cluster's default StorageClass.
      className: ""
  apiServer:
    image: registry.k8s.io/kube-apiserver:v1.34.3
    extraArgs: []
    resources:
      requests: {cpu: 50m, memory: 256Mi}
      limits: {memory: 3Gi}
    # ClusterIP, NodePort or LoadBalancer.
    serviceType: ClusterIP
    # It goes to the apiserver's standard output.
    audit:
      # The rules of an audit Policy. Empty: the chart's audit-rules.yaml. One rule {level: None} turns it off.
      rules: []
  controllerManager:
    image: registry.k8s.io/kube-controller-manager:v1.34.3
    extraArgs: []
    resources:
      requests: {cpu: 20m, memory: 64Mi}
      limits: {memory: 1Gi}
  # For tenants whose policy has ownScheduler.
  scheduler:
    # Empty: the apiserver's, with kube-scheduler for kube-apiserver.
    image: ""
    extraArgs: []
    resources:
      requests: {cpu: 10m, memory: 32Mi}
      limits: {memory: 512Mi}

syncer:
  # The replicas share the tenants. While none runs, tenants can't create Services.
  replicas: 2
  resources:
    requests: {cpu: 100m, memory: 128Mi}
  nodeSelector: {}
  tolerations: []
  # How many objects a replica works on at once, over all of its tenants.
  workers: 32
  # How often both sides are compared, whatever the watches said.
  scanSeconds: 30
  # Whether Ingresses go down. Their hosts must lie in policy.ingressDomains.
  ingress: false
  # The labels of a real node that its virtual nodes show, by prefix.
  nodeLabels: [kubernetes.io/, beta.kubernetes.io/, topology.kubernetes.io/, node.kubernetes.io/instance-type]
  # A copy of the product's image for the init containers that tenants' pods get. They have no imagePullSecrets, so
  # from Kubernetes 1.35 nodes must be able to pull it without one. Empty: the image above.
  helperImage: ""
  # The CoreDNS that each tenant gets.
  dns:
    image: registry.k8s.io/coredns/coredns:v1.12.1
    replicas: 1
    resources:
      requests: {cpu: 10m, memory: 32Mi}

  # What tenants may do. In an allowlist, "*" allows everything. See docs/security.md.
  policy:
    # privileged, baseline or restricted.
    podSecurity: baseline
    volumeTypes: [configMap, downwardAPI, emptyDir, ephemeral, image, persistentVolumeClaim, projected, secret]
    runtimeClasses: [kata]
    # The RuntimeClass that every pod gets.
    forcedRuntimeClass: ""
    # Of the classes labelled tenancy.x-k8s.io/super.public=true.
    priorityClasses: ["*"]
    storageClasses: ["*"]
    # The taint keys that pods may tolerate. Other tolerations have no effect.
    tolerations: [node.kubernetes.io/not-ready, node.kubernetes.io/unreachable]
    # The node labels that pods may select by.
    nodeSelectorKeys: ["*"]
    # Added to every pod.
    nodeSelector: {}
    # The labels of nodes that are always visible, and open to DaemonSets, any toleration and the tenant's own
    # schedulers. Empty: no pool.
    nodePool: {}
    # Whether the stock kube-scheduler runs in the tenant's control plane, and places its pods on its nodePool.
    ownScheduler: false
    nodePorts: false
    loadBalancers: false
    # These domains and all below them. $(NAME) and $(NAMESPACE) stand for the VirtualCluster's.
    ingressDomains: []
    metadata:
      # Labels and annotations in and below these domains steer the super cluster, and are not copied.
      blockedDomains:
        - kubernetes.io
        - k8s.io
        - x-k8s.io
        - cncf.io
        - projectcalico.org
        - cilium.io
        - ovn.org
        - istio.io
        - linkerd.io
        - cert-manager.io
        - metallb.io
        - universe.tf
        - argoproj.io
        - amazonaws.com
        - k8s.aws
        - google.com
        - gke.io
        - azure.com
        - workload.identity
        - aliyun.com
        - alibabacloud.com
        - nginx.org
        - nginx.com
        - haproxy.org
        - haproxy.com
        - konghq.com
        - projectcontour.io
        - hashicorp.com
        - kuma.io
        - dapr.io
        - velero.io
        - karpenter.sh
      # The same for keys without a domain.
      blockedPrefixes: [io.katacontainers., io.kubernetes., io.containerd., io.cilium]
      # Exceptions to both.
      allowedPrefixes:
        - app.kubernetes.io/
        - apps.kubernetes.io/
        - batch.kubernetes.io/
        - statefulset.kubernetes.io/
        - service.kubernetes.io/topology-mode
    # The longest that a pod may take to end.
    maxGracePeriodSeconds: 3600
    # How long after a node is cordoned a PodDisruptionBudget may keep pods on it.
    maxDrainDelaySeconds: 3600
    # The highest spec.weight that counts.
    maxWeight: 10
    # How many of one tenant's objects are worked on at once.
    requestsInFlight: 8
    # A tenant whose objects take more memory than this is not synced.
    cacheBytes: 256Mi
    # What one tenant may have written to the super cluster. A quarter of it may be spent at once.
    writeBytesPerMinute: 16Mi
    # Summed over a tenant's namespaces: cpu, memory, storage, ephemeralStorage, pods, services, namespaces, devices,
    # syncedBytes, extended resources such as nvidia.com/gpu, and count/CRD for a granted kind.
    quota: {pods: "5000", services: "500", namespaces: "200", syncedBytes: 128Mi}
    network:
      # Whether NetworkPolicies keep tenants apart.
      isolated: true
      # What is not "the outside". Nodes, pods and Service ranges are added; a public apiserver is not.
      clusterRanges: [10.0.0.0/8, 172.16.0.0/12, 192.168.0.0/16, 100.64.0.0/10, 169.254.0.0/16, "fc00::/7", "fe80::/10"]
      # Parts of clusterRanges that pods may talk to all the same.
      allowedRanges: []
      # The nodes' DNS resolvers. Pods may reach their port 53. Empty: those with dnsPolicy Default, such as a tenant's
      # CoreDNS, may reach port 53 in all of clusterRanges but on nodes, pods and Services.
      resolvers: []
      # What a tenant's apiserver may reach beyond its own tenant, such as a webhook outside.
      controlPlaneRanges: []
      # Where it may reach its OIDC providers, on their ports alone. 0.0.0.0/0 is all that is outside.
      issuerRanges: []
      # Namespaces whose pods may reach tenant pods, such as that of an ingress controller.
      ingressNamespaces: []

  # Changes to the policy for single tenants, such as {default/red: {nodePorts: true}}. A TenantGrant makes
  # them without restarting the syncer.
  tenants: {}

# See docs/vn-agent.md.
vnAgent:
  # Through what pods are reached: kubelet, apiserver, or auto, which is the kubelet wherever it can be verified.
  upstream: auto
  kubelet:
    port: 10250
    # A file on every node with the CA of its kubelet's certificate. Empty: the super apiserver's CA.
    caFile: ""
    # What that certificate must name: address (the node's InternalIP) or nodeName.
    verify: address
    # Verify nothing.
    insecure: false
  # For each tenant on each node.
  limits:
    sessions: 1000
    sessionsPerSecond: 100
    # 0: no limit.
    mibPerSecond: 0
  # How long sessions may go on in an agent that is being replaced.
  drainSeconds: 300
  recording:
    # A folder on every node, writable by user 65532, for recordings of terminal sessions. Empty: none are made.
    hostPath: ""
    maxMib: 64
  extraArgs: []
  resources:
    requests: {cpu: 50m, memory: 32Mi}
  priorityClassName: system-node-critical
  nodeSelector:
    kubernetes.io/os: linux
  tolerations:
    - operator: Exists

# The DaemonSet kata-routes enforces tenants' NetworkPolicies on every node. See docs/firewall.md.
# kataRoutes.criSocket, serviceCIDRs, runtimeClasses and resources apply to it even while kataRoutes.enabled is false.
firewall:
  # enforce, audit (counts and logs, drops nothing) or off.
  mode: enforce
  # Where the container runtime keeps pods' network namespaces.
  netnsDir: /var/run/netns
  # Empty: every Linux node. Unless mode is off, a tenant's pod does not start on a node that is left out.
  nodeSelector: {}
  tolerations:
    - operator: Exists
  priorityClassName: system-node-critical
  # Under SELinux, container_t can't reach the runtime's socket.
  seLinuxOptions: {type: spc_t}

kataRoutes:
  # Routes Services inside Kata guests, and holds their pods back until it has. See docs/kata.md.
  enabled: false
  # The RuntimeClasses whose pods bypass kube-proxy. kata-deploy's have names such as kata-qemu, and tenants can use
  # only those in syncer.policy.runtimeClasses.
  runtimeClasses: [kata]
  # Those of runtimeClasses whose guest image lacks kata-routes-guest. They get the IPv4 iptables driver.
  iptablesRuntimeClasses: []
  # The Service ranges. Empty: manager.serviceCidr, or else the ServiceCIDRs of Kubernetes 1.33 and later.
  serviceCIDRs: []
  # CRI-O, k3s, RKE2, k0s and MicroK8s have it elsewhere. See docs/install.md.
  criSocket: /run/containerd/containerd.sock
  # Whether Kata runs its hypervisors rootless. Their sockets are then under /run/user, which the daemon mounts.
  rootless: false
  # A Secret with tls.crt and tls.key, by which guests know the node daemon. Empty: the chart makes kata-routes-tls.
  tlsSecret: ""
  # How often every guest's kernel is compared with what it should hold.
  scanInterval: 30s
  # Has no effect: firewall.nodeSelector places the DaemonSet.
  nodeSelector: {}
  # Added to firewall.tolerations.
  tolerations: []
  resources:
    requests: {cpu: 20m, memory: 64Mi}

# For the Prometheus operator and Grafana. See docs/monitoring.md.
monitoring:
  serviceMonitors: false
  # A PrometheusRule.
  alerts: false
  # A ConfigMap with the label grafana_dashboard, which Grafana's sidecar loads.
  dashboard: false
  # For the ServiceMonitors and the PrometheusRule, so that your Prometheus selects them.
  labels: {}
