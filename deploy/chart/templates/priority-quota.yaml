{{- $classes := list }}
{{- range list .Values.vnAgent.priorityClassName (include "vc.firewall" . | fromJson).priorityClassName }}
{{- if hasPrefix "system-" (toString .) }}
{{- $classes = append $classes . }}
{{- end }}
{{- end }}
{{- with $classes }}
# GKE admits the system's PriorityClasses only in a namespace that has a quota for them. It is not meant as a limit.
apiVersion: v1
kind: ResourceQuota
metadata: {name: vc-critical-pods, namespace: {{ $.Release.Namespace }}}
spec:
  hard: {pods: 1M}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: {{ uniq . | toJson }}}
{{- end }}
