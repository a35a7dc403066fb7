{{- if .Values.networkPolicy.enabled }}
{{- $policy := .Values.networkPolicy }}
{{- /* Other releases count too: they share a monitor, and a canary's gate asks the stable pods. */}}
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
    - from: {{ toJson $policy.clients }}
      ports: [{port: {{ ternary 8100 8000 .Values.collector.relay }}}]
    - from: {{ concat $policy.observers $specwatch | toJson }}
      ports: [{port: 8101}, {port: 8102}]
    {{- if .Values.standby.enabled }}
    - from: {{ toJson $specwatch }}
      ports: [{port: 8000}]
    {{- end }}
{{- end }}
