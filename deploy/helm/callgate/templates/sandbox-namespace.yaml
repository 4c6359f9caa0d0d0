{{- $namespace := include "callgate.sandboxNamespace" . }}
{{- if .Values.sandbox.createNamespace }}
apiVersion: v1
kind: Namespace
metadata:
  name: {{ $namespace }}
  labels:
    {{- include "callgate.labels" . | nindent 4 }}
    {{- if eq .Values.sandbox.isolation "interface-down" }}
    # No stricter level allows NET_ADMIN. admission.yaml enforces the rest of `restricted`.
    pod-security.kubernetes.io/enforce: privileged
    {{- else }}
    pod-security.kubernetes.io/enforce: restricted
    {{- end }}
  annotations:
    # Deleting the namespace would delete every workspace.
    helm.sh/resource-policy: keep
{{- end }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ .Release.Name }}-deny-all
  namespace: {{ $namespace }}
  labels: {{- include "callgate.labels" . | nindent 4 }}
  annotations:
    # Sandboxes can keep running for some minutes after the release is uninstalled.
    helm.sh/resource-policy: keep
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
---
# The isolation probe checks that a sandbox cannot reach the gateway's probe port. Its control pod
# is allowed through, to prove that the port is reachable at all.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ .Release.Name }}-probe-control
  namespace: {{ $namespace }}
  labels: {{- include "callgate.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {callgate.role: control}
  policyTypes: [Egress]
  egress:
    - to:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: {{ .Release.Namespace | quote }}}
          podSelector:
            matchLabels: {{- include "callgate.selector" . | nindent 14 }}
      ports:
        - {protocol: TCP, port: {{ include "callgate.probePort" . }}}
{{- with .Values.sandbox.quota }}
---
apiVersion: v1
kind: ResourceQuota
metadata:
  name: {{ $.Release.Name }}
  namespace: {{ $namespace }}
  labels: {{- include "callgate.labels" $ | nindent 4 }}
spec:
  hard: {{- toYaml . | nindent 4 }}
{{- end }}
