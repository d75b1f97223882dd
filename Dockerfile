# Targets: slim (the default: CPU server, client and gateway), full (adds embed, train and export) and gpu.
# None holds an encoder's weights. Mount a repository from `siteblind export` at /models.
# HOME is set only after the installs, or pip would leave folders there that the user cannot write to.

FROM scratch AS source
COPY pyproject.toml README.md LICENSE /
COPY client /client
COPY training /training
COPY deploy/siteblind_deploy /deploy/siteblind_deploy


FROM nvcr.io/nvidia/tritonserver:26.05-py3 AS gpu
# The image's own Triton serves, with our engines as its backend.
ENV PATH=/opt/siteblind/bin:$PATH SITEBLIND_TRITON=/opt/tritonserver SITEBLIND_CACHE=/cache SITEBLIND_STATE=/state
# Without a GPU that it can use, it refuses to serve, unless it is given --engine cpu.
ENV SITEBLIND_NEEDS_GPU=1
RUN --mount=from=source,target=/source \
    python3 -m venv --without-pip /opt/siteblind \
    && python3 -m pip --python /opt/siteblind/bin/python install --no-cache-dir '/source[gpu]' \
    && install -d -o 1000 -g 1000 /cache /models /state
USER 1000:1000
ENV HOME=/cache
WORKDIR /cache
EXPOSE 8001 8002
HEALTHCHECK --start-period=30m CMD ["python", "-m", "siteblind_deploy.health"]
ENTRYPOINT ["siteblind"]
CMD ["serve", "/models"]


FROM python:3.11-slim-bookworm AS cpu
ENV SITEBLIND_CACHE=/cache SITEBLIND_STATE=/state
RUN --mount=from=source,target=/source \
    pip install --no-cache-dir '/source[serve,gateway]' \
    && useradd --uid 1000 --no-create-home siteblind \
    && install -d -o 1000 -g 1000 /cache /models /state
WORKDIR /cache
EXPOSE 8001 8002 8003 11112
HEALTHCHECK --start-period=10m CMD ["python", "-m", "siteblind_deploy.health"]
ENTRYPOINT ["siteblind"]
CMD ["serve", "/models"]


FROM cpu AS full
RUN --mount=from=source,target=/source pip install --no-cache-dir '/source[all]'
USER 1000:1000
ENV HOME=/cache


FROM cpu AS slim
USER 1000:1000
ENV HOME=/cache
