# The operator for every namespace, with the chart's default values. Apply crds/ first.
# Written by `make generate` from charts/flowgen.
apiVersion: v1
kind: Namespace
metadata:
  name: flowgen-system
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: flowgen-operator
  namespace: "flowgen-system"
  labels:
    app.kubernetes.io/name: flowgen-operator
    app.kubernetes.io/part-of: flowgen
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: flowgen-operator
  labels:
    app.kubernetes.io/name: flowgen-operator
    app.kubernetes.io/part-of: flowgen
rules:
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
---
# Kubernetes adds these rules to `view`, and through it to `edit` and `admin`.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: flowgen-view-flowgen-system
  labels:
    app.kubernetes.io/name: flowgen-operator
    app.kubernetes.io/part-of: flowgen
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [flowgen.io]
    resources: [flows, flows/status, flows/scale]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: flowgen-operator
  labels:
    app.kubernetes.io/name: flowgen-operator
    app.kubernetes.io/part-of: flowgen
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: flowgen-operator}
subjects:
  - {kind: ServiceAccount, name: flowgen-operator, namespace: "flowgen-system"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: flowgen-operator-lease
  namespace: "flowgen-system"
  labels:
    app.kubernetes.io/name: flowgen-operator
    app.kubernetes.io/part-of: flowgen
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [flowgen-operator]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: flowgen-operator-lease
  namespace: "flowgen-system"
  labels:
    app.kubernetes.io/name: flowgen-operator
    app.kubernetes.io/part-of: flowgen
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: flowgen-operator-lease}
subjects:
  - {kind: ServiceAccount, name: flowgen-operator, namespace: "flowgen-system"}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: flowgen-operator
  namespace: "flowgen-system"
  labels:
    app.kubernetes.io/name: flowgen-operator
    app.kubernetes.io/part-of: flowgen
spec:
  # However many pods there are, in a rollout too, only the one that holds the Lease works.
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/name: flowgen-operator}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: flowgen-operator
        app.kubernetes.io/part-of: flowgen
    spec:
      serviceAccountName: flowgen-operator
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: operator
          image: "flowgen-operator:dev"
          imagePullPolicy: IfNotPresent
          env:
            - name: FLOWGEN_WORKER_IMAGE
              value: "flowgen-worker:dev"
            - name: FLOWGEN_WORKER_DEFAULTS
              value: |-
                imagePullPolicy: IfNotPresent
                resources:
                  requests:
                    cpu: 100m
                    memory: 128Mi
            - name: FLOWGEN_APP_DEFAULTS
              value: '{}'
            - name: FLOWGEN_RESYNC
              value: "60s"
            - name: FLOWGEN_CHECK_TIMEOUT
              value: "30s"
            - name: FLOWGEN_CHECK_MEMORY
              value: "768"
            - name: FLOWGEN_LEASE_NAMESPACE
              valueFrom:
                fieldRef: {apiVersion: v1, fieldPath: metadata.namespace}
            - name: FLOWGEN_HEALTH_HOST
              value: 0.0.0.0
          ports:
            - {name: health, containerPort: 8081, protocol: TCP}
          startupProbe:
            httpGet: {path: /livez, port: health}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 120
          readinessProbe:
            httpGet: {path: /readyz, port: health}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /livez, port: health}
            timeoutSeconds: 5
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            limits:
              memory: 1Gi
            requests:
              cpu: 50m
              memory: 192Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
