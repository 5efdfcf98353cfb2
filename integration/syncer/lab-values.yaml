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
