{{- define "specwatch.name" -}}
{{ printf "%s-specwatch" (.Release.Name | trunc 40 | trimSuffix "-") }}
{{- end }}

{{- define "specwatch.deployment" -}}
{{ .Values.deployment | default .Release.Name }}
{{- end }}

{{/* These two take (list $ COMPONENT). */}}
{{- define "specwatch.selector" -}}
app.kubernetes.io/name: specwatch
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "specwatch.metadata" -}}
name: {{ include "specwatch.name" (first .) }}-{{ last . }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  {{- include "specwatch.selector" . | nindent 2 }}
  app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end }}

{{/* What the restricted Pod Security level asks of a pod, and of each container. */}}
{{- define "specwatch.confinedPod" -}}
automountServiceAccountToken: false
enableServiceLinks: false
imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{/* It takes whether the root file system is read-only. */}}
{{- define "specwatch.confinedContainer" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: {{ . }}
  capabilities: {drop: [ALL]}
{{- end }}

{{/* It takes the values of the engine or the monitor. */}}
{{- define "specwatch.placement" -}}
{{ pick . "nodeSelector" "tolerations" "affinity" "topologySpreadConstraints" "priorityClassName" "runtimeClassName" "serviceAccountName" | toYaml }}
{{- end }}

{{- define "specwatch.tokenSecret" -}}
{{ .Values.tokens.existingSecret | default (printf "%s-tokens" (include "specwatch.name" .)) }}
{{- end }}

{{/* It takes (list $ ROLE...). */}}
{{- define "specwatch.tokens" -}}
{{- range $role := rest . }}
- name: SPECWATCH_{{ upper $role }}_TOKEN
  valueFrom:
    secretKeyRef: {name: {{ include "specwatch.tokenSecret" (first $) | quote }}, key: {{ $role }}}
{{- end }}
{{- end }}

{{- define "specwatch.monitorUrl" -}}
{{- if .Values.monitor.enabled -}}
http://{{ include "specwatch.name" . }}-monitor:8102
{{- else -}}
{{ .Values.monitor.url }}
{{- end -}}
{{- end }}

{{- define "specwatch.settingsVolume" -}}
- name: settings
  configMap: {name: {{ include "specwatch.name" . }}-settings}
{{- end }}
