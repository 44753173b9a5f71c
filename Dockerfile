# docker build --target serving .   answers requests; no PyTorch, so it leaves training to workers
# docker build --target gpu .       serves and trains on an NVIDIA GPU
# docker build .                    serves and trains on the CPU (the target `trainer`)
# Without a Docker engine: docker/buildah.sh
ARG BASE_IMAGE=python:3.11-slim-bookworm
FROM $BASE_IMAGE AS python
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ROOT_USER_ACTION=ignore PYTHONUNBUFFERED=1

FROM python AS lists
WORKDIR /source
COPY pyproject.toml ./
COPY docker/requirements.py docker/
RUN for name in build serving trainer gpu; do python docker/requirements.py $name > $name.txt || exit; done

FROM python AS wheel
WORKDIR /source
COPY constraints.txt ./
COPY --from=lists /source/build.txt ./
RUN pip install -c constraints.txt -r build.txt
COPY . .
RUN pip wheel --no-deps --no-build-isolation --wheel-dir /wheel .

FROM python AS base
RUN useradd --uid 10001 --create-home factorline \
    && install -d -o factorline -g factorline -m 700 /var/lib/factorline /srv/factorline
# The installed code is read-only to its user, so compiled kernels and downloaded encoders go to the home.
ENV FACTORLINE_HOME=/var/lib/factorline \
    NUMBA_CACHE_DIR=/var/lib/factorline/.cache/numba \
    TRITON_CACHE_DIR=/var/lib/factorline/.cache/triton \
    HF_HOME=/var/lib/factorline/.cache/huggingface
WORKDIR /home/factorline
VOLUME /var/lib/factorline
EXPOSE 8000
HEALTHCHECK --start-period=60s \
    CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8000); c.request('GET', '/health/ready'); exit(c.getresponse().status != 200)"]
ENTRYPOINT ["factorline"]
CMD ["serve", "--host", "0.0.0.0"]
# Every package is installed at its version in this lock file.
COPY constraints.txt /opt/factorline/

FROM base AS serving
COPY --from=lists /source/serving.txt /opt/factorline/
RUN pip install -c /opt/factorline/constraints.txt -r /opt/factorline/serving.txt
COPY --from=wheel /wheel /opt/factorline/
RUN pip install --no-deps /opt/factorline/*.whl
USER 10001

FROM base AS gpu
# Triton compiles a small launcher for its kernels when they first run.
RUN apt-get update && apt-get install --yes --no-install-recommends gcc libc6-dev && rm -rf /var/lib/apt/lists/*
COPY --from=lists /source/gpu.txt /opt/factorline/
RUN pip install -c /opt/factorline/constraints.txt -r /opt/factorline/gpu.txt
COPY --from=wheel /wheel /opt/factorline/
RUN pip install --no-deps /opt/factorline/*.whl
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 10001

FROM base AS trainer
# The index that has PyTorch's CPU build; by default PyTorch's own.
ARG TORCH_INDEX
COPY docker/install_torch.py /opt/factorline/docker/
RUN python /opt/factorline/docker/install_torch.py --ignore-gpu
COPY --from=lists /source/trainer.txt /opt/factorline/
RUN pip install -c /opt/factorline/constraints.txt -r /opt/factorline/trainer.txt
COPY --from=wheel /wheel /opt/factorline/
RUN pip install --no-deps /opt/factorline/*.whl
USER 10001
