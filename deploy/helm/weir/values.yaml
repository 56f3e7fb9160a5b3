image:
  # Required. Build deploy/Containerfile, and push it to your registry.
  repository: ""
  # By default, the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The labels of the pods to capture.
selector: weir/capture=enabled

# Refuse those pods' connections while Weir is down. Switch it off again before you uninstall.
failClosed: false

# Weir's config file. A change is reloaded, or rolled out if it needs a restart.
config: {}

# `timeouts.drain`: how long open streams get to finish when a pod of Weir is replaced.
drainSeconds: 60

# The name of a Secret with the CA that signs for intercepted hosts, in tls.crt and tls.key.
# Without it each node makes its own.
caSecret: ""

# Where /metrics and the probes are served. On a cluster without IPv4, "[::]:9464".
metricsAddress: 0.0.0.0:9464

# More flags for `weir run`, such as --content or --threads=2, and more variables, such as RUST_LOG.
extraArgs: []
env: []

# Keep the memory limit above `limits.memory` and `sessions.memory` together, which are 320 MiB by default.
# There is no CPU limit, because a throttled Weir would delay every captured call.
resources:
  requests: {cpu: 100m, memory: 128Mi}
  limits: {memory: 768Mi}

# A node without Weir captures nothing, so it runs on all of them and is the last to be evicted.
priorityClassName: system-node-critical
nodeSelector: {kubernetes.io/os: linux}
tolerations: [{operator: Exists}]
podAnnotations: {}
