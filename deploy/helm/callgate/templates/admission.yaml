{{- if eq .Values.sandbox.isolation "interface-down" }}
{{- $namespace := include "callgate.sandboxNamespace" . }}
# Without this policy, anyone who can create pods in the `privileged` sandbox namespace could become
# root on every node.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $namespace }}
  labels: {{- include "callgate.labels" . | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: {{ $namespace | quote }}}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
  variables:
    - name: initial
      expression: object.spec.?initContainers.orValue([])
    - name: ordinary
      expression: object.spec.containers + variables.initial.filter(c, c.name != 'interface-down')
  validations:
    - message: a sandbox pod shares no namespace with its node
      expression: >-
        !object.spec.?hostNetwork.orValue(false) && !object.spec.?hostPID.orValue(false) &&
        !object.spec.?hostIPC.orValue(false)
    - message: a sandbox pod mounts only claims, empty folders and its own fields
      expression: >-
        object.spec.?volumes.orValue([]).all(v,
          has(v.persistentVolumeClaim) || has(v.emptyDir) || has(v.downwardAPI))
    - message: a sandbox pod is not root, and keeps the runtime's default confinement
      expression: >-
        object.spec.?securityContext.?runAsNonRoot.orValue(false) &&
        object.spec.securityContext.?seccompProfile.?type.orValue('') == 'RuntimeDefault' &&
        !has(object.spec.securityContext.sysctls) &&
        !has(object.spec.securityContext.seLinuxOptions) &&
        !has(object.spec.securityContext.appArmorProfile) &&
        !object.metadata.?annotations.orValue({}).exists(k, k.startsWith('container.apparmor.'))
    - message: no container of a sandbox pod is privileged, loosens its confinement or opens a port
      expression: >-
        (object.spec.containers + variables.initial).all(c,
          !c.?securityContext.?allowPrivilegeEscalation.orValue(true) &&
          !c.securityContext.?privileged.orValue(false) &&
          'ALL' in c.securityContext.?capabilities.?drop.orValue([]) &&
          c.securityContext.?procMount.orValue('Default') == 'Default' &&
          !has(c.securityContext.seccompProfile) && !has(c.securityContext.seLinuxOptions) &&
          !has(c.securityContext.appArmorProfile) && !has(c.ports) && !has(c.lifecycle) &&
          !has(c.livenessProbe) && !has(c.readinessProbe) && !has(c.startupProbe))
    - message: only the init container interface-down may be root or have a capability
      expression: >-
        variables.ordinary.all(c,
          c.?securityContext.?runAsNonRoot.orValue(true) &&
          c.?securityContext.?capabilities.?add.orValue([]) == [])
    - message: interface-down has NET_ADMIN alone, mounts nothing and ends before the rest start
      expression: >-
        variables.initial.filter(c, c.name == 'interface-down').all(c,
          c.?securityContext.?capabilities.?add.orValue([]) == ['NET_ADMIN'] &&
          !has(c.volumeMounts) && !has(c.volumeDevices) && !has(c.restartPolicy))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $namespace }}
  labels: {{- include "callgate.labels" . | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep
spec:
  policyName: {{ $namespace }}
  validationActions: [Deny]
{{- end }}
