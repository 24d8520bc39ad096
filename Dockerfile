# A CPU-only image of a fedspike server or node, for amd64 and arm64. It has no Ray.
FROM python:3.11-slim

RUN pip install --no-cache-dir --index-url https://download.pytorch.org/whl/cpu torch torchvision

COPY . /src
RUN pip install --no-cache-dir /src && rm -rf /src

# A new named volume takes its owner from the folder that it is mounted on, so each mount point is made here.
RUN useradd --uid 10001 --create-home fedspike \
    && mkdir -p /node /results /setup/authority /setup/server \
    && for number in $(seq 8); do mkdir "/setup/device-$number"; done \
    && chown -R fedspike /node /results /setup

USER 10001
WORKDIR /home/fedspike
CMD ["fedspike", "--help"]
