apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "specwatch.metadata" (list . "settings") | nindent 2 }}
data:
  specwatch.yaml: {{ toYaml .Values.settings | quote }}
{{- if not .Values.tokens.existingSecret }}
{{- if .Values.monitor.url }}
  {{- fail "monitor.url needs tokens.existingSecret: the tokens of that monitor" }}
{{- end }}
---
{{- $earlier := lookup "v1" "Secret" .Release.Namespace (include "specwatch.tokenSecret" .) }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "specwatch.metadata" (list . "tokens") | nindent 2 }}
data:
  {{- range list "ingest" "read" "admin" }}
  {{ . }}: {{ dig "data" . (randAlphaNum 40 | b64enc) $earlier | quote }}
  {{- end }}
{{- end }}
