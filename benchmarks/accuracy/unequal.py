"""Keeps the results of the sweep `unequal`: python -m benchmarks.accuracy.unequal NAME SWEEP-FOLDER"""

import csv
import statistics
import sys
from pathlib import Path

import numpy as np

from benchmarks.stored import RESULTS, Rows, Table, by, read, spread
from fedspike.server.run.results import Run
from fedspike.server.schedule.speeds import slowness
from fedspike.sim.sweep.grid import Grid

MARGIN = 0.02


def row_of(run: Run, sync: Run) -> dict[str, object]:
    assert run.summary is not None and sync.summary is not None and run.config.fleet.spread  # noqa: PT018
    wanted, counts = sync.summary["accuracy"] - MARGIN, np.array(run.class_counts)
    slowest = np.argsort(-slowness(run.config.seed, len(counts), run.config.fleet.spread))[: len(counts) // 3]
    return {
        "seed": run.config.seed,
        "accuracy": run.summary["accuracy"],
        "slow_accuracy": round(np.average(run.summary["class_accuracy"], weights=counts[slowest].sum(0)), 4),
        "clock": round(run.summary["clock"], 2),
        "reached": next((round(line["clock"], 2) for line in run.metrics if line.get("accuracy", 0) >= wanted), ""),
    }


def table(name: str) -> Table:
    cells = by(read(f"unequal-{name}"), "way")
    found = [["Way", "Accuracy (%)", "Simulated seconds", "Sooner"]]
    for way, rows in cells.items():
        pairs = zip(rows, cells["sync"], strict=True)
        gains = [float(sync["reached"]) / float(row["reached"] or "inf") for row, sync in pairs]
        sooner = f"{statistics.geometric_mean(gains):.2f}×" if all(gains) else "not on every seed"
        found.append([way, spread(rows), f"{statistics.mean(float(row['clock']) for row in rows):.0f}", sooner])
    return found


if __name__ == "__main__":
    runs = {cell.place.labels["way"]: cell.runs for cell in Grid.read(Path(sys.argv[2])).cells if cell.runs}
    found: Rows = [
        {"way": way} | row_of(run, sync) for way in runs for run, sync in zip(runs[way], runs["sync"], strict=True)
    ]
    with (RESULTS / f"unequal-{sys.argv[1]}.csv").open("w") as file:
        writer = csv.DictWriter(file, list(found[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(found)
