# `make .env`, then `docker compose up` with an NVIDIA GPU or `docker compose --profile cpu up`
# without one. docs/deploy.md has the rest.
name: tokenq

x-redis-url: &redis-url
  TOKENQ_REDIS_URL: redis://:${REDIS_PASSWORD:?run make .env, or set it in .env}@redis:6379/0

x-database: &database
  <<: *redis-url
  TOKENQ_DATA_DIR: /data
  TOKENQ_DATABASE_URL: ${TOKENQ_DATABASE_URL:-}

x-service: &service
  restart: unless-stopped
  init: true
  cap_drop: [ALL]
  security_opt: [no-new-privileges:true]
  logging:
    driver: local # rotates

x-tokenq: &tokenq
  <<: *service
  depends_on:
    redis:
      condition: service_healthy

x-worker: &worker
  <<: *tokenq
  # In one piece, because Compose's own splitting would take the quotes out of JSON.
  command: [worker, --probe-port, "9100", "--flags=${WORKER_FLAGS:-}"]
  environment:
    <<: *redis-url
    TOKENQ_MODEL: ${TOKENQ_MODEL:?run make .env, or set it in .env}
    TOKENQ_GRACE: 45
    TOKENQ_RESULT_TTL: ${TOKENQ_RESULT_TTL:-}
    HF_TOKEN:
  stop_grace_period: 90s # TOKENQ_GRACE, and time to hand jobs back and stop the engine
  shm_size: 8gb
  volumes: [models:/home/vllm/.cache]
  healthcheck:
    test: [CMD, python3, /opt/tokenq/healthcheck.py, "9100", /readyz]
    interval: 10s
    start_period: 1h # a large model's first download

x-light: &light
  <<: *tokenq
  build:
    context: .
    dockerfile: docker/services.Dockerfile

services:
  redis:
    <<: *service
    image: redis:8.2
    user: redis
    entrypoint: [sh, /opt/tokenq/redis.sh]
    command: [--port, "6379", --bind, 0.0.0.0, --dir, /data]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?run make .env, or set it in .env}
      REDIS_MEMORY: ${TOKENQ_REDIS_MEMORY:-4gb}
    ports: ["127.0.0.1:${REDIS_PORT:-6379}:6379"]
    volumes:
      - redis:/data
      - ./docker/redis.sh:/opt/tokenq/redis.sh:ro,z
    stop_grace_period: 60s
    healthcheck:
      test: [CMD, redis-cli, -e, -p, "6379", ping]
      interval: 2s
      start_period: 2m # loading a large append-only file

  worker:
    <<: *worker
    profiles: ["", gpu] # "" is active when no profile is named
    build:
      context: .
      dockerfile: docker/worker.Dockerfile
      args: {BUILD: gpu}
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: all
              capabilities: [gpu]

  worker-cpu:
    <<: *worker
    profiles: [cpu]
    build:
      context: .
      dockerfile: docker/worker.Dockerfile
      args: {BUILD: cpu}

  archiver:
    <<: *light
    command: archiver
    environment:
      <<: *database
      TOKENQ_KEEP_REQUESTS: ${TOKENQ_KEEP_REQUESTS:-}
    volumes: [archive:/data]
    stop_grace_period: 20s
    healthcheck:
      test: [CMD, tokenq, archiver, --check]
      interval: 10s
      start_period: 1m

  flower:
    <<: *light
    command: flower --host 0.0.0.0 --port 5555
    environment:
      <<: *redis-url
      TOKENQ_FLOWER_PASSWORD: ${TOKENQ_FLOWER_PASSWORD:?run make .env, or set it in .env}
    ports: ["127.0.0.1:${FLOWER_PORT:-5555}:5555"]
    healthcheck:
      test: [CMD, python3, /opt/tokenq/healthcheck.py, "5555", /healthcheck]
      interval: 10s

  gateway:
    <<: *light
    command: gateway --host 0.0.0.0 --port 8000
    environment:
      <<: *database
      TOKENQ_API_KEYS: ${TOKENQ_API_KEYS:?run make .env, or set it in .env}
      TOKENQ_RESULT_TTL: ${TOKENQ_RESULT_TTL:-}
    ports: ["127.0.0.1:${GATEWAY_PORT:-8000}:8000"]
    volumes: [archive:/data] # for files and batches
    stop_grace_period: 45s
    healthcheck:
      test: [CMD, python3, /opt/tokenq/healthcheck.py, "8000", /health]
      interval: 10s

volumes:
  redis:
  archive:
  models:
