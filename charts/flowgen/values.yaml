# No image is published. These are the names that `make image` gives by default.
images:
  operator: flowgen-operator:dev
  # Changing it rolls every Flow that names no image of its own.
  # flowgen-worker-slim:dev is the same without the extras.
  worker: flowgen-worker:dev
  pullPolicy: IfNotPresent
  # Names of registry logins. Each must exist in the release's namespace and in every namespace with Flows.
  pullSecrets: []

# The namespaces whose Flows are run; they must exist. With none listed, the operator has rights in the whole cluster.
namespaces: []

crd:
  # False if someone else applies crds/.
  install: true

operator:
  # One works, and the others wait for its Lease.
  replicas: 1
  # How often every Flow is reconciled, changed or not.
  resync: 60s
  # The limits of the child process that checks a Flow. The memory limit below must leave room for it.
  checkTimeout: 30s
  checkMemoryMiB: 768
  resources:
    requests: {cpu: 50m, memory: 192Mi}
    limits: {memory: 1Gi}
  env: []
  podLabels: {}
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""

rollout:
  # How many Flows take a new worker image or new defaults at a time; 0 for all. The first that fails halts the rest.
  maxConcurrent: 0

# A default `spec.worker` for every Flow. A change rolls them all.
workerDefaults:
  resources:
    requests: {cpu: 100m, memory: 128Mi}
    # Recommended. Without a limit, one Flow can take its node's memory. Workers size their buffers by it.
    # limits: {memory: 512Mi}

# A default `spec.config` for every Flow. A change rolls them all.
appDefaults: {}

# With `cache.url` or `nats.enabled`, Flows keep their state in NATS instead of ConfigMaps.
cache:
  # A JetStream server that you already run.
  url: ""
  # The Secret with the login, as `login.json`. You create it in each namespace; "" if the server wants no login.
  secret: flowgen-nats

nats:
  # One JetStream server, which accepts the user and password in the Secret `cache.secret` of the release's namespace.
  enabled: false
  image: nats:2.11-alpine
  # Namespaces that get an account of their own. Each needs the Secret `flowgen-nats-<namespace>`, both there and in
  # the release's namespace. `cache.secret` then logs in to the account `default`, and the existing data is moved there.
  accounts: []
  # Keeps the account `default` after the list has been emptied. Helm does that by itself; Argo CD needs this.
  keepDefaultAccount: false
  persistence:
    # If false, all streams and all state go with the pod.
    enabled: true
    # Kubernetes refuses a change to either in a StatefulSet that exists.
    size: 10Gi
    storageClass: ""
  # More lines for the server's configuration file.
  config: ""
  resources:
    requests: {cpu: 100m, memory: 128Mi}
    limits: {memory: 1Gi}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""

networkPolicy:
  # Policies for the operator and NATS. They close NATS's monitoring port, which lists all streams without a login.
  enabled: false
  # Who may read the operator's metrics, as the `from` of a NetworkPolicy. With none listed, everyone may.
  metricsFrom: []

podMonitor:
  # Has the Prometheus Operator scrape the operator and all workers.
  enabled: false
  interval: 30s
  # What your Prometheus selects PodMonitors by.
  labels: {}

prometheusRule:
  # Alert rules for the Prometheus Operator, which docs/production/alerts.md explains. They read what `podMonitor` scrapes.
  enabled: false
  # What your Prometheus selects PrometheusRules by.
  labels: {}
  # Labels for every alert, such as a team for Alertmanager to route by. An alert's own `labels` win.
  alertLabels: {}
  # The address of the docs/ folder in your copy of this repository. Each alert links to its section of the manual.
  manualUrl: docs
  alerts:
    FlowgenFlowUnhealthy: {enabled: true, for: 5m, labels: {severity: critical}}
    FlowgenFlowDegraded: {enabled: true, for: 15m, labels: {severity: warning}}
    # With a `for` of 10m or less, a single burst of messages can count as growth.
    FlowgenBacklogGrowing: {enabled: true, for: 15m, minMessages: 1000, labels: {severity: warning}}
    # These three fire at the first such message, and end once there has been none for `windowMinutes`.
    FlowgenDeadLetters: {enabled: true, windowMinutes: 15, labels: {severity: warning}}
    FlowgenMessagesDropped: {enabled: true, windowMinutes: 15, labels: {severity: critical}}
    FlowgenSourceGap: {enabled: true, windowMinutes: 15, labels: {severity: critical}}
    # Counted from the time at which a run was due, so it must be longer than your longest run.
    FlowgenScheduleOverdue: {enabled: true, overdueMinutes: 90, labels: {severity: warning}}
    FlowgenOperatorAbsent: {enabled: true, for: 5m, labels: {severity: critical}}
