kataRoutes:
  enabled: true
