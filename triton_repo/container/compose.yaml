# Serves the model repository that this file lies in.
#   docker compose up        on the GPUs
#   docker compose up cpu    without one
# After another export, the same command with `--build --force-recreate` serves the new bundle.
name: polyrec

x-triton: &triton
  build: .
  image: polyrec-triton
  shm_size: 1gb
  environment:
    POLYREC_STORE: redis://redis:6379
  depends_on: [redis]
  networks:
    default:
      aliases: [triton]
  volumes:
    - .:/models:ro
    - known:/root/.cache/polyrec # The compiled kernels, and what the store has hidden.
  ports:
    - 127.0.0.1:8000:8000 # HTTP
    - 127.0.0.1:8001:8001 # gRPC
    - 127.0.0.1:8002:8002 # metrics
  healthcheck:
    test: [CMD, python3, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8000/v2/health/ready')"]
    interval: 10s
    timeout: 5s
    start_period: 2m

services:
  gpu:
    <<: *triton
    deploy:
      resources:
        reservations:
          devices:
            - { driver: nvidia, count: all, capabilities: [gpu] }
  cpu:
    <<: *triton
    profiles: [cpu]
  redis:
    image: redis:7
    # Each write is on disk before it is acknowledged, and nothing is ever evicted.
    command: [redis-server, --appendonly, "yes", --appendfsync, always, --save, "", --maxmemory-policy, noeviction]
    restart: unless-stopped
    ports:
      - 127.0.0.1:6379:6379
    volumes:
      - store:/data

volumes:
  known:
  store:
