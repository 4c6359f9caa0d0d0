# Built from deploy/gateway.Dockerfile. Required.
image: ""
imagePullPolicy: IfNotPresent
imagePullSecrets: []
replicas: 2

# A Secret of yours in the release's namespace, with the keys database_url, agent_token,
# approver_token, admin_token and audit_key. Required.
secretName: ""

# The text of callgate.toml.
config: ""
# A settings.json, as YAML.
settings: {}
# Your Rego, by file name.
policies: {}

sandbox:
  # Built from sandbox/Dockerfile, or any image with python3 and bash. Required.
  image: ""
  # A namespace for sandboxes and their volume claims only. Default: <release>-sandboxes.
  namespace: ""
  createNamespace: true
  # network-policy, or interface-down if the network plugin does not enforce NetworkPolicy.
  isolation: network-policy
  runtimeClassName: ""
  storageClass: ""
  workspaceSize: 10Gi
  # A ResourceQuota's `hard`, such as {pods: 500, requests.storage: 2Ti}.
  quota: {}

service:
  type: ClusterIP
  port: 8750

resources:
  requests: {cpu: 500m, memory: 512Mi}
  limits: {memory: 2Gi}
# Keep this longer than calls.drain_s, the time that running calls get to finish.
terminationGracePeriodSeconds: 60
podAnnotations: {}
nodeSelector: {}
tolerations: []
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
