#!/usr/bin/env bash
# Builds the image and brings docker-compose.yml up to a finished model, with no Docker engine and no registry.
# Needs root, podman, runc, netavark, aardvark-dns, catatonit, iptables, debootstrap and docker-compose.
# The containers run in network and mount namespaces of their own, and all their files are removed at the end.
set -euo pipefail
cd "$(dirname "$0")/../.."
export TORCH="${TORCH:-torch torchvision}" CLIENTS="${CLIENTS:-3}" SETTINGS="${SETTINGS:-}"

if [ "${1:-}" != inside ]; then
    work=$(mktemp -d /tmp/compose-XXXX)
    trap 'rm -rf "$work"' EXIT
    debootstrap --variant=minbase --include=python3,python3-venv bookworm "$work/base" >"$work/base.log"
    # The build has no network, so the base image holds every wheel.
    mkdir "$work/source"
    git ls-files -co --exclude-standard -z | tar c --null -T - --ignore-failed-read | tar x -C "$work/source"
    .venv/bin/pip download -q ${TORCH_INDEX:+--extra-index-url "$TORCH_INDEX"} -d "$work/base/wheels" \
        'pip>=24.1' 'setuptools>=77' $TORCH "$work/source"
    printf '[global]\nno-index = true\nfind-links = /wheels\n' >"$work/base/etc/pip.conf"
    unshare --net --mount --pid --fork --mount-proc "$0" inside "$work"
    exit
fi

work=$2
cd "$work/source"
ip link set lo up
mount -t tmpfs tmpfs /run
export CONTAINERS_CONF="$work/containers.conf" DOCKER_HOST="unix://$work/podman.sock"
cat >"$CONTAINERS_CONF" <<CONF
[containers]
default_ulimits = ["nofile=1024:1024", "nproc=1024:1024"]
[network]
network_backend = "netavark"
network_config_dir = "$work/networks"
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "file"
CONF
podman() { command podman --root "$work/root" --runroot "$work/run" --tmpdir "$work/tmp" "$@"; }

tar c -C "$work/base" . | podman import -q --change 'ENV PATH=/usr/sbin:/usr/bin:/sbin:/bin' - localhost/base
podman build -q --layers=false --network host --ulimit nofile=1024:1024 --ulimit nproc=1024:1024 \
    --build-arg BASE=localhost/base --build-arg TORCH_INDEX= --build-arg TORCH -t localhost/built .
podman tag localhost/built docker.io/library/fedspike-{results,setup,server,device} # the names that compose looks for

podman system service --time 0 "$DOCKER_HOST" &
# Podman leaves health checks to systemd's timers, which do not run here.
while sleep 5; do
    for container in $(podman ps -q); do podman healthcheck run "$container" >/dev/null 2>&1 || true; done
done &
until [ -S "$work/podman.sock" ]; do sleep 0.2; done
timeout 1200 docker-compose up --no-build

podman ps -a --format '{{.Names}} {{.ExitCode}}' | tee "$work/statuses"
[ "$(grep -c ' 0$' "$work/statuses")" = $((CLIENTS + 3)) ]
for number in $(seq "$CLIENTS"); do
    podman cp "fedspike-device-$number:/node/model/model.safetensors" "$work/model"
    cmp "$work/model" "results/run-$CLIENTS/model.safetensors"
done
docker-compose down -v
echo "The server and $CLIENTS devices ended with the same model: $(grep -m1 accuracy "results/run-$CLIENTS/summary.json")"
