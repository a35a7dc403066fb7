# docs/fleet.md and docs/serving.md show these in use. Build both images from the Dockerfile.
image: specwatch:0.1.0
imagePullSecrets: []

# Replicas that share a baseline. Empty, it is the release's name.
deployment: ""

# Keys of specwatch.yaml, for the monitor, the rules, the dashboards and the chart's collectors.
settings: {}
# Files that settings name, such as a payoff curve. Each appears as /etc/specwatch/NAME.
# Give one with --set-file 'files.curve\.json=results.json'.
files: {}

tokens:
  # A Secret with the keys ingest, read and admin. Empty, the chart makes one, and keeps it.
  existingSecret: ""

fleet:
  # Where your own engines run, with the collector of `specwatch inject`. Each namespace gets the
  # Secret specwatch-tokens and an AlertmanagerConfig. Empty, pods of any namespace are watched,
  # but those two are yours to make.
  namespaces: []

engine:
  # False, the chart runs only the monitor.
  enabled: true
  image: specwatch-vllm:0.1.0
  # A built-in profile, or empty. `overrides` takes any key of a profile, such as method or target.
  profile: qwen3-8b
  overrides: {}
  replicas: 2
  # An Argo Rollout that runs these pods in the Deployment's place; see examples/.
  rollout: ""
  # Requests that one replica runs at once. The rest wait in its queue.
  maxBatch: 64
  # How long a pod may take to download and load its model.
  startupSeconds: 1800
  # A pod that is ending takes new requests while Services forget it, then finishes its streams.
  forgetSeconds: 15
  drainSeconds: 120
  # Let clients keep their connections to vLLM. Only for a gateway that follows the pods itself.
  keepAlive: false
  maxUnavailable: 1  # in a drain of nodes; a rollout makes none unavailable
  maxSurge: 1
  # A PersistentVolumeClaim for downloaded weights. Empty, each pod downloads its own.
  cacheClaim: ""
  sharedMemory: 8Gi
  env: []
  volumes: []
  volumeMounts: []
  resources:  # nvidia.com/gpu is added from the profile
    requests: {cpu: "4", memory: 32Gi}
  podAnnotations: {}
  # Engine and monitor also take affinity, topologySpreadConstraints, priorityClassName,
  # runtimeClassName and serviceAccountName.
  nodeSelector: {}
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}

collector:
  # Put the relay in front of the engine, beside the tap.
  relay: false
  env: []
  # No memory limit: an OOM kill ends the whole container, and that would make its pod unready.
  resources:
    requests: {cpu: 100m, memory: 128Mi}

# Engines that take the traffic when the draft fails. They need the relay.
standby:
  enabled: false
  # The monitor only logs what it would do.
  dryRun: true
  replicas: 1
  overrides: {method: none}

autoscaling:
  # none, hpa (with prometheus-adapter) or keda. It needs monitoring.enabled.
  kind: none
  minReplicas: 2
  maxReplicas: 16
  queueWaitSeconds: 0.5
  # The share of engine.maxBatch that a replica should be busy with.
  load: 0.7
  # `pods` is a number or a percentage. Make scaleUp's period about as long as a pod's start.
  scaleUp: {pods: 4, periodSeconds: 120, stabilizationSeconds: 30}
  scaleDown: {pods: 1, periodSeconds: 120, stabilizationSeconds: 600}
  prometheusUrl: http://prometheus-operated.monitoring:9090  # for keda

monitor:
  enabled: true
  # Another release's monitor, where this one has none, as for a second model. Use its tokens too.
  url: ""
  replicas: 1
  database:
    # A Secret whose key `url` is postgresql://... Empty, it is SQLite on a volume.
    existingSecret: ""
    storage: 10Gi
    storageClassName: ""
  env: []
  resources:
    requests: {cpu: 500m, memory: 512Mi}
    limits: {memory: 1Gi}
  nodeSelector: {}
  tolerations: []

# PodMonitors, rules, routes and dashboards. They need the Prometheus Operator's CRDs.
monitoring:
  enabled: true
  # What your Prometheus selects them by, such as {release: kube-prometheus-stack}.
  labels: {}
  interval: 10s
  # False, the release has no rules, routes or dashboards, and other releases' rules cover its pods.
  rules: true
  # An AlertmanagerConfig, which sends to the receivers in settings.alerting.
  routes: true
  # Rule files that you have edited, given with --set-file. Empty, they are made from `settings`.
  recordingRules: ""
  alertRules: ""
  dashboardLabels: {grafana_dashboard: "1"}

networkPolicy:
  enabled: true
  # NetworkPolicyPeers. Clients reach the model; observers reach each port with /metrics,
  # which on the chart's engines is the model's port too.
  clients:
    - podSelector: {}
  observers:
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: monitoring}

gate:
  # The collectors of the stable release, such as http://chat-specwatch-collector:8101. If it is
  # set, a Job compares this release with them after each install and upgrade.
  stable: ""
  # The share of acceptance length that it may lose, and the share by which it may be slower.
  maxLoss: 0.05
  maxSlowdown: 0.1
  # Of one try. "Cannot tell" is tried four times, so give `helm --timeout` room for that.
  maxSeconds: 600
