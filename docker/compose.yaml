# Runs one build on one machine. First create the two folders that it writes to, so that you own them:
#   mkdir -p /data/faces ~/.cache/faceshard
#   SOURCES=/data/videos DATASET=/data/faces RUN_AS=$(id -u):$(id -g) \
#     docker compose -f docker/compose.yaml run --rm build      # or build-gpu
# For a card or a driver that needs CUDA 12, also set GPU_TARGET=cuda12.
name: faceshard

x-job: &job
  command: [faceshard, build, /sources, --out, /dataset]
  user: ${RUN_AS:-1000:1000}
  init: true
  shm_size: 256m
  environment:
    FACESHARD_CACHE: /cache
  volumes:
    - ${SOURCES:?name the folder of videos and photos}:/sources:ro
    - ${DATASET:?name the dataset's folder}:/dataset
    - ${HOME}/.cache/faceshard:/cache

services:
  build:
    <<: *job
    image: faceshard:cpu
    build: {context: .., dockerfile: docker/Dockerfile, target: cpu}

  build-gpu:
    <<: *job
    profiles: [gpu]
    image: faceshard:${GPU_TARGET:-cuda}
    build: {context: .., dockerfile: docker/Dockerfile, target: "${GPU_TARGET:-cuda}"}
    command: [faceshard, build, /sources, --out, /dataset, --device, cuda]
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: all, capabilities: [gpu]}
