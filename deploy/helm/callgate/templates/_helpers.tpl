{{- define "callgate.selector" -}}
app.kubernetes.io/name: callgate
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "callgate.labels" -}}
{{ include "callgate.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "callgate.sandboxNamespace" -}}
{{- $name := .Values.sandbox.namespace | default (printf "%s-sandboxes" .Release.Name) }}
{{- if eq $name .Release.Namespace }}
{{- fail "sandbox.namespace must differ from the release's: whoever makes pods in a namespace can read its Secrets" }}
{{- end }}
{{- $name }}
{{- end }}

{{- define "callgate.probePort" }}8751{{ end }}
