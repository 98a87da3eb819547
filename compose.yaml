# Serves artifacts/triton, which `python export/to_onnx.py` writes.
#   docker compose up        on the GPUs
#   docker compose up cpu    without one
name: polyrec

services:
  gpu:
    extends: { file: triton_repo/container/compose.yaml, service: gpu }
    volumes: &models
      - { type: bind, source: ./artifacts/triton, target: /models, read_only: true, bind: { create_host_path: false } }
  cpu:
    extends: { file: triton_repo/container/compose.yaml, service: cpu }
    volumes: *models
  redis:
    extends: { file: triton_repo/container/compose.yaml, service: redis }

volumes:
  store:
