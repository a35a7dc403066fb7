{{/*
A Deployment of engines with their collectors, and its Service. It takes a dict of root, component,
deployment, profile, relay, and replicas unless an autoscaler owns them.
*/}}
{{- define "specwatch.engines" -}}
{{- $engine := .root.Values.engine }}
{{- $who := list .root .component }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "specwatch.metadata" $who | nindent 2 }}
spec:
  {{- if hasKey . "replicas" }}
  replicas: {{ int .replicas }}
  {{- end }}
  progressDeadlineSeconds: {{ add $engine.startupSeconds 600 }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: {{ toJson $engine.maxSurge }}}
  selector:
    matchLabels:
      {{- include "specwatch.selector" $who | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "specwatch.selector" $who | nindent 8 }}
      annotations:
        kubectl.kubernetes.io/default-container: engine
        # Only what a collector reads: a new SLO is no reason to reload every model.
        checksum/settings: {{ omit .root.Values.settings "alerting" "drift" "payoff" "slos" "store" | toJson | sha256sum }}
    spec:
      {{- include "specwatch.confinedPod" .root | nindent 6 }}
      terminationGracePeriodSeconds: {{ add $engine.forgetSeconds $engine.drainSeconds 30 }}
      nodeSelector: {{ toJson $engine.nodeSelector }}
      affinity: {{ toJson $engine.affinity }}
      tolerations: {{ toJson $engine.tolerations }}
      initContainers:
        {{- include "specwatch.collectorContainer" . | nindent 8 }}
      containers:
        {{- include "specwatch.engineContainer" . | nindent 8 }}
      volumes:
        {{- include "specwatch.settingsVolume" .root | nindent 8 }}
        - {name: tap, emptyDir: {}}
        - {name: spool, emptyDir: {}}
        - {name: shm, emptyDir: {medium: Memory, sizeLimit: {{ $engine.sharedMemory | quote }}}}
        {{- if $engine.cacheClaim }}
        - {name: cache, persistentVolumeClaim: {claimName: {{ $engine.cacheClaim | quote }}}}
        {{- else }}
        - {name: cache, emptyDir: {}}
        {{- end }}
        {{- range $engine.volumes }}
        - {{ toJson . }}
        {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "specwatch.metadata" $who | nindent 2 }}
spec:
  selector:
    {{- include "specwatch.selector" $who | nindent 4 }}
  ports:
    - {name: http, port: 8000, targetPort: {{ ternary 8100 8000 .relay }}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "specwatch.metadata" $who | nindent 2 }}
spec:
  maxUnavailable: {{ toJson $engine.maxUnavailable }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "specwatch.selector" $who | nindent 6 }}
{{- end }}

{{- define "specwatch.engineContainer" -}}
{{- $engine := .root.Values.engine -}}
- name: engine
  image: {{ $engine.image | quote }}
  command: [vllm, serve]
  args:
    {{- include "specwatch.engineArguments" .profile | nindent 4 }}
    - --host=0.0.0.0
    - --port=8000
    - --max-num-seqs={{ int $engine.maxBatch }}
    - --shutdown-timeout={{ int $engine.drainSeconds }}
    {{- range .profile.arguments }}
    - {{ quote . }}
    {{- end }}
  env:
    - {name: SPECWATCH_TAP, value: /run/specwatch/tap.sock}
    - {name: VLLM_NO_USAGE_STATS, value: "1"}
    {{- range $engine.env }}
    - {{ toJson . }}
    {{- end }}
  ports:
    - {name: http, containerPort: 8000}
  startupProbe:
    httpGet: {path: /health, port: http}
    periodSeconds: 5
    failureThreshold: {{ div (add $engine.startupSeconds 4) 5 }}
  readinessProbe:
    httpGet: {path: /health, port: http}
    timeoutSeconds: 5
  livenessProbe:
    httpGet: {path: /health, port: http}
    timeoutSeconds: 10
    failureThreshold: 6
  lifecycle:
    preStop: {sleep: {seconds: {{ int $engine.forgetSeconds }}}}
  resources: {{ merge (dict "limits" (dict "nvidia.com/gpu" (int .profile.gpus))) (deepCopy $engine.resources) | toJson }}
  {{- /* vLLM compiles kernels into folders all over its image. */}}
  {{- include "specwatch.confinedContainer" false | nindent 2 }}
  volumeMounts:
    - {name: tap, mountPath: /run/specwatch}
    - {name: shm, mountPath: /dev/shm}
    - {name: cache, mountPath: /home/specwatch/.cache}
    {{- range $engine.volumeMounts }}
    - {{ toJson . }}
    {{- end }}
{{- end }}

{{/*
A native sidecar: it starts before the engine and stops after it, so it sees the last requests.
A container that exits makes its pod unready. So the shell restarts the collector inside its
container, and only the relay, which is in the request path, has a probe.
*/}}
{{- define "specwatch.collectorContainer" -}}
- name: collector
  image: {{ .root.Values.image | quote }}
  restartPolicy: Always
  command:
    - sh
    - -c
    - |
      trap 'kill -TERM "$child" 2>/dev/null; wait "$child"; exit 0' TERM
      while :; do
        specwatch "$@" & child=$!
        wait "$child"
        sleep 1 & child=$!
        wait "$child"
      done
    - collector
  args:
    - collect
    - --upstream=http://127.0.0.1:8000
    - --tap=/run/specwatch/tap.sock
    - --admin=0.0.0.0:8101
    - --deployment={{ .deployment }}
    {{- with include "specwatch.monitorUrl" .root }}
    - {{ printf "--monitor=%s" . | quote }}
    {{- end }}
    {{- if .relay }}
    - --listen=0.0.0.0:8100
    {{- end }}
  env:
    - {name: SPECWATCH_CONFIG, value: /etc/specwatch/specwatch.yaml}
    - name: SPECWATCH_REPLICA
      valueFrom: {fieldRef: {fieldPath: metadata.name}}
    {{- with .standby }}
    - {name: SPECWATCH_FALLBACK_STANDBY, value: {{ quote . }}}
    {{- end }}
    {{- include "specwatch.tokens" (list .root "ingest" "admin") | indent 4 }}
    {{- range .root.Values.collector.env }}
    - {{ toJson . }}
    {{- end }}
  ports:
    - {name: admin, containerPort: 8101}
  {{- if .relay }}
    - {name: relay, containerPort: 8100}
  readinessProbe:
    httpGet: {path: /readyz, port: admin}
    periodSeconds: 2
    timeoutSeconds: 5
  {{- end }}
  resources: {{ toJson .root.Values.collector.resources }}
  {{- include "specwatch.confinedContainer" true | nindent 2 }}
  volumeMounts:
    - {name: settings, mountPath: /etc/specwatch, readOnly: true}
    - {name: tap, mountPath: /run/specwatch}
    - {name: spool, mountPath: /var/lib/specwatch}
{{- end }}
