gateway:
  enabled: true
  domain: vc.lab
  service:
    type: ClusterIP
  # Tests call from node-1, and as a GitOps tool from node-2, whose pods see it as their bridge.
  idleExempt: [10.99.0.2/32, 10.244.2.1/32]
  drainSeconds: 30
