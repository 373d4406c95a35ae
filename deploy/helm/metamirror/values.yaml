# The topology: a file's text (--set-file topology=orders.yaml), or its keys written out here.
# Without one the chart runs a placeholder that mirrors `example.orders`.
topology:

# More files for the topology's folder, by name: --set-file 'files.schemas\.json=schemas.json'
files: {}

# Names of existing Secrets. Each key appears as the file <mountRoot>/secrets/<name>/<key>.
secrets: []

# Variables for the topology's ${VAR}, written as in a container.
env: []
envFrom: []

# The topology, the Secrets and the writable folder `work` are mounted below this folder.
mountRoot: /etc/metamirror

image:
  # There is no published image: build the Dockerfile and push it to your registry.
  repository: metamirror
  # Defaults to the chart's appVersion.
  tag: ""
  # sha256:..., which wins over the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Ignored under KEDA. 0 leaves the work to the backfill Job.
replicas: 1

# The requests suit 20,000 live records a second. The limit suits a backfill of 2,000 topics with the
# default memory_budget, and must grow with it. docs/performance.md has the measurements.
# There is no CPU limit, since throttling shows as latency.
resources:
  requests:
    cpu: 150m
    memory: 64Mi
  limits:
    memory: 192Mi

log:
  format: json
  level: info

# Serves the probes, the metrics and the status page. Use "::" on an IPv6 cluster.
listen:
  host: 0.0.0.0
  port: 9464

# Shutdown takes at most 25 s.
terminationGracePeriodSeconds: 35

# /healthz does not depend on Kafka, so an outage restarts nothing.
startupProbe:
  httpGet: { path: /healthz, port: http }
  periodSeconds: 2
  timeoutSeconds: 2
  failureThreshold: 30
livenessProbe:
  httpGet: { path: /healthz, port: http }
  periodSeconds: 10
  timeoutSeconds: 5
  failureThreshold: 3
readinessProbe:
  httpGet: { path: /readyz, port: http }
  periodSeconds: 5
  timeoutSeconds: 3
  failureThreshold: 3

# An old pod leaves only when its successor is in the group, so a topology that does not start
# stops the rollout and not the mirror.
strategy:
  type: RollingUpdate
  rollingUpdate:
    maxSurge: 1
    maxUnavailable: 0
minReadySeconds: 10
revisionHistoryLimit: 5

# These meet the `restricted` Pod Security level. On OpenShift set the three ids to null.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile:
    type: RuntimeDefault
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]

serviceAccount:
  create: true
  # Defaults to the release's full name, or to `default` if none is created.
  name: ""
  annotations: {}
  # Mounts a token for this audience as <mountRoot>/token/token, for OAUTHBEARER. Kubernetes renews it.
  tokenAudience: ""

nameOverride: ""
fullnameOverride: ""
commonLabels: {}
deploymentAnnotations: {}
podLabels: {}
podAnnotations: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
# An entry without a labelSelector gets that of the Deployment's pods.
topologySpreadConstraints:
  - topologyKey: kubernetes.io/hostname
    maxSkew: 1
    whenUnsatisfiable: ScheduleAnyway
  - topologyKey: topology.kubernetes.io/zone
    maxSkew: 1
    whenUnsatisfiable: ScheduleAnyway
extraVolumes: []
extraVolumeMounts: []

service:
  port: 9464
  annotations: {}

podDisruptionBudget:
  enabled: true
  maxUnavailable: 1

# The port has no authentication. This closes it to all but the peers in `from`.
networkPolicy:
  enabled: false
  from: []

# Needs the Prometheus Operator. `labels` are those that your Prometheus selects by.
serviceMonitor:
  enabled: false
  labels: {}
  interval: 15s
  scrapeTimeout: 10s
  relabelings: []
  metricRelabelings: []

# The rules cover every topology that a Prometheus scrapes: enable them in one release.
prometheusRule:
  enabled: false
  labels: {}
  # Added to every alert, for routing.
  alertLabels: {}
  # The address under which your copy of the repository shows docs/runbook.md. Gives the alerts
  # a `runbook_url`, and the dashboards their links.
  repositoryUrl: ""
  # Names of alerts to leave out.
  disabled: []

# This share of live records is to be on the mirror within this time. The rules above measure it.
latencyObjective:
  # From 95 to 99.999.
  percent: 99
  # A bound of the histograms: 0.1, 0.15, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 900 or 3600.
  seconds: 5

# ConfigMaps for Grafana's dashboard sidecar. They too cover every topology.
dashboards:
  enabled: false
  # Defaults to the release's.
  namespace: ""
  labels:
    grafana_dashboard: "1"
  annotations: {}

# Scales on the group's lag. Brokers, group, TLS and SASL are taken from the topology.
keda:
  enabled: false
  minReplicas: 1
  maxReplicas: 6
  # The lag, in records, that one replica is meant to carry.
  lagThreshold: 50000
  # Fields of KEDA's Kafka trigger. They win over the derived ones.
  metadata: {}
  # Your own TriggerAuthentication, in place of the derived one: { name: ..., kind: ... }
  authenticationRef: {}
  # Every change of size is a rebalance, so shrink slowly.
  behavior:
    scaleUp:
      stabilizationWindowSeconds: 60
    scaleDown:
      stabilizationWindowSeconds: 600
      policies:
        - { type: Pods, value: 1, periodSeconds: 120 }

# A Job that runs to the offsets that are last at its start, in the Deployment's consumer group.
backfill:
  enabled: false
  # Change this to run it again.
  run: ""
  backoffLimit: 3
  activeDeadlineSeconds:
  # Laid over `resources`.
  resources: {}
  annotations: {}

# A CronJob that runs `verify`, with the partitions shared out among `shards` pods.
audit:
  enabled: false
  schedule: "17 2 * * *"
  # Such as Europe/Warsaw. Defaults to the controller manager's.
  timeZone: ""
  shards: 1
  # In each pod. One that audits a large compacted partition takes up to 160 MB.
  threads: 2
  # Reads only what is new since the last audit.
  resume: true
  activeDeadlineSeconds: 82800
  # Laid over `resources`.
  resources:
    requests:
      cpu: 1
    limits:
      memory: 384Mi
  annotations: {}

# An idle pod with the topology and its credentials, in which to run the other commands. Unlike a
# replica, it is there while `run` is stopped for a rebuild, and shares no memory limit with it.
toolbox:
  enabled: false
  # Laid over `resources`. `verify` takes memory for each thread, so give it --threads.
  resources:
    requests:
      cpu: 10m
    limits:
      memory: 384Mi
