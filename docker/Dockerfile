# From the repository's root:
#   docker build -f docker/Dockerfile --target cpu  -t faceshard:cpu  .
#   docker build -f docker/Dockerfile --target cuda -t faceshard:cuda .
# The image holds no weights and no Ray token. Both come at run time.

FROM python:3.12-slim-bookworm AS base
# `ray up` needs ssh, rsync and pgrep, and KubeRay's probes need wget.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends openssh-client procps rsync wget \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 --shell /bin/bash faceshard
COPY pyproject.toml README.md LICENSE /opt/faceshard/
COPY faceshard /opt/faceshard/faceshard
COPY pipeline /opt/faceshard/pipeline
COPY schemas /opt/faceshard/schemas
COPY workers /opt/faceshard/workers
ENV ORT_DISABLE_TELEMETRY=1 \
    RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL=off
WORKDIR /home/faceshard
CMD ["faceshard", "--help"]

# CUDA 13 and cuDNN come as wheels, so only the driver is needed from the host.
FROM base AS cuda
RUN pip install --no-cache-dir "/opt/faceshard[gpu,s3,cluster]"
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 1000

FROM base AS cpu
RUN pip install --no-cache-dir "/opt/faceshard[cpu,s3,cluster]"
USER 1000
