"""Keeps the results of the sweep `unequal`: python -m benchmarks.accuracy.unequal NAME SWEEP-FOLDER"""

import csv
import statistics
import sys
from pathlib import Path

import numpy as np

from benchmarks.stored import RESULTS, Rows, Table, by, paired, read, spread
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


def sooner(rows: Rows, syncs: Rows) -> tuple[str, str]:
    """By seed, and their mean."""
    gains = [float(sync["reached"]) / float(row["reached"] or "inf") for row, sync in zip(rows, syncs, strict=True)]
    each = ", ".join(f"{gain:.1f}×" if gain else "never" for gain in gains)
    return each, f"{statistics.geometric_mean(gains):.2f}×" if all(gains) else ""


def unequal(name: str) -> Table:
    cells = by(read(f"unequal-{name}"), "way")
    table = [["Way", "Accuracy (%)", "On the slowest third's classes (%)", "Whole run (s)", "Sooner, by seed", "Mean"]]
    for way, rows in cells.items():
        clock = f"{statistics.mean(float(row['clock']) for row in rows):.0f}"
        table.append([way, spread(rows), spread(rows, "slow_accuracy"), clock, *sooner(rows, cells["sync"])])
    return table


def own_tasks() -> Table:
    cells = by(read("own-tasks"), "method")
    table = [["Method", "Personal accuracy (%)", "Against training alone"]]
    for name, rows in cells.items():
        gain = "" if name == "alone" else paired(rows, cells["alone"], "personal_accuracy")
        table.append([f"`{name}`", spread(rows, "personal_accuracy"), gain])
    return table


if __name__ == "__main__":
    runs = {cell.place.labels["way"]: cell.runs for cell in Grid.read(Path(sys.argv[2])).cells if cell.runs}
    found: Rows = [
        {"way": way} | row_of(run, sync) for way in runs for run, sync in zip(runs[way], runs["sync"], strict=True)
    ]
    with (RESULTS / f"unequal-{sys.argv[1]}.csv").open("w") as file:
        writer = csv.DictWriter(file, list(found[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(found)
