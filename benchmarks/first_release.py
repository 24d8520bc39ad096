"""Times this checkout against the first release, in turns: python benchmarks/first_release.py [TURNS]

Each figure is the median of the turns, with the kernels already compiled. It needs the git history.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image
from stored import RESULTS, Rows, Table, append, first_release, read

from fedspike.common.data.sources import SAMPLE_FILE

NAME, ROOT = "first-release", Path(__file__).parents[1]


class Release:
    def __init__(self, source: Path, folder: Path) -> None:
        self.source, self.folder = source, folder

    def output(self, *arguments: str) -> bytes:
        command, variables = [sys.executable, "-m", "fedspike", *arguments], {"PYTHONPATH": str(self.source)}
        return subprocess.check_output(command, cwd=self.folder, env=os.environ | variables)

    def seconds(self, *arguments: str) -> float:
        began = time.perf_counter()
        self.output(*arguments)
        return time.perf_counter() - began

    def step(self, preset: str) -> float:
        mixed = ["runtime.precision=mixed"] * (self.source == ROOT)
        return json.loads(self.output("bench", preset, *mixed, "--json"))["step_seconds"]


# With how many times the usual number of turns each gets.
TASKS: dict[str, tuple[int, Callable[[Release], float]]] = {
    "A training step of `short-cifar10`": (2, lambda release: release.step("short-cifar10")),
    "A training step of `fast-cifar10`": (2, lambda release: release.step("fast-cifar10")),
    "`fedspike predict` on one image": (4, lambda release: release.seconds("predict", "model", "image.png")),
    "`fedspike run`": (1, lambda release: release.seconds("run")),
}


def measure(folder: Path, turns: int) -> Rows:
    with np.load(SAMPLE_FILE) as sample:
        Image.fromarray(sample["x_test"][0]).save(folder / "image.png")
    releases = Release(first_release(folder), folder), Release(ROOT, folder)
    releases[0].output("run", "federation.rounds=1", "--inline", "--out", "model")
    releases[1].output("predict", "model", "image.png")
    rows = []
    for task, (times, work) in TASKS.items():
        then, now = zip(*([work(release) for release in releases] for _ in range(times * turns)), strict=True)
        rows.append({"task": task, "then": round(statistics.median(then), 3), "now": round(statistics.median(now), 3)})
    return rows


def table() -> Table:
    found = [["Seconds for", "0.1.0", "Now", "Speed-up"]]
    for row in read(NAME):
        then, now = float(row["then"]), float(row["now"])
        found.append([row["task"], f"{then:.3g}", f"{now:.3g}", f"{then / now:.2f}×"])
    return found


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        measured = measure(Path(scratch), int(sys.argv[1]) if sys.argv[1:] else 2)
    (RESULTS / f"{NAME}.csv").unlink(missing_ok=True)
    append(NAME, measured)
