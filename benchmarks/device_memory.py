"""A device's resident memory, beside that of release 0.1.0 and of a Python that has only imported torch.

    python benchmarks/device_memory.py

It replaces this torch build's rows in results/device-memory.csv. A device trains for two rounds, and is idle once
its server has gone. Its kernels are compiled beforehand, except in the row of the first start.
"""

import csv
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from lab import Lab
from stored import RESULTS, Table, first_release, read

from fedspike.common.data.sources import SAMPLE_FILE

NAME = "device-memory"
ONE = ["federation.clients=1", "federation.per_round=1", "federation.rounds=1000", "evaluation.every=0"]
PAPER = ["data.channels=3", "data.image_size=32", "model.width=1", "model.timesteps=20", "model.encoding=poisson"]


def mebibytes(status: str) -> dict[str, int]:
    """The peak and the present size, from /proc/PID/status."""
    fields = dict(line.split(":", 1) for line in status.splitlines())
    return {ours: int(fields[theirs].split()[0]) // 1024 for ours, theirs in (("peak", "VmHWM"), ("idle", "VmRSS"))}


def device(folder: Path, settings: list[str], prelude: str) -> dict[str, int]:
    with Lab(Path(tempfile.mkdtemp(dir=folder)), [*ONE, *settings]) as lab:
        server, node = lab.serve(prelude=prelude), lab.join("device-1", "--device", "cpu", prelude=prelude)
        node.wait_for("Round 2: uploading")
        server.kill()
        node.wait_for(r"(?s)Round 2: uploading.*Trying again")
        time.sleep(1)
        return mebibytes(Path(f"/proc/{node.popen.pid}/status").read_text())


def measure(folder: Path) -> list[dict[str, object]]:
    with np.load(SAMPLE_FILE) as sample:
        arrays = {key: sample[key][:32] for key in sample.files if "_" in key}
        np.savez(folder / "batch.npz", classes=sample["classes"], **arrays)
    paper = [*PAPER, f"data.source={folder / 'batch.npz'}", "train.lr=0.001"]
    script = "import torch; print(open('/proc/self/status').read(), end='')"
    alone = mebibytes(subprocess.check_output([sys.executable, "-c", script], text=True))["idle"]
    rows = []
    for release, path in (("0.1.0", [str(first_release(folder))]), ("now", [])):
        cache = str(folder / f"kernels-{release}")
        prelude = f"import os, sys; sys.path[:0] = {path!r}; os.environ['NUMBA_CACHE_DIR'] = {cache!r}"
        for case, settings in (("`edge`, first start", []), ("`edge`", []), ("Paper size", paper)):
            about = {"torch": torch.__version__, "alone": alone, "case": case, "release": release}
            rows.append(about | device(folder, settings, prelude))
            print(rows[-1], file=sys.stderr, flush=True)
    return rows


def device_memory() -> Table:
    rows = read(NAME)
    old = {(row["torch"], row["case"]): row for row in rows if row["release"] == "0.1.0"}
    table = [["torch", "Device", "torch alone", "Peak", "Idle", "Peak in 0.1.0", "Idle in 0.1.0"]]
    for row in (row for row in rows if row["release"] == "now"):
        before = old[row["torch"], row["case"]]
        sizes = row["alone"], row["peak"], row["idle"], before["peak"], before["idle"]
        table.append([row["torch"], row["case"], *(f"{int(size):,}" for size in sizes)])
    return table


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        rows = measure(Path(folder))
    path = RESULTS / f"{NAME}.csv"
    others = [row for row in read(NAME) if row["torch"] != torch.__version__] if path.exists() else []
    with path.open("w") as file:
        writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(others + rows)


if __name__ == "__main__":
    main()
