syncer:
  ingress: true
  tenants:
    default/shaky:
      cacheBytes: 8Mi
    default/favoured:
      nodePorts: true
      loadBalancers: true
      ingressDomains: ["$(NAME).example.com"]
      tolerations: [node.kubernetes.io/not-ready, node.kubernetes.io/unreachable, dedicated]
      nodeSelectorKeys: [kubernetes.io/hostname]
      nodeSelector: {kubernetes.io/os: linux}
      storageClasses: [standard]
      forcedRuntimeClass: kata
