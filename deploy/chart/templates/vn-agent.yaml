{{- $agent := .Values.vnAgent }}
{{- include "vc.serviceAccount" (list . "vn-agent") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: vn-agent
rules:
  - {apiGroups: [tenancy.x-k8s.io], resources: [virtualclusters], verbs: [list, watch]}
  - {apiGroups: [""], resources: [namespaces, pods], verbs: [list, watch]}
  - {apiGroups: [certificates.k8s.io], resources: [certificatesigningrequests], verbs: [create, get]}
  {{- if ne $agent.upstream "apiserver" }}
  # The kubelet has no narrower permission for exec, attach, port-forward and logs.
  - {apiGroups: [""], resources: [nodes/proxy], verbs: [get, create]}
  - {apiGroups: [""], resources: [nodes/stats, nodes/metrics], verbs: [get]}
  {{- end }}
  {{- if ne $agent.upstream "kubelet" }}
  - {apiGroups: [""], resources: [pods/exec, pods/attach, pods/portforward], verbs: [get, create]}
  - {apiGroups: [""], resources: [pods/log, nodes/proxy], verbs: [get]}
  {{- end }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: vn-agent
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "vc.selector" "vn-agent" | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "vc.selector" "vn-agent" | nindent 6 }}
  # The new agent shares the port with the old one before that one is stopped.
  updateStrategy:
    rollingUpdate: {maxSurge: 25%, maxUnavailable: 0}
  template:
    metadata:
      labels:
        {{- include "vc.selector" "vn-agent" | nindent 8 }}
    spec:
      serviceAccountName: vn-agent
      hostNetwork: true
      terminationGracePeriodSeconds: {{ add $agent.drainSeconds 15 }}
      priorityClassName: {{ quote $agent.priorityClassName }}
      nodeSelector: {{ toJson $agent.nodeSelector }}
      tolerations: {{ toJson $agent.tolerations }}
      containers:
        # It declares no ports: on the host network they would become host ports, and keep its successor off the node.
        - name: vn-agent
          image: {{ include "vc.imageName" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [vn-agent]
          args:
            {{- include "vc.logFlags" . | nindent 12 }}
            - --ready-file=/run/vn-agent/ready
            - --bind-address=$(NODE_IP)
            - --upstream={{ $agent.upstream }}
            - --kubelet-address=$(NODE_IP)
            - --kubelet-port={{ int $agent.kubelet.port }}
            {{- if $agent.kubelet.insecure }}
            - --kubelet-insecure-tls
            {{- else if $agent.kubelet.caFile }}
            - --kubelet-certificate-authority=/etc/kubelet-ca.crt
            {{- end }}
            {{- if eq $agent.kubelet.verify "nodeName" }}
            - --kubelet-server-name=$(NODE_NAME)
            {{- else if ne $agent.kubelet.verify "address" }}
            {{- fail "vnAgent.kubelet.verify must be address or nodeName" }}
            {{- end }}
            {{- if .Values.kataRoutes.enabled }}
            - --kata-routes-socket=/run/kata-routes-forward/forward.sock
            {{- end }}
            - --max-sessions={{ int $agent.limits.sessions }}
            - --max-sessions-per-second={{ int $agent.limits.sessionsPerSecond }}
            - --max-mib-per-second={{ int $agent.limits.mibPerSecond }}
            - --meter-interval=30s
            - --drain-timeout={{ int $agent.drainSeconds }}s
            {{- if $agent.recording.hostPath }}
            - --recording-dir=/recordings
            - --max-recording-mib={{ int $agent.recording.maxMib }}
            {{- end }}
            {{- range $agent.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - name: NODE_IP
              valueFrom: {fieldRef: {fieldPath: status.hostIP}}
          # The previous agent would answer a probe of the shared port for this one.
          startupProbe:
            exec: {command: [vn-agent, --probe=/run/vn-agent/ready]}
            periodSeconds: 2
            timeoutSeconds: 10
            failureThreshold: 300
          livenessProbe:
            httpGet: {host: 127.0.0.1, path: /healthz, port: 10551}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {host: 127.0.0.1, path: /readyz, port: 10551}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 5
          resources: {{ toJson $agent.resources }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            {{- include "vc.restricted" . | nindent 12 }}
          volumeMounts:
            - {name: run, mountPath: /run/vn-agent}
            {{- if .Values.kataRoutes.enabled }}
            - {name: kata-routes, mountPath: /run/kata-routes-forward, readOnly: true}
            {{- end }}
            {{- if $agent.kubelet.caFile }}
            - {name: kubelet-ca, mountPath: /etc/kubelet-ca.crt, readOnly: true}
            {{- end }}
            {{- if $agent.recording.hostPath }}
            - {name: recordings, mountPath: /recordings}
            {{- end }}
      volumes:
        - {name: run, emptyDir: {}}
        {{- if .Values.kataRoutes.enabled }}
        # The folder, because a daemon that restarts makes a new socket. Its debugging socket is elsewhere.
        - {name: kata-routes, hostPath: {path: /run/kata-routes-forward, type: DirectoryOrCreate}}
        {{- end }}
        {{- with $agent.kubelet.caFile }}
        - {name: kubelet-ca, hostPath: {path: {{ quote . }}, type: File}}
        {{- end }}
        {{- with $agent.recording.hostPath }}
        - {name: recordings, hostPath: {path: {{ quote . }}, type: Directory}}
        {{- end }}
