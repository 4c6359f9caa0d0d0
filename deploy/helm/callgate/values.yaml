# Built from deploy/gateway.Dockerfile, with a new tag for each build. Required.
# Keeper pods in the sandboxes' namespace run it too.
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
  # Each workspace's claim, which also holds what undo and staged sessions keep.
  workspaceSize: 10Gi
  # Each open session's claim: its copy of the workspace, its caches and its home.
  diskMb: 20480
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
