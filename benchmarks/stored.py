"""The files in benchmarks/results/, as rows, and their means as a table's cells."""

import csv
import statistics
from pathlib import Path
from typing import Any

from fedspike.sim.sweep.intervals import mean_and_margin

RESULTS = Path(__file__).parent / "results"
FORMS = {"accuracy": (100, ".1f"), "ece": (1, ".3f"), "microjoules": (1, ".1f")}

Rows = list[dict[str, Any]]
Table = list[list[str]]


def read(name: str) -> Rows:
    with (RESULTS / f"{name}.csv").open() as file:
        return [row for row in csv.DictReader(file) if row.get("status", "done") == "done"]


def append(name: str, rows: Rows) -> None:
    with (RESULTS / f"{name}.csv").open("a") as file:
        writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
        if not file.tell():
            writer.writeheader()
        writer.writerows(rows)


def by(rows: Rows, key: str) -> dict[str, Rows]:
    return {label: [row for row in rows if row[key] == label] for label in dict.fromkeys(row[key] for row in rows)}


def values(rows: Rows, key: str = "accuracy") -> list[float]:
    return [float(row[key]) for row in rows]


def _form(key: str) -> tuple[int, str]:
    return FORMS[key.removeprefix("shifted_").removeprefix("validation_").removeprefix("personal_")]


def spread(rows: Rows, key: str = "accuracy") -> str:
    """The mean, and the standard deviation over seeds."""
    scale, form = _form(key)
    found = [scale * value for value in values(rows, key)]
    return format(statistics.mean(found), form) + (f" ± {statistics.stdev(found):{form}}" if found[1:] else "")


def paired(rows: Rows, baseline: Rows, key: str = "accuracy") -> str:
    """The mean difference, seed by seed, with its 95% interval."""
    scale, form = _form(key)
    others = {row["seed"]: float(row[key]) for row in baseline}
    differences = [scale * (float(row[key]) - others[row["seed"]]) for row in rows if row["seed"] in others]
    mean, margin = mean_and_margin(differences)
    return f"{mean:+z{form}}" + ("" if margin is None else f" ± {margin:{form}}")
