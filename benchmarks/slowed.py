"""Wall time on the testbed, with one of three devices ten times slower: python benchmarks/slowed.py [SEED ...]"""

import itertools
import statistics
import subprocess
import sys
import tempfile

from stored import Rows, Table, append, by, read, spread, values
from unequal import MARGIN, sooner

import fedspike

WAYS = {  # the quicker ways get more rounds, and still end before the synchronous run
    "sync": [],
    "epochs": ["fleet.fit=epochs", "federation.rounds=16"],
    "async": ["federation.mode=async", "federation.buffer=2", "federation.rounds=32"],
}


def measure(seed: str) -> Rows:
    rows: Rows = []
    for way, words in WAYS.items():
        with tempfile.TemporaryDirectory() as out:
            command = ["testbed", "edge", f"seed={seed}", *words, "--slow", "10", "--out", out]
            subprocess.run([sys.executable, "-m", "fedspike", *command], check=True)
            lines = fedspike.load_run(out).metrics
        clock = [round(own, 1) for own in itertools.accumulate(line["seconds"] for line in lines)]
        rows.append({"way": way, "seed": seed, "accuracy": lines[-1]["accuracy"], "clock": clock[-1]})
        near = (at for at, line in zip(clock, lines, strict=True) if line["accuracy"] >= rows[0]["accuracy"] - MARGIN)
        rows[-1]["reached"] = next(near, "")
    return rows


def table() -> Table:
    cells, found = by(read("slowed"), "way"), [["Way", "Accuracy (%)", "All rounds (s)", "Sooner, by seed", "Mean"]]
    for way, rows in cells.items():
        found.append([way, spread(rows), f"{statistics.mean(values(rows, 'clock')):.0f}", *sooner(rows, cells["sync"])])
    return found


if __name__ == "__main__":
    for rows in map(measure, sys.argv[1:] or ["0", "1", "2"]):
        append("slowed", rows)
