{{- $operator := .Values.operator -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: flowgen-operator
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "flowgen.labels" "flowgen-operator" | nindent 4 }}
spec:
  # However many pods there are, in a rollout too, only the one that holds the Lease works.
  replicas: {{ int $operator.replicas }}
  selector:
    matchLabels: {app.kubernetes.io/name: flowgen-operator}
  template:
    metadata:
      labels: {{- merge (include "flowgen.labels" "flowgen-operator" | fromYaml) ($operator.podLabels | default dict) | toYaml | nindent 8 }}
      {{- with $operator.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: flowgen-operator
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      {{- include "flowgen.placement" (list . $operator) }}
      containers:
        - name: operator
          image: {{ quote .Values.images.operator }}
          imagePullPolicy: {{ .Values.images.pullPolicy }}
          env:
            - name: FLOWGEN_WORKER_IMAGE
              value: {{ quote .Values.images.worker }}
            - name: FLOWGEN_WORKER_DEFAULTS
              value: {{ include "flowgen.literal" (include "flowgen.workerDefaults" .) | indent 14 | trim }}
            - name: FLOWGEN_APP_DEFAULTS
              value: {{ include "flowgen.literal" (include "flowgen.appDefaults" .) | indent 14 | trim }}
            {{- with .Values.namespaces }}
            - name: FLOWGEN_NAMESPACES
              value: {{ join "," . | quote }}
            {{- end }}
            {{- with (.Values.rollout | default dict).maxConcurrent }}
            - name: FLOWGEN_ROLLOUT_MAX_CONCURRENT
              value: {{ int . | quote }}
            {{- end }}
            {{- with .Values.nats.accounts }}
            - name: FLOWGEN_NATS_ACCOUNTS
              value: {{ join "," . | quote }}
            {{- end }}
            - name: FLOWGEN_RESYNC
              value: {{ quote $operator.resync }}
            - name: FLOWGEN_CHECK_TIMEOUT
              value: {{ quote $operator.checkTimeout }}
            - name: FLOWGEN_CHECK_MEMORY
              value: {{ int $operator.checkMemoryMiB | quote }}
            - name: FLOWGEN_LEASE_NAMESPACE
              valueFrom:
                fieldRef: {apiVersion: v1, fieldPath: metadata.namespace}
            - name: FLOWGEN_HEALTH_HOST
              value: 0.0.0.0
            {{- with $operator.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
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
          {{- with $operator.resources }}
          resources: {{- toYaml . | nindent 12 }}
          {{- end }}
          securityContext: {{- include "flowgen.containerSecurity" . | nindent 12 }}
