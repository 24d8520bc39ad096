"""A device's resident memory, beside that of a Python that has only imported torch.

    python -m benchmarks.network.device_memory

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

from benchmarks.network.lab import Lab
from benchmarks.stored import RESULTS, read
from fedspike.common.data.catalogue import SAMPLE_FILE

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
    prelude = f"import os; os.environ['NUMBA_CACHE_DIR'] = {str(folder / 'kernels')!r}"
    cases = {"`edge`, first start": [], "`edge`": [], "Paper size": paper}
    about = {"torch": torch.__version__, "alone": alone}
    return [about | {"case": case} | device(folder, settings, prelude) for case, settings in cases.items()]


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
