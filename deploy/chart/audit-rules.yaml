# What a tenant's audit log holds unless clusterVersion.apiServer.audit.rules says otherwise. The first rule that
# matches counts. No rule goes by the user, since a tenant's admin can be anyone, and none logs a body.
- level: Metadata
  resources:
    - group: ""
      resources: [pods/exec, pods/attach, pods/portforward, pods/log, pods/proxy, nodes/proxy, services/proxy]
- level: Metadata
  verbs: [get, list, watch]
  resources:
    - {group: "", resources: [secrets]}
- level: None
  verbs: [get, list, watch, head, options]
# What programs write all day.
- level: None
  resources:
    - {group: "", resources: [events, "*/status", pods/binding]}
    - {group: apps, resources: ["*/status"]}
    - {group: batch, resources: ["*/status"]}
    - {group: events.k8s.io}
    - {group: coordination.k8s.io}
    - {group: authentication.k8s.io}
    - {group: authorization.k8s.io}
- level: Metadata
