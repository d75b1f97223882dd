# Targets: slim (the default: CPU server, client and gateway), full (adds embed, train and export) and gpu.
# None holds an encoder's weights. Mount a repository from `siteblind export` at /models.
# HOME is set only after the installs, or they would leave folders there that the user cannot write to.

FROM scratch AS source
COPY .python-version pyproject.toml README.md LICENSE /
COPY client /client
COPY training /training
COPY deploy/siteblind_deploy /deploy/siteblind_deploy


# This stage has a compiler, so that the CPU images need none.
FROM python:3.14-trixie AS tools
RUN pip install --no-cache-dir uv==0.14.0
RUN --mount=from=source,target=/source \
    uv --directory /source pip install --system --no-cache '.[serve]' \
    && siteblind install-triton /opt/tritonserver


FROM nvcr.io/nvidia/tritonserver:26.12-py3 AS gpu
# The image's own Triton serves, with our backend on a Python of our own.
ENV PATH=/opt/siteblind/bin:$PATH SITEBLIND_TRITON=/opt/tritonserver SITEBLIND_CACHE=/cache SITEBLIND_STATE=/state
# Without a GPU that it can use, it refuses to serve, unless it is given --engine cpu.
ENV SITEBLIND_NEEDS_GPU=1
# The compiler stays, because PyTorch's engines need it.
# hadolint ignore=DL3008
RUN apt-get update && apt-get install -y --no-install-recommends gcc libc6-dev && rm -rf /var/lib/apt/lists/*
RUN --mount=from=source,target=/source --mount=from=tools,source=/usr/local/bin/uv,target=/usr/local/bin/uv \
    UV_PYTHON_INSTALL_DIR=/opt/python uv --directory /source venv --no-cache --managed-python /opt/siteblind \
    && uv --directory /source pip install --python /opt/siteblind --no-cache '.[gpu]' \
    && SITEBLIND_CACHE=/tmp/cache siteblind install-triton /opt/tritonserver && rm -r /tmp/cache \
    && install -d -o 1000 -g 1000 /cache /models /state
USER 1000:1000
ENV HOME=/cache
WORKDIR /cache
EXPOSE 8001 8002
HEALTHCHECK --start-period=30m CMD ["python", "-m", "siteblind_deploy.health"]
ENTRYPOINT ["siteblind"]
CMD ["serve", "/models"]


FROM python:3.14-slim-trixie AS cpu
ENV SITEBLIND_TRITON=/opt/tritonserver SITEBLIND_CACHE=/cache SITEBLIND_STATE=/state
COPY --from=tools /opt/tritonserver /opt/tritonserver
RUN --mount=from=source,target=/source --mount=from=tools,source=/usr/local/bin/uv,target=/usr/local/bin/uv \
    uv --directory /source pip install --system --no-cache '.[serve,gateway]' \
    && useradd --uid 1000 --no-create-home siteblind \
    && install -d -o 1000 -g 1000 /cache /models /state
WORKDIR /cache
EXPOSE 8001 8002 8003 11112
HEALTHCHECK --start-period=10m CMD ["python", "-m", "siteblind_deploy.health"]
ENTRYPOINT ["siteblind"]
CMD ["serve", "/models"]


FROM cpu AS full
RUN --mount=from=source,target=/source --mount=from=tools,source=/usr/local/bin/uv,target=/usr/local/bin/uv \
    uv --directory /source pip install --system --no-cache '.[all]'
USER 1000:1000
ENV HOME=/cache


FROM cpu AS slim
USER 1000:1000
ENV HOME=/cache
