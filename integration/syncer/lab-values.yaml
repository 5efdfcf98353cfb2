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
    # The loosest policy, for Kubernetes' conformance tests.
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
      metadata: {blockedDomains: [], blockedPrefixes: []}
      network: {isolated: false}
