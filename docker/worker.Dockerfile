# The worker, on vLLM's official images. BUILD is gpu or cpu.
ARG VLLM_VERSION=0.32.0
ARG BUILD=gpu

FROM vllm/vllm-openai:v${VLLM_VERSION} AS gpu

FROM vllm/vllm-openai-cpu:v${VLLM_VERSION} AS cpu
# The GPU image has this user already. This one's PATH leads through /root.
RUN useradd --uid 2000 --gid 0 --create-home vllm \
    && install -d -o vllm /home/vllm/.cache \
    && chmod a+x /root

FROM ${BUILD}
# pip keeps the versions that vLLM came with wherever they will do. pyproject.toml explains the pin.
RUN --mount=target=/src python3 -m pip install --no-cache-dir "/src[worker]" "mistral-common<1.13"
COPY --chmod=755 docker/healthcheck.py /opt/tokenq/
USER vllm
WORKDIR /home/vllm
ENTRYPOINT ["tokenq"]
CMD ["worker"]
