apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "callgate.labels" . | nindent 4 }}
data:
  callgate.toml: {{ .Values.config | toJson }}
  settings.json: {{ .Values.settings | toPrettyJson | toJson }}
  {{- range $name, $text := .Values.policies }}
  policy-{{ $name }}: {{ $text | toJson }}
  {{- end }}
