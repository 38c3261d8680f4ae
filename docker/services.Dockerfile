# The archiver, Flower, the gateway and the command line: no vLLM.
FROM python:3.12-slim
RUN --mount=target=/src pip install --no-cache-dir --require-hashes -r /src/requirements/services.txt \
    && pip install --no-cache-dir --no-deps /src \
    && useradd --uid 2000 --create-home tokenq \
    && install -d -o tokenq -m 700 /data
COPY --chmod=755 docker/healthcheck.py /opt/tokenq/
USER tokenq
WORKDIR /home/tokenq
ENTRYPOINT ["tokenq"]
