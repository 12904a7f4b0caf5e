{{- /* A release with neither the CRD nor the whole cluster may be installed by someone who cannot make a ClusterRole. */}}
{{- if or .Values.crd.install (not .Values.namespaces) -}}
# Kubernetes adds these rules to `view`, and through it to `edit` and `admin`.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: flowgen-view-{{ .Release.Namespace }}
  labels: {{- include "flowgen.labels" "flowgen-operator" | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [flowgen.io]
    resources: [flows, flows/status, flows/scale]
    verbs: [get, list, watch]
{{- end }}
