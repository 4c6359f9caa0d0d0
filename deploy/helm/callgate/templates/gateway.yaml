{{- $secret := required "secretName is required: name a Secret with database_url, agent_token, approver_token, admin_token and audit_key" .Values.secretName }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "callgate.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {{- include "callgate.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "callgate.labels" . | nindent 8 }}
      annotations:
        # A config change starts a rollout. Invalid rules halt it, and old replicas keep serving.
        checksum/config: {{ include (print .Template.BasePath "/config.yaml") . | sha256sum }}
        {{- with .Values.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      serviceAccountName: {{ .Release.Name }}
      # A Service named callgate would otherwise set CALLGATE_PORT.
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ .Values.terminationGracePeriodSeconds }}
      imagePullSecrets:
        {{- range .Values.imagePullSecrets }}
        - name: {{ . | quote }}
        {{- end }}
      nodeSelector: {{ .Values.nodeSelector | toJson }}
      tolerations: {{ .Values.tolerations | toJson }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "callgate.selector" . | nindent 14 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: gateway
          image: {{ required "image is required: build deploy/gateway.Dockerfile" .Values.image | quote }}
          imagePullPolicy: {{ .Values.imagePullPolicy }}
          args:
            - serve
            - --host=0.0.0.0
            - --port=8750
            - --config=/etc/callgate/callgate.toml
            - --settings=/etc/callgate/settings.json
            {{- if .Values.policies }}
            - --policies=/etc/callgate/policies
            {{- end }}
          env:
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            - {name: HOME, value: /tmp}
            - {name: CALLGATE_STATE_DIR, value: /var/lib/callgate/state}
            - {name: CALLGATE_REPLICA__URL, value: "http://$(POD_IP):8750"}
            {{- range $variable, $key := dict "DATABASE_URL" "database_url" "AGENT_TOKEN" "agent_token" "APPROVER_TOKEN" "approver_token" "ADMIN_TOKEN" "admin_token" "AUDIT__KEY" "audit_key" }}
            - name: CALLGATE_{{ $variable }}
              valueFrom: {secretKeyRef: {name: {{ $secret | quote }}, key: {{ $key }}}}
            {{- end }}
            {{- $sandbox := dict
              "BACKEND" "kubernetes"
              "IMAGE" (required "sandbox.image is required: build sandbox/Dockerfile" .Values.sandbox.image)
              "RUNTIME" .Values.sandbox.runtimeClassName
              "DISK_MB" (.Values.sandbox.diskMb | int)
              "KUBERNETES__KEEPER_IMAGE" .Values.image
              "KUBERNETES__NAMESPACE" (include "callgate.sandboxNamespace" .)
              "KUBERNETES__ISOLATION" .Values.sandbox.isolation
              "KUBERNETES__STORAGE_CLASS" .Values.sandbox.storageClass
              "KUBERNETES__WORKSPACE_SIZE" .Values.sandbox.workspaceSize
              "KUBERNETES__PROBE_HOST" "$(POD_IP)"
              "KUBERNETES__PROBE_PORT" (include "callgate.probePort" .) }}
            {{- range $variable, $value := $sandbox }}
            {{- if $value }}
            - {name: CALLGATE_SANDBOX__{{ $variable }}, value: {{ $value | quote }}}
            {{- end }}
            {{- end }}
            {{- with .Values.extraEnv }}{{ toYaml . | nindent 12 }}{{ end }}
          ports:
            - {name: http, containerPort: 8750}
            - {name: probe, containerPort: {{ include "callgate.probePort" . }}}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          resources: {{ .Values.resources | toJson }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: state, mountPath: /var/lib/callgate}
            - {name: tmp, mountPath: /tmp}
            # subPath mounts never update, so a replica keeps the rules that it started with.
            - {name: config, mountPath: /etc/callgate/callgate.toml, subPath: callgate.toml}
            - {name: config, mountPath: /etc/callgate/settings.json, subPath: settings.json}
            {{- range $name, $_ := .Values.policies }}
            - {name: config, mountPath: /etc/callgate/policies/{{ $name }}, subPath: policy-{{ $name }}}
            {{- end }}
            {{- with .Values.extraVolumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
      volumes:
        - {name: state, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
        - {name: config, configMap: {name: {{ .Release.Name }}}}
        {{- with .Values.extraVolumes }}{{ toYaml . | nindent 8 }}{{ end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "callgate.labels" . | nindent 4 }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "callgate.selector" . | nindent 4 }}
  ports:
    - {name: http, port: {{ .Values.service.port }}, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "callgate.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "callgate.selector" . | nindent 6 }}
