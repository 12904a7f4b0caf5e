{{- /* `helm upgrade --reuse-values` from a release without this section leaves it unset. */}}
{{- if (.Values.networkPolicy).enabled -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: flowgen-operator
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "flowgen.labels" "flowgen-operator" | nindent 4 }}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: flowgen-operator}
  policyTypes: [Ingress]
  ingress:
    - ports:
        - {port: 8081, protocol: TCP}
      {{- with .Values.networkPolicy.metricsFrom }}
      from: {{- toYaml . | nindent 8 }}
      {{- end }}
{{- if .Values.nats.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: flowgen-nats
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "flowgen.labels" "flowgen-nats" | nindent 4 }}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: flowgen-nats}
  policyTypes: [Ingress]
  # Only the port that asks for a login. A policy never keeps out the probes of a pod's own node.
  ingress:
    - ports:
        - {port: 4222, protocol: TCP}
{{- end }}
{{- end }}
