#!/usr/bin/env bash
# Runs the kernels' oracle tests and one device's round on an emulated aarch64 processor, that of a Raspberry Pi 4.
# Needs root, debootstrap and qemu-user-static. The server runs on this machine's own processor, on loopback.
set -euo pipefail
cd "$(dirname "$0")/../.."
bin=$PWD/.venv/bin work=$(mktemp -d)
trap 'kill $(jobs -p) 2>/dev/null || true; rm -rf "$work"' EXIT

debootstrap --foreign --arch arm64 --variant=minbase --include=python3,libstdc++6,libgomp1 bookworm "$work/root" >"$work/log"
for package in "$work"/root/var/cache/apt/archives/*.deb; do
    dpkg-deb --fsys-tarfile "$package" | tar x --keep-directory-symlink -C "$work/root"
done
"$bin/uv" pip install -q --python "$bin/python" --python-platform aarch64-manylinux_2_28 --python-version 3.11 \
    --target "$work/packages" --compile-bytecode -r pyproject.toml pytest hypothesis ${TORCH:-torch==2.9.1}
mkdir "$work/source"
git ls-files -co --exclude-standard -z | tar c --null -T - --ignore-failed-read | tar x -C "$work/source"
cd "$work/source"

# Numba would read the host's /proc/cpuinfo, so it is told which processor this is.
on_arm() {
    PYTHONPATH="$work/source:$work/packages" NUMBA_CPU_NAME=cortex-a72 NUMBA_CPU_FEATURES=+neon,+fp-armv8 \
        OMP_NUM_THREADS=1 qemu-aarch64-static -cpu cortex-a72 -L "$work/root" "$work/root/usr/bin/python3.11" "$@"
}
on_arm -c 'import platform, torch; print(platform.machine(), "torch", torch.__version__)'
on_arm -m pytest -q tests/common/snn/test_engines.py -k 'reference or packed or winograd or own_way or exactly_one or by_hand'

address=127.0.0.1:$("$bin/python" -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])')
"$bin/fedspike" provision --host "$address" --devices 1
"$bin/fedspike" partition federation.clients=20
"$bin/fedspike" serve federation.{clients,per_round,rounds}=1 network.{deadline=3000,silence=600,linger=600} \
    evaluation.settle_samples=0 --listen "$address" &
no_proxy='*' on_arm -m fedspike join credentials/bundles/device-1.json --data shards/device-1.npz 2>&1 | tee "$work/log"
wait $!
grep -q 'engine: fused' "$work/log"
# The files differ, since only the server's names its dataset.
checksum=$(grep -aoE '[0-9a-f]{64}' runs/edge-served/model.safetensors)
grep -qa "$checksum" runs/device-1/model.safetensors
echo "An emulated aarch64 device trained a round on the fused engine, and has the server's model."
