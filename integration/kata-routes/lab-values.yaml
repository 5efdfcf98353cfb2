kataRoutes:
  enabled: true
firewall: {mode: "off"}
