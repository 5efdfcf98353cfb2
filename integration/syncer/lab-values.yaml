syncer:
  replicas: 1
  ingress: true
  dns:
    image: lab.local/coredns:1
  # Every other tenant has the policy that the chart ships.
  tenants:
    default/granted:
      nodePorts: true
      loadBalancers: true
      nodePool: {lab.local/pool: granted}
      ingressDomains: [granted.example]
      maxDrainDelaySeconds: 30
    default/scheduling:
      nodePool: {kubernetes.io/os: linux}
      ownScheduler: true
    # The benchmark's quiet tenant adds pods for as long as the bursts beside it last, which can outlast the quota.
    default/bench-0:
      quota: {pods: "20000"}
    # For Kubernetes' conformance tests, which need nodes from the start: the default policy, and the loosest.
    default/pooled:
      nodePool: {kubernetes.io/os: linux}
    default/conformant:
      podSecurity: privileged
      volumeTypes: ["*"]
      runtimeClasses: ["*"]
      tolerations: ["*"]
      nodePool: {kubernetes.io/os: linux}
      ownScheduler: true
      nodePorts: true
      loadBalancers: true
      ingressDomains: ["*"]
      network: {isolated: false, clusterRanges: []}
