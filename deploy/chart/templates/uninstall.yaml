{{- define "vc.uninstallHook" -}}
name: kata-routes-uninstall
namespace: {{ .Release.Namespace }}
annotations:
  helm.sh/hook: pre-delete
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end -}}
# The firewall's rules outlive its daemon, so the daemons have to remove them before they go.
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "vc.uninstallHook" . | nindent 2 }}
{{- with .Values.imagePullSecrets }}
imagePullSecrets: {{ toJson . }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "vc.uninstallHook" . | nindent 2 }}
rules:
  - {apiGroups: [apps], resources: [daemonsets], resourceNames: [kata-routes], verbs: [get, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "vc.uninstallHook" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: kata-routes-uninstall}
subjects:
  - {kind: ServiceAccount, name: kata-routes-uninstall, namespace: {{ .Release.Namespace }}}
---
apiVersion: batch/v1
kind: Job
metadata: {{- include "vc.uninstallHook" . | nindent 2 }}
    helm.sh/hook-weight: "1"
spec:
  backoffLimit: 2
  template:
    metadata:
      labels: {{- include "vc.selector" "kata-routes-uninstall" | nindent 8 }}
    spec:
      serviceAccountName: kata-routes-uninstall
      restartPolicy: Never
      nodeSelector: {{ include "vc.onLinux" .Values.manager.nodeSelector }}
      tolerations: {{ toJson .Values.manager.tolerations }}
      containers:
        - name: uninstall
          image: {{ include "vc.imageName" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [kata-routes, uninstall, --namespace, {{ quote .Release.Namespace }}]
          resources:
            requests: {cpu: 10m, memory: 16Mi}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext: {{- include "vc.restricted" . | nindent 12 }}
