# A CPU-only image of a fedspike server or node, for amd64 and arm64. It has no Ray.
# BASE needs Python 3.11 or later with venv. An empty TORCH_INDEX takes TORCH from pip's usual index.
ARG BASE=python:3.11-slim
FROM $BASE
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
ARG TORCH="torch torchvision"

ENV PATH=/opt/fedspike/bin:$PATH
RUN python3 -m venv /opt/fedspike \
    && pip install --no-cache-dir 'pip>=24.1' \
    && pip install --no-cache-dir ${TORCH_INDEX:+--index-url "$TORCH_INDEX"} $TORCH

COPY . /src
RUN pip install --no-cache-dir /src && rm -rf /src

# A new volume takes its owner from the folder that it is mounted on, so each mount point is made here.
RUN useradd --uid 10001 --create-home fedspike \
    && mkdir -p /node /results /setup/authority /setup/server /setup/unclaimed \
    && chown -R fedspike /node /results /setup

USER 10001
WORKDIR /home/fedspike
CMD ["fedspike", "--help"]
