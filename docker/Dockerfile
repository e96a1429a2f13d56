# From the repository's root:
#   docker build -f docker/Dockerfile --target cpu -t faceshard:cpu .
# The targets `cuda` and `cuda12` hold the extras `gpu` and `gpu-cuda12`. docs/install.md says which suits a card.
# The image holds no weights and no Ray token. Both come at run time.

FROM python:3.12-slim-bookworm AS base
# `ray up` needs ssh, rsync and pgrep, and the probes of KubeRay 1.5 need wget.
# Any user may write to the home folder, because a container often runs as the owner of the data.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends openssh-client procps rsync wget \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 --shell /bin/bash faceshard \
    && chmod 1777 /home/faceshard
COPY pyproject.toml README.md LICENSE /opt/faceshard/
COPY faceshard /opt/faceshard/faceshard
COPY pipeline /opt/faceshard/pipeline
COPY schemas /opt/faceshard/schemas
COPY workers /opt/faceshard/workers
# `ray up` mounts the token under the HOME that the image declares, and under /root if it declares none.
# Apptainer mounts the user's own home, whose Python packages must not hide the image's.
ENV HOME=/home/faceshard \
    ORT_DISABLE_TELEMETRY=1 \
    PYTHONNOUSERSITE=1 \
    RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL=off
WORKDIR /home/faceshard
CMD ["faceshard", "--help"]

# CUDA and cuDNN come as wheels. These variables make NVIDIA's runtime add the host's cards and driver.
FROM base AS nvidia
ENV NVIDIA_VISIBLE_DEVICES=all \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility

FROM nvidia AS cuda
RUN pip install --no-cache-dir "/opt/faceshard[gpu,s3,cluster]"
USER 1000

FROM nvidia AS cuda12
RUN pip install --no-cache-dir "/opt/faceshard[gpu-cuda12,s3,cluster]"
USER 1000

FROM base AS cpu
RUN pip install --no-cache-dir "/opt/faceshard[cpu,s3,cluster]"
USER 1000
