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
