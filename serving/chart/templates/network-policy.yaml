{{- if .Values.networkPolicy.enabled }}
{{- $policy := .Values.networkPolicy }}
{{- /* Of any release: a shared monitor, a canary's gate and a standby all need them let in. */}}
{{- $specwatch := list (dict "podSelector" (dict "matchLabels" (dict "app.kubernetes.io/name" "specwatch"))) }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "specwatch.metadata" (list . "pods") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: specwatch
      app.kubernetes.io/instance: {{ .Release.Name | quote }}
  policyTypes: [Ingress]
  ingress:
    - from: {{ concat $policy.clients $specwatch | toJson }}
      ports: [{port: http}]
    - from: {{ concat $policy.observers $specwatch | toJson }}
      ports: [{port: 8101}, {port: 8102}]
{{- end }}
