# docs/kubernetes.md has the steps.

images:  # required: build them from docker/, and push them to your registry
  worker: ""
  services: ""
imagePullSecrets: []

# The name of a Secret of yours. Each program gets only the keys that it needs.
#   Required: TOKENQ_REDIS_URL, TOKENQ_DATABASE_URL, TOKENQ_FLOWER_PASSWORD
#   Optional: TOKENQ_API_KEYS, HF_TOKEN, TOKENQ_METRICS_TOKEN, TOKENQ_WEBHOOK_SECRET,
#             OTEL_EXPORTER_OTLP_HEADERS
secret: tokenq

prefix: tokenq
listen: 0.0.0.0  # "::" in an IPv6 cluster
# Variables for every program, such as TOKENQ_RESULT_TTL or OTEL_EXPORTER_OTLP_ENDPOINT. Each
# program also has an `env` of its own, and a `pod` for such fields as nodeSelector and tolerations.
env: {}

worker:
  enabled: true
  model: ""  # required
  flags: []  # of `tokenq worker` and of vLLM, such as [--max-model-len, 8192]
  replicas: 1  # without autoscaling
  grace: 45  # seconds for running jobs to finish, before they move to another worker
  port: 9100  # probes and metrics
  resources:
    limits: {nvidia.com/gpu: 1}
  cache: {}  # the volume for models, such as {persistentVolumeClaim: {claimName: models}}
  strategy: {}  # with no spare GPU: {rollingUpdate: {maxSurge: 0, maxUnavailable: 1}}
  env: {}
  pod: {}

autoscaling:  # of the workers, with KEDA
  enabled: false
  minReplicas: 0
  maxReplicas: 8
  jobsPerWorker: 128  # waiting and running; somewhat below what one worker runs at once
  cooldown: 900  # idle seconds before the last worker goes; well above the time to start one
  type: redis  # or redis-sentinel
  redis: {}  # required: that scaler's metadata, such as {address: "redis.default.svc:6379"}
  secretKeys:  # that scaler's parameters, from these keys of the Secret
    password: REDIS_PASSWORD

gateway:
  enabled: true
  replicas: 2
  grace: 20  # seconds for open requests to finish
  port: 8000
  resources: {}
  env: {}
  pod: {}

archiver:
  enabled: true
  replicas: 1
  resources: {}
  env: {}
  pod: {}

flower:
  enabled: true
  port: 5555
  resources: {}
  env: {}
  pod: {}
