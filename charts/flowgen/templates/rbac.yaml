{{- define "flowgen.rules" -}}
- apiGroups: [flowgen.io]
  resources: [flows]
  verbs: [get, list, watch]
- apiGroups: [flowgen.io]
  resources: [flows/status]
  verbs: [patch]
# Needed to name a Flow as the owner of an object. The operator sets no finalizer.
- apiGroups: [flowgen.io]
  resources: [flows/finalizers]
  verbs: [update]
- apiGroups: [""]
  resources: [configmaps, services]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [apps]
  resources: [deployments]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [batch]
  resources: [jobs, cronjobs]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [policy]
  resources: [poddisruptionbudgets]
  verbs: [get, list, watch, create, patch, delete]
# Each Flow's workers get an account, and a Role for their state objects. Kubernetes lets the operator grant only
# rights that it has itself.
- apiGroups: [""]
  resources: [serviceaccounts]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [rbac.authorization.k8s.io]
  resources: [roles, rolebindings]
  verbs: [get, list, watch, create, patch, delete]
# To tell why a pod does not come up, and which workers' reports still count.
- apiGroups: [""]
  resources: [pods]
  verbs: [get, list, watch]
- apiGroups: [""]
  resources: [events]
  verbs: [list, create, patch]
- apiGroups: [events.k8s.io]
  resources: [events]
  verbs: [create, patch]
# To tell which revisions still have pods.
- apiGroups: [apps]
  resources: [replicasets]
  verbs: [list]
{{- end }}

{{- define "flowgen.leaseRules" -}}
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [create]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [flowgen-operator]
  verbs: [get, update]
{{- end }}

{{- /* A role and its binding to the operator. Without a namespace they are the whole cluster's. */}}
{{- define "flowgen.grant" }}
{{- $kind := empty .namespace | ternary "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ .name }}
  {{- with .namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- include "flowgen.labels" "flowgen-operator" | nindent 4 }}
rules: {{- include .rules . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ .name }}
  {{- with .namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- include "flowgen.labels" "flowgen-operator" | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ .name }}}
subjects:
  - {kind: ServiceAccount, name: flowgen-operator, namespace: {{ quote .home }}}
{{- end -}}

apiVersion: v1
kind: ServiceAccount
metadata:
  name: flowgen-operator
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "flowgen.labels" "flowgen-operator" | nindent 4 }}
{{- $home := .Release.Namespace }}
{{- range .Values.namespaces | default (list "") }}
{{- include "flowgen.grant" (dict "name" "flowgen-operator" "rules" "flowgen.rules" "namespace" . "home" $home) }}
{{- end }}
{{- include "flowgen.grant" (dict "name" "flowgen-operator-lease" "rules" "flowgen.leaseRules" "namespace" $home "home" $home) }}
