{{- if .Values.podMonitor.enabled -}}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: flowgen-workers
  namespace: {{ quote .Release.Namespace }}
  labels: {{- merge (include "flowgen.labels" "flowgen-worker" | fromYaml) (.Values.podMonitor.labels | default dict) | toYaml | nindent 4 }}
spec:
  namespaceSelector:
    {{- with .Values.namespaces }}
    matchNames: {{ toJson . }}
    {{- else }}
    any: true
    {{- end }}
  selector:
    matchLabels: {app.kubernetes.io/name: flowgen-worker}
  # The Flow's own name. The label `flow` differs from it if `spec.flow.name` is set.
  podTargetLabels: [flowgen.io/flow]
  podMetricsEndpoints:
    - port: health
      path: /metrics
      interval: {{ quote .Values.podMonitor.interval }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: flowgen-operator
  namespace: {{ quote .Release.Namespace }}
  labels: {{- merge (include "flowgen.labels" "flowgen-operator" | fromYaml) (.Values.podMonitor.labels | default dict) | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: flowgen-operator}
  podMetricsEndpoints:
    - port: health
      path: /metrics
      interval: {{ quote .Values.podMonitor.interval }}
{{- end }}
