# docker build --tag REGISTRY/adaptsweep:0.3.0 .
#
# One image for the head, the workers and the driver, as they need the same versions. torch brings
# its own CUDA 13 libraries, so a host with GPUs needs only NVIDIA's driver 580 or later.
FROM python:3.11.14-slim-bookworm

# KubeRay's health probes call wget.
RUN apt-get update && apt-get install -y --no-install-recommends wget && rm -rf /var/lib/apt/lists/*

COPY . /source
RUN pip install --no-cache-dir -c /source/sweeps/constraints.txt '/source[mlflow]' 'ray[default]'

RUN useradd --create-home --uid 1000 ray
USER 1000
WORKDIR /home/ray
ENV RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=disabled:none \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
CMD ["adaptsweep", "--help"]
