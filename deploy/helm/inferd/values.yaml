image:
  repository: inferd  # Prefix your registry.
  tag: ""             # The chart's appVersion.
  pullPolicy: IfNotPresent
  pullSecrets: []

replicas: 2  # Unless autoscaling is on.

gpu:
  vendor: nvidia  # nvidia, amd, intel, or intel-xe for Intel's newer kernel driver.
  count: 1
  resource: ""    # Overrides the vendor's, for example with a MIG profile.
  groups: []      # The hosts' render group id, where /dev/dri is not open to all.

models:
  # Any volume source that holds a model repository. Without one, the example model is served.
  # For instance {persistentVolumeClaim: {claimName: models, readOnly: true}}.
  volume: {}
  subPath: ""

# Any volume source, for compiled kernels and tuning. The default lasts as long as its pod. With a
# ReadWriteMany claim, new pods start warm.
cache:
  volume: {}

address: 0.0.0.0  # "::" in an IPv6 cluster.
args: []          # More flags, such as --precision=fp16.
env: []

tokenSecret: ""   # A Secret whose key "token" clients must present.
tlsSecret: ""     # A kubernetes.io/tls Secret, for gRPC and HTTP.

drain:
  delaySeconds: 10    # A stopping pod serves on while balancers drop it,
  timeoutSeconds: 30  # and then has this long to finish its requests.

# A surge needs a spare GPU. Without one, use maxSurge 0 and maxUnavailable 1.
rollingUpdate:
  maxSurge: 1
  maxUnavailable: 0
progressDeadlineSeconds: 1800  # A first start compiles and tunes kernels.

disruptionBudget:
  enabled: true
  maxUnavailable: 1

# Needs the metric below in the custom metrics API: see docs/deploy.md.
autoscaling:
  enabled: false
  minReplicas: 2
  maxReplicas: 8
  metric: nv_inference_pending_request_count
  target: 8  # Waiting requests for each pod.

serviceMonitor:
  enabled: false
  interval: 15s
  labels: {}

service:
  type: ClusterIP
  annotations: {}

# A Service balances connections, and a gRPC client keeps one. A Gateway balances each request.
grpcRoute:
  parentRefs: []  # Such as [{name: my-gateway}].
  hostnames: []

resources:
  requests: {cpu: 2, memory: 4Gi}
  limits: {}

runtimeClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
podAnnotations: {}
