{{- with .Values.kataRoutes }}
{{- if .enabled }}
{{- range .iptablesRuntimeClasses }}
{{- if not (has . $.Values.kataRoutes.runtimeClasses) }}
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
  - {apiGroups: [networking.k8s.io], resources: [servicecidrs], verbs: [list, watch]}
  - {apiGroups: [tenancy.x-k8s.io], resources: [virtualclusters], verbs: [list, watch]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
{{- if not .tlsSecret }}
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
  template:
    metadata:
      labels:
        {{- include "vc.selector" "kata-routes" | nindent 8 }}
    spec:
      serviceAccountName: kata-routes
      priorityClassName: system-node-critical
      hostNetwork: true
      nodeSelector: {{ toJson .nodeSelector }}
      tolerations: {{ toJson .tolerations }}
      containers:
        - name: kata-routes
          {{- include "vc.container" $ | nindent 10 }}
          command: [kata-routes, node]
          args:
            {{- include "vc.logFlags" $ | nindent 12 }}
            - --runtime-classes={{ join "," .runtimeClasses }}
            {{- with .iptablesRuntimeClasses }}
            - --iptables-runtime-classes={{ join "," . }}
            {{- end }}
            {{- with .serviceCIDRs }}
            - --service-cidrs={{ join "," . }}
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
            capabilities: {drop: [ALL], add: [DAC_OVERRIDE]}
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            # The runtimes' default profiles forbid AF_VSOCK.
            seccompProfile: {type: Unconfined}
          volumeMounts:
            - {name: tls, mountPath: /etc/kata-routes/tls, readOnly: true}
            - {name: debug, mountPath: /run/kata-routes}
            - {name: cri, mountPath: /run/cri, readOnly: true, mountPropagation: HostToContainer}
            - {name: rust-shims, mountPath: /run/kata, readOnly: true, mountPropagation: HostToContainer}
            - {name: go-shims, mountPath: /run/vc, readOnly: true, mountPropagation: HostToContainer}
      volumes:
        - {name: tls, secret: {secretName: {{ .tlsSecret | default "kata-routes-tls" | quote }}}}
        - {name: debug, hostPath: {path: /run/kata-routes, type: DirectoryOrCreate}}
        # The folder, because a runtime that restarts makes a new socket.
        - {name: cri, hostPath: {path: {{ dir .criSocket | quote }}, type: Directory}}
        - {name: rust-shims, hostPath: {path: /run/kata, type: DirectoryOrCreate}}
        - {name: go-shims, hostPath: {path: /run/vc, type: DirectoryOrCreate}}
{{- end }}
{{- end }}
