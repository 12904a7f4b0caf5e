{{- define "flowgen.natsConfig" -}}
port: 4222
http_port: 8222
jetstream {
  store_dir: /data
  # The default is a share of the node's memory, not of the pod's.
  max_memory_store: 256MB
}
{{- if include "flowgen.natsHasAccounts" . }}
{{ include "flowgen.natsAccounts" . }}
{{- else }}
# The file that workers log in with. As an item of `users`, one that names no user stops the server instead of opening it.
authorization {
  users: [
    {
      include login/login.json
    }
  ]
}
{{- end }}
{{- with .Values.nats.config }}
{{ . }}
{{- end }}
{{- end }}

{{- if and .Values.nats.accounts (not .Values.nats.enabled) }}
{{- fail "nats.accounts needs nats.enabled. On a server of your own, put each account's login into its namespace's cache.secret." }}
{{- end }}

{{- if .Values.nats.enabled }}
{{- include "flowgen.checkLogins" . }}
{{- $hasAccounts := include "flowgen.natsHasAccounts" . }}
{{- $nats := .Values.nats -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: flowgen-nats
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "flowgen.labels" "flowgen-nats" | nindent 4 }}
  {{- if $hasAccounts }}
  annotations: {flowgen.io/accounts: "true"}
  {{- end }}
data:
  nats.conf: | {{- include "flowgen.natsConfig" . | nindent 4 }}
---
apiVersion: v1
kind: Service
metadata:
  name: flowgen-nats
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "flowgen.labels" "flowgen-nats" | nindent 4 }}
spec:
  selector: {app.kubernetes.io/name: flowgen-nats}
  ports:
    - {name: nats, port: 4222, targetPort: nats, protocol: TCP}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: flowgen-nats
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "flowgen.labels" "flowgen-nats" | nindent 4 }}
spec:
  replicas: 1
  serviceName: flowgen-nats
  # Otherwise a pod that cannot start would hold up the upgrade that mends it.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app.kubernetes.io/name: flowgen-nats}
  template:
    metadata:
      labels: {{- include "flowgen.labels" "flowgen-nats" | nindent 8 }}
      annotations:
        flowgen.io/config-hash: {{ include "flowgen.natsConfig" . | sha256sum | quote }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        # The official image names no user.
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      {{- include "flowgen.placement" (list . $nats) }}
      {{- if and $hasAccounts $nats.persistence.enabled }}
      initContainers:
        - name: move-to-account
          image: {{ quote $nats.image }}
          imagePullPolicy: IfNotPresent
          command: [sh, -c, {{ .Files.Get "files/move-to-account.sh" | replace "$" "$$" | toJson }}, sh]
          args: [/etc/nats/nats.conf, /data/jetstream]
          terminationMessagePolicy: FallbackToLogsOnError
          {{- with $nats.resources }}
          resources: {{- toYaml . | nindent 12 }}
          {{- end }}
          securityContext: {{- include "flowgen.containerSecurity" . | nindent 12 }}
          volumeMounts:
            - {name: config, mountPath: /etc/nats, readOnly: true}
            - {name: data, mountPath: /data}
      {{- end }}
      containers:
        - name: nats
          image: {{ quote $nats.image }}
          imagePullPolicy: IfNotPresent
          args: [--config, /etc/nats/nats.conf]
          ports:
            - {name: nats, containerPort: 4222, protocol: TCP}
            - {name: monitor, containerPort: 8222, protocol: TCP}
          # Only this probe waits for the streams, which take a while to recover when they are large.
          startupProbe:
            {{- if $hasAccounts }}
            # Plain /healthz fails over the data of an account that is no longer listed.
            httpGet: {path: "/healthz?js-server-only=true", port: monitor}
            {{- else }}
            httpGet: {path: /healthz, port: monitor}
            {{- end }}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 900
          readinessProbe:
            httpGet: {path: "/healthz?js-server-only=true", port: monitor}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: "/healthz?js-server-only=true", port: monitor}
            timeoutSeconds: 5
            failureThreshold: 6
          terminationMessagePolicy: FallbackToLogsOnError
          {{- with $nats.resources }}
          resources: {{- toYaml . | nindent 12 }}
          {{- end }}
          securityContext: {{- include "flowgen.containerSecurity" . | nindent 12 }}
          volumeMounts:
            - {name: config, mountPath: /etc/nats, readOnly: true}
            - {name: data, mountPath: /data}
      volumes:
        - name: config
          projected:
            sources:
              - configMap: {name: flowgen-nats}
              - secret:
                  name: {{ quote .Values.cache.secret }}
                  items:
                    - {key: login.json, path: login/login.json}
              {{- range $nats.accounts }}
              - secret:
                  name: flowgen-nats-{{ . }}
                  items:
                    - {key: login.json, path: accounts/{{ . }}/login.json}
              {{- end }}
  {{- if not $nats.persistence.enabled }}
        - {name: data, emptyDir: {}}
  {{- else }}
  # Written as the API server stores it, which Argo CD would otherwise show as a difference.
  volumeClaimTemplates:
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        volumeMode: Filesystem
        {{- with $nats.persistence.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ quote $nats.persistence.size }}}
  {{- end }}
{{- end }}
