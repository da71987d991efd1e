# From the repository's root:  docker build -f infra/Dockerfile -t manyvote:0.1.0 .
ARG VLLM_VERSION=0.35.0
FROM vllm/vllm-openai:v${VLLM_VERSION}

# KubeRay's health probes call wget; Ray's cluster launcher needs rsync and ssh.
RUN apt-get update \
    && apt-get install -y --no-install-recommends openssh-client rsync wget \
    && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml README.md LICENSE /src/
COPY cluster /src/cluster
COPY jobs /src/jobs
COPY workers /src/workers
COPY manyvote /src/manyvote

# Naming vLLM again keeps pip from replacing the torch that it was built for.
ARG VLLM_VERSION
ARG RAY_VERSION=2.61.0
RUN python3 -m pip install --no-cache-dir "/src[lora]" "vllm==${VLLM_VERSION}" "ray[default]==${RAY_VERSION}" \
    && manyvote --help

ENV RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=off VLLM_NO_USAGE_STATS=1 DO_NOT_TRACK=1

# The base image starts an OpenAI server.
ENTRYPOINT []
CMD ["manyvote", "--help"]
