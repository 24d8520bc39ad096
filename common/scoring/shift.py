"""Quality under shift: a model's scores on each corruption at each severity, and their means."""

import statistics
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from fedspike.common.data.dataset import Samples
from fedspike.common.data.kinds.image.corruptions import CORRUPTIONS, SEVERITIES, corrupt
from fedspike.common.events import Note, Observer, ignore
from fedspike.common.scoring.metrics import SCORES, evaluate
from fedspike.common.snn.running.ensemble import Model

OWN = "fedspike's own corruptions"

Shifted = tuple[str, int, Samples]  # a corruption, a severity, and the images


def own_corruptions(
    samples: Samples, names: Sequence[str] = tuple(CORRUPTIONS), severities: Sequence[int] = SEVERITIES
) -> Iterator[Shifted]:
    for name in names:
        for severity in severities:
            yield name, severity, Samples(corrupt(np.asarray(samples.values), name, severity), samples.labels)


def under_shift(model: Model, sets: Iterable[Shifted], source: str, observe: Observer = ignore) -> dict[str, Any]:
    rows: list[dict[str, Any]] = []
    for name, severity, samples in sets:
        if not rows or rows[-1]["corruption"] != name:
            observe(Note(f"Scoring under {name}."))
        rows.append({"corruption": name, "severity": severity, "samples": len(samples), **evaluate(model, samples)})
    by_severity = [
        {"severity": severity, **_mean([row for row in rows if row["severity"] == severity])}
        for severity in sorted({row["severity"] for row in rows})
    ]
    return {"source": source, "mean": _mean(rows), "by_severity": by_severity, "results": rows}


def _mean(rows: list[dict[str, Any]]) -> dict[str, float]:
    return {score: statistics.fmean(row[score] for row in rows) for score in SCORES}
