# VLAPROF_GPU=0 docker compose -f docker-compose.yml -f deploy/docker-compose.gpu.yml up
services:
  vlaprof:
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              capabilities: [gpu]
              device_ids: ["${VLAPROF_GPU:?an index or a UUID from nvidia-smi -L}"]
