{{- /* The daemon runs even with the firewall off and no routes: it removes old rules, and opens older pods' gates. */}}
{{- $firewall := include "vc.firewall" . | fromJson }}
{{- with .Values.kataRoutes }}
{{- range .iptablesRuntimeClasses }}
{{- if and $.Values.kataRoutes.enabled (not (has . $.Values.kataRoutes.runtimeClasses)) }}
{{- fail (printf "kataRoutes.iptablesRuntimeClasses names %s, which is not among kataRoutes.runtimeClasses" .) }}
{{- end }}
{{- end }}
{{- include "vc.serviceAccount" (list $ "kata-routes") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kata-routes
rules:
  - {apiGroups: [""], resources: [namespaces, nodes, pods, services], verbs: [list, watch]}
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch]}
  - {apiGroups: [networking.k8s.io], resources: [networkpolicies, servicecidrs], verbs: [list, watch]}
  - {apiGroups: [tenancy.x-k8s.io], resources: [virtualclusters], verbs: [list, watch]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
{{- if and .enabled (not .tlsSecret) }}
---
# Guest images hold this CA, so it is made once and outlives the release. Its key is thrown away.
apiVersion: v1
kind: Secret
metadata:
  name: kata-routes-tls
  namespace: {{ $.Release.Namespace }}
  annotations: {helm.sh/resource-policy: keep}
type: kubernetes.io/tls
{{- with lookup "v1" "Secret" $.Release.Namespace "kata-routes-tls" }}
data: {{ toJson .data }}
{{- else }}
{{- $ca := genCA "kata-routes-ca" 3650 }}
{{- $node := genSignedCert "kata-routes" nil (list "kata-routes") 3650 $ca }}
data:
  ca.crt: {{ b64enc $ca.Cert }}
  tls.crt: {{ b64enc $node.Cert }}
  tls.key: {{ b64enc $node.Key }}
{{- end }}
{{- end }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: kata-routes
  namespace: {{ $.Release.Namespace }}
  labels:
    {{- include "vc.selector" "kata-routes" | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "vc.selector" "kata-routes" | nindent 6 }}
  updateStrategy:
    rollingUpdate: {maxUnavailable: 10%}
  template:
    metadata:
      labels:
        {{- include "vc.selector" "kata-routes" | nindent 8 }}
    spec:
      serviceAccountName: kata-routes
      priorityClassName: {{ quote $firewall.priorityClassName }}
      hostNetwork: true
      nodeSelector: {{ merge (dict "kubernetes.io/os" "linux") $firewall.nodeSelector | toJson }}
      tolerations: {{ concat $firewall.tolerations (.tolerations | default list) | uniq | toJson }}
      containers:
        - name: kata-routes
          {{- include "vc.container" $ | nindent 10 }}
          command: [kata-routes, node]
          args:
            {{- include "vc.logFlags" $ | nindent 12 }}
            - --firewall={{ $firewall.mode }}
            - --routes={{ .enabled }}
            {{- if .enabled }}
            - --forward-socket=/run/kata-routes-forward/forward.sock
            {{- end }}
            - --runtime-classes={{ join "," .runtimeClasses }}
            {{- with .iptablesRuntimeClasses }}
            - --iptables-runtime-classes={{ join "," . }}
            {{- end }}
            {{- if .serviceCIDRs }}
            - --service-cidrs={{ join "," .serviceCIDRs }}
            {{- else if $.Values.manager.serviceCidr }}
            - --more-service-cidrs={{ $.Values.manager.serviceCidr }}
            {{- end }}
            - --cri-socket=/run/cri/{{ base .criSocket }}
            - --scan-interval={{ .scanInterval }}
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
          ports: [{name: admin, containerPort: 10561}]
          resources: {{ toJson .resources }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            # The runtime's sockets are root's, and a rootless hypervisor's are another user's.
            runAsUser: 0
            # The firewall enters sandboxes' network namespaces, writes rules there and sends a frame to open a gate.
            capabilities: {drop: [ALL], add: [DAC_OVERRIDE, NET_ADMIN, NET_RAW, SYS_ADMIN]}
            seLinuxOptions: {{ toJson $firewall.seLinuxOptions }}
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            # The runtimes' default profiles forbid AF_VSOCK.
            seccompProfile: {type: Unconfined}
          volumeMounts:
            - {name: debug, mountPath: /run/kata-routes}
            - {name: cri, mountPath: /run/cri, readOnly: true, mountPropagation: HostToContainer}
            - {name: netns, mountPath: {{ quote $firewall.netnsDir }}, readOnly: true, mountPropagation: HostToContainer}
            {{- if .enabled }}
            - {name: tls, mountPath: /etc/kata-routes/tls, readOnly: true}
            - {name: forward, mountPath: /run/kata-routes-forward}
            - {name: rust-shims, mountPath: /run/kata, readOnly: true, mountPropagation: HostToContainer}
            - {name: go-shims, mountPath: /run/vc, readOnly: true, mountPropagation: HostToContainer}
            {{- if .rootless }}
            - {name: rootless, mountPath: /run/user, readOnly: true, mountPropagation: HostToContainer}
            {{- end }}
            {{- end }}
      volumes:
        - {name: debug, hostPath: {path: /run/kata-routes, type: DirectoryOrCreate}}
        # The folder, because a runtime that restarts makes a new socket.
        - {name: cri, hostPath: {path: {{ dir .criSocket | quote }}, type: Directory}}
        - {name: netns, hostPath: {path: {{ quote $firewall.netnsDir }}, type: DirectoryOrCreate}}
        {{- if .enabled }}
        - {name: tls, secret: {secretName: {{ .tlsSecret | default "kata-routes-tls" | quote }}}}
        - {name: forward, hostPath: {path: /run/kata-routes-forward, type: DirectoryOrCreate}}
        - {name: rust-shims, hostPath: {path: /run/kata, type: DirectoryOrCreate}}
        - {name: go-shims, hostPath: {path: /run/vc, type: DirectoryOrCreate}}
        {{- if .rootless }}
        - {name: rootless, hostPath: {path: /run/user, type: DirectoryOrCreate}}
        {{- end }}
        {{- end }}
{{- end }}
