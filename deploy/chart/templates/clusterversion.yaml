{{/* What the pod of every component has. Takes (list $ COMPONENT IS_HIGHLY_AVAILABLE). */}}
{{- define "vc.controlPlanePod" -}}
{{- if index . 2 -}}
affinity:
  podAntiAffinity:
    preferredDuringSchedulingIgnoredDuringExecution:
      {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
      - weight: 100
        podAffinityTerm:
          topologyKey: {{ . }}
          labelSelector:
            matchLabels:
              component-name: {{ index $ 1 }}
      {{- end }}
{{ end -}}
enableServiceLinks: false
terminationGracePeriodSeconds: 15
securityContext: {fsGroup: 65532, fsGroupChangePolicy: OnRootMismatch}
nodeSelector: {{ include "vc.onLinux" (first .).Values.clusterVersion.nodeSelector }}
{{- with (first .).Values.clusterVersion.tolerations }}
tolerations: {{ toJson . }}
{{- end }}
{{- with (first .).Values.imagePullSecrets }}
imagePullSecrets: {{ toJson . }}
{{- end }}
{{- end }}

{{/* A quantity in bytes, or 0 for none. */}}
{{- define "vc.bytes" -}}
{{- $units := dict "k" 1e3 "M" 1e6 "G" 1e9 "T" 1e12 "Ki" 1024 "Mi" 1048576 "Gi" 1073741824 "Ti" 1099511627776 }}
{{- $unit := regexFind "[kKMGT]i?$" (toString .) }}
{{- mulf (trimSuffix $unit (toString .) | float64) (get $units $unit | default 1) | int64 }}
{{- end }}

{{/* A container's resources. A request that was raised above the default limit takes that along. */}}
{{- define "vc.controlPlaneResources" -}}
{{- $resources := deepCopy (. | default dict) }}
{{- $request := include "vc.bytes" ($resources.requests).memory | int64 }}
{{- with ($resources.limits).memory }}
{{- if gt $request (include "vc.bytes" . | int64) }}
{{- $_ := set $resources.limits "memory" (mul 2 $request | toString) }}
{{- end }}
{{- end }}
{{- toJson $resources }}
{{- end }}

{{/* Variables for a Go program, which collects garbage more often near its limit. Takes the values of clusterVersion. */}}
{{- define "vc.goRuntime" -}}
- {name: GOGC, value: {{ quote .goGC }}}
- {name: GOMEMLIMIT, valueFrom: {resourceFieldRef: {resource: limits.memory}}}
{{- end }}

{{/* The probes of a program that serves /healthz on this port. */}}
{{- define "vc.healthzProbes" -}}
startupProbe:
  httpGet: {scheme: HTTPS, path: /healthz, port: {{ . }}}
  periodSeconds: 1
  timeoutSeconds: 5
  failureThreshold: 600
livenessProbe:
  httpGet: {scheme: HTTPS, path: /healthz, port: {{ . }}}
  periodSeconds: 30
  timeoutSeconds: 15
  failureThreshold: 4
{{- end }}

{{- range $name, $ha := dict "default" false "default-ha" true }}
{{- with $.Values.clusterVersion }}
{{- if .enabled }}
{{- $trustsNodes := not (regexMatch "--node[-_]monitor[-_]grace[-_]period" (toJson .controllerManager.extraArgs)) }}
{{- /* Flags that the operator sets take the place of ours. Structured authentication came with Kubernetes 1.30. */}}
{{- $ownFlags := toJson .apiServer.extraArgs }}
{{- $signsIn := not (or (regexMatch "--(oidc[-_]|authentication[-_]config)" $ownFlags) (regexMatch `:v?1\.[12][0-9]\b` .apiServer.image)) }}
{{- $audits := not (regexMatch "--audit[-_]policy[-_]file" $ownFlags) }}
---
# The manager issues the Secrets mounted here, and adds the flags that differ between tenants (docs/reference.md).
apiVersion: tenancy.x-k8s.io/v1alpha1
kind: ClusterVersion
metadata:
  name: {{ $name }}
spec:
  etcd:
    metadata: {name: etcd}
    service:
      metadata: {name: etcd}
      spec:
        {{- /* Members find each other by name. A lone one gets a ClusterIP, so that the apiserver needs no DNS. */}}
        {{- if $ha }}
        clusterIP: None
        {{- end }}
        selector: {component-name: etcd}
        publishNotReadyAddresses: true
        ports: [{name: client, port: 2379}]
    statefulset:
      metadata: {name: etcd}
      spec:
        replicas: {{ ternary 3 1 $ha }}
        serviceName: etcd
        selector:
          matchLabels: {component-name: etcd}
        template:
          metadata:
            labels: {component-name: etcd}
          spec:
            {{- include "vc.controlPlanePod" (list $ "etcd" $ha) | nindent 12 }}
            containers:
              - name: etcd
                image: {{ .etcd.image | quote }}
                command: [etcd]
                args:
                  - --name=$(POD_NAME)
                  - --data-dir=/var/lib/etcd/data
                  - --listen-client-urls=https://0.0.0.0:2379
                  - --advertise-client-urls=https://{{ ternary "$(POD_NAME).etcd" "etcd" $ha }}:2379
                  - --cert-file=/pki/tls.crt
                  - --key-file=/pki/tls.key
                  - --trusted-ca-file=/pki/ca.crt
                  - --client-cert-auth
                  {{- if $ha }}
                  - --initial-advertise-peer-urls=https://$(POD_NAME).etcd:2380
                  - --listen-peer-urls=https://0.0.0.0:2380
                  {{- else }}
                  - --initial-cluster=etcd-0=https://127.0.0.1:2380
                  - --initial-advertise-peer-urls=https://127.0.0.1:2380
                  - --listen-peer-urls=https://127.0.0.1:2380
                  {{- end }}
                  - --peer-cert-file=/pki/tls.crt
                  - --peer-key-file=/pki/tls.key
                  - --peer-trusted-ca-file=/pki/ca.crt
                  - --peer-client-cert-auth
                  - --listen-metrics-urls=http://0.0.0.0:2381
                  - --enable-grpc-gateway=false
                  # A start reads this many writes into memory, which must fit the limit however large they are.
                  - --snapshot-count=1000
                  {{- range .etcd.extraArgs }}
                  - {{ quote . }}
                  {{- end }}
                env:
                  - name: POD_NAME
                    valueFrom: {fieldRef: {fieldPath: metadata.name}}
                  {{- if $ha }}
                  # The manager makes that ConfigMap while it replaces a member.
                  - name: ETCD_INITIAL_CLUSTER_STATE
                    valueFrom: {configMapKeyRef: {name: etcd-joining, key: state, optional: true}}
                  {{- end }}
                  {{- include "vc.goRuntime" . | nindent 18 }}
                # A full database has to start, or no snapshot could be taken of it.
                startupProbe:
                  httpGet: {path: "/health?exclude=NOSPACE", port: 2381}
                  periodSeconds: 1
                  timeoutSeconds: 5
                  failureThreshold: 600
                # Not /health: it fails on a full database, which no restart mends.
                livenessProbe:
                  tcpSocket: {port: 2381}
                  periodSeconds: 30
                  timeoutSeconds: 15
                resources: {{ include "vc.controlPlaneResources" .etcd.resources }}
                securityContext:
                  {{- include "vc.restricted" . | nindent 18 }}
                volumeMounts:
                  - {name: data, mountPath: /var/lib/etcd}
                  - {name: pki, mountPath: /pki}
            volumes:
              - {name: pki, secret: {secretName: etcd-server}}
        volumeClaimTemplates:
          - metadata: {name: data}
            spec:
              accessModes: [ReadWriteOnce]
              {{- with .etcd.storage.className }}
              storageClassName: {{ quote . }}
              {{- end }}
              resources:
                requests: {storage: {{ quote .etcd.storage.size }}}
  apiServer:
    metadata: {name: apiserver}
    service:
      metadata: {name: apiserver-svc}
      spec:
        type: {{ .apiServer.serviceType }}
        selector: {component-name: apiserver}
        ports: [{name: api, port: 6443}]
    statefulset:
      metadata: {name: apiserver}
      spec:
        replicas: {{ ternary 2 1 $ha }}
        serviceName: apiserver-svc
        selector:
          matchLabels: {component-name: apiserver}
        template:
          metadata:
            labels: {component-name: apiserver}
            {{- if $audits }}
            {{- $rules := (.apiServer.audit).rules | default ($.Files.Get "audit-rules.yaml" | fromYamlArray) }}
            {{- $policy := dict "apiVersion" "audit.k8s.io/v1" "kind" "Policy" "omitStages" (list "RequestReceived") "rules" $rules }}
            # Here, and not in a ConfigMap, so that it is part of the ClusterVersion.
            annotations: {tenancy.x-k8s.io/audit-policy: {{ toJson $policy | quote }}}
            {{- end }}
          spec:
            {{- include "vc.controlPlanePod" (list $ "apiserver" $ha) | nindent 12 }}
            {{- if ne (include "vc.firewall" $ | fromJson).mode "off" }}
            # A tenant can make its apiserver call any address, so it must not run without its firewall.
            initContainers:
              - name: kata-routes-gate
                image: {{ $.Values.syncer.helperImage | default (include "vc.imageName" $) | quote }}
                imagePullPolicy: IfNotPresent
                command: [kata-routes, gate, --wait-for=firewall]
                resources: {{ include "vc.controlPlaneResources" .apiServer.resources }}
                securityContext: {{ include "vc.restricted" . | fromYaml | toJson }}
            {{- end }}
            containers:
              - name: apiserver
                image: {{ .apiServer.image | quote }}
                command: [kube-apiserver]
                args:
                  # An address that its certificate names. The manager fills it in.
                  - --advertise-address=$(VC_SERVICE_IP)
                  - --tls-cert-file=/pki/serving/tls.crt
                  - --tls-private-key-file=/pki/serving/tls.key
                  - --client-ca-file=/pki/serving/ca.crt
                  - --authorization-mode=RBAC
                  {{- if $ha }}
                  - --etcd-servers=https://etcd-0.etcd:2379,https://etcd-1.etcd:2379,https://etcd-2.etcd:2379
                  {{- end }}
                  - --etcd-cafile=/pki/etcd/ca.crt
                  - --etcd-certfile=/pki/etcd/tls.crt
                  - --etcd-keyfile=/pki/etcd/tls.key
                  - --service-account-key-file=/pki/service-account/tls.crt
                  - --service-account-signing-key-file=/pki/service-account/tls.key
                  {{- if not (regexMatch "--service[-_]account[-_]issuer" $ownFlags) }}
                  {{- with ($.Values.serviceAccountIssuer).url }}
                  - --service-account-issuer={{ trimSuffix "/" . }}/$(VC_NAMESPACE)/$(VC_NAME)
                  - --service-account-jwks-uri={{ trimSuffix "/" . }}/$(VC_NAMESPACE)/$(VC_NAME)/openid/v1/jwks
                  {{- else }}
                  - --service-account-issuer=https://$(VC_ISSUER_HOST)
                  {{- end }}
                  {{- end }}
                  {{- if $signsIn }}
                  - --authentication-config=/config/authentication/authentication
                  {{- end }}
                  {{- if $audits }}
                  - --audit-policy-file=/config/audit/policy
                  - --audit-log-path=-
                  {{- end }}
                  - --proxy-client-cert-file=/pki/front-proxy/tls.crt
                  - --proxy-client-key-file=/pki/front-proxy/tls.key
                  - --requestheader-client-ca-file=/pki/front-proxy/ca.crt
                  - --requestheader-allowed-names=front-proxy-client
                  - --requestheader-username-headers=X-Remote-User
                  - --requestheader-group-headers=X-Remote-Group
                  - --requestheader-extra-headers-prefix=X-Remote-Extra-
                  # What may run is the syncer's decision.
                  - --allow-privileged=true
                  - --profiling=false
                  # Until every node has stopped sending it new connections.
                  - --shutdown-delay-duration=5s
                  # Open watches would otherwise hold up every restart.
                  - --shutdown-watch-termination-grace-period=2s
                  - --shutdown-send-retry-after=true
                  {{- range .apiServer.extraArgs }}
                  - {{ quote . }}
                  {{- end }}
                env:
                  # For extraArgs.
                  - name: POD_IP
                    valueFrom: {fieldRef: {fieldPath: status.podIP}}
                  {{- include "vc.goRuntime" . | nindent 18 }}
                ports: [{name: api, containerPort: 6443}]
                startupProbe:
                  httpGet: {scheme: HTTPS, path: /readyz, port: api}
                  periodSeconds: 1
                  timeoutSeconds: 5
                  failureThreshold: 600
                # All replicas share etcd, so a slow one is no reason to refuse connections.
                readinessProbe:
                  httpGet: {scheme: HTTPS, path: "/readyz?exclude=etcd&exclude=etcd-readiness", port: api}
                  periodSeconds: 5
                  timeoutSeconds: 15
                  failureThreshold: 4
                livenessProbe:
                  httpGet: {scheme: HTTPS, path: "/livez?exclude=etcd", port: api}
                  periodSeconds: 30
                  timeoutSeconds: 15
                  failureThreshold: 4
                resources: {{ include "vc.controlPlaneResources" .apiServer.resources }}
                {{- /* The published kube-apiserver has this file capability, and can't be executed without it. */}}
                {{- $capabilities := dict "capabilities" (dict "add" (list "NET_BIND_SERVICE")) }}
                securityContext: {{ include "vc.restricted" . | fromYaml | merge $capabilities | toJson }}
                volumeMounts:
                  - {name: serving, mountPath: /pki/serving}
                  - {name: etcd, mountPath: /pki/etcd}
                  - {name: front-proxy, mountPath: /pki/front-proxy}
                  - {name: service-account, mountPath: /pki/service-account}
                  {{- if $signsIn }}
                  - {name: authentication, mountPath: /config/authentication}
                  {{- end }}
                  {{- if $audits }}
                  - {name: audit, mountPath: /config/audit}
                  {{- end }}
            volumes:
              {{- if $signsIn }}
              - {name: authentication, secret: {secretName: authentication}}
              {{- end }}
              {{- if $audits }}
              - name: audit
                downwardAPI:
                  items: [{path: policy, fieldRef: {fieldPath: "metadata.annotations['tenancy.x-k8s.io/audit-policy']"}}]
              {{- end }}
              - {name: serving, secret: {secretName: apiserver-serving}}
              - {name: etcd, secret: {secretName: etcd-client}}
              - {name: front-proxy, secret: {secretName: front-proxy-client}}
              - {name: service-account, secret: {secretName: serviceaccount-rsa}}
  controllerManager:
    metadata: {name: controller-manager}
    statefulset:
      metadata: {name: controller-manager}
      spec:
        replicas: {{ ternary 2 1 $ha }}
        serviceName: controller-manager
        selector:
          matchLabels: {component-name: controller-manager}
        template:
          metadata:
            labels:
              component-name: controller-manager
              {{- if $trustsNodes }}
              tenancy.x-k8s.io/trusts-nodes: "true"
              {{- end }}
          spec:
            {{- include "vc.controlPlanePod" (list $ "controller-manager" $ha) | nindent 12 }}
            containers:
              - name: controller-manager
                image: {{ .controllerManager.image | quote }}
                command: [kube-controller-manager]
                args:
                  - --kubeconfig=/kubeconfig/controller-manager-kubeconfig
                  - --use-service-account-credentials=true
                  - --service-account-private-key-file=/pki/service-account/tls.key
                  - --root-ca-file=/pki/root/tls.crt
                  - --cluster-signing-cert-file=/pki/root/tls.crt
                  - --cluster-signing-key-file=/pki/root/tls.key
                  # The super cluster binds, attaches and expands volumes.
                  - --controllers=*,-persistentvolume-binder,-attachdetach,-persistentvolume-expander
                  # A lone one needs no Lease, which would write to etcd every two seconds.
                  - --leader-elect={{ $ha }}
                  # At the default of 20 a second, making the controllers' ServiceAccounts takes seconds.
                  - --kube-api-qps=200
                  - --kube-api-burst=400
                  - --profiling=false
                  {{- if $trustsNodes }}
                  # The super cluster judges nodes. So virtual ones need no Leases, and outlast an absent syncer.
                  - --node-monitor-grace-period=876000h
                  {{- end }}
                  {{- range .controllerManager.extraArgs }}
                  - {{ quote . }}
                  {{- end }}
                env:
                  {{- include "vc.goRuntime" . | nindent 18 }}
                {{- include "vc.healthzProbes" 10257 | nindent 16 }}
                resources: {{ include "vc.controlPlaneResources" .controllerManager.resources }}
                securityContext:
                  {{- include "vc.restricted" . | nindent 18 }}
                volumeMounts:
                  - {name: kubeconfig, mountPath: /kubeconfig}
                  - {name: root, mountPath: /pki/root}
                  - {name: service-account, mountPath: /pki/service-account}
            volumes:
              - {name: kubeconfig, secret: {secretName: controller-manager-kubeconfig}}
              - {name: root, secret: {secretName: root-ca}}
              - {name: service-account, secret: {secretName: serviceaccount-rsa}}
  {{- $scheduler := .scheduler | default dict }}
  scheduler:
    metadata: {name: scheduler}
    statefulset:
      metadata: {name: scheduler}
      spec:
        replicas: {{ ternary 2 1 $ha }}
        serviceName: scheduler
        selector:
          matchLabels: {component-name: scheduler}
        template:
          metadata:
            labels: {component-name: scheduler}
          spec:
            {{- include "vc.controlPlanePod" (list $ "scheduler" $ha) | nindent 12 }}
            containers:
              - name: scheduler
                image: {{ $scheduler.image | default (splitList "@" .apiServer.image | first | replace "kube-apiserver" "kube-scheduler") | quote }}
                command: [kube-scheduler]
                args:
                  - --kubeconfig=/kubeconfig/scheduler-kubeconfig
                  - --leader-elect={{ $ha }}
                  - --profiling=false
                  {{- range $scheduler.extraArgs }}
                  - {{ quote . }}
                  {{- end }}
                env:
                  {{- include "vc.goRuntime" . | nindent 18 }}
                {{- include "vc.healthzProbes" 10259 | nindent 16 }}
                resources: {{ include "vc.controlPlaneResources" $scheduler.resources }}
                securityContext:
                  {{- include "vc.restricted" . | nindent 18 }}
                volumeMounts:
                  - {name: kubeconfig, mountPath: /kubeconfig}
            volumes:
              - {name: kubeconfig, secret: {secretName: scheduler-kubeconfig}}
{{- end }}
{{- end }}
{{- end }}
