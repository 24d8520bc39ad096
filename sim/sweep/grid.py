"""A sweep's finished runs by cell, as its tables and figures read them. `sweep.json` says which run lies where."""

import json
import statistics
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple, Self

from pydantic import BaseModel, ValidationError

from fedspike.common.errors import InputError, some
from fedspike.server.run.results import Run, load_run

GRID_FILE = "sweep.json"
VERSION = 1


class Metric(NamedTuple):
    title: str
    form: str  # for `format`; "%" makes it a percentage


_SCORES = {
    "accuracy": ("accuracy", ".2%"),
    "nll": ("NLL", ".3f"),
    "brier": ("Brier score", ".4f"),
    "ece": ("ECE", ".3f"),
}
METRICS = {
    **{key: Metric(f"Test {title}", form) for key, (title, form) in _SCORES.items()},
    **{f"validation_{key}": Metric(f"Validation {title}", form) for key, (title, form) in _SCORES.items()},
    "personal_accuracy": Metric("Personal accuracy", ".2%"),
    "loss": Metric("Training loss", ".3f"),
    "cross_entropy": Metric("Training cross-entropy", ".3f"),
    "kl": Metric("KL of the bottleneck", ".1f"),
    "spike_rate": Metric("Spike rate", ".1%"),
    "microjoules": Metric("µJ for one sample", ".3g"),
    "epsilon": Metric("ε spent", ".2f"),
    "upload_bytes": Metric("Bytes uploaded", ",.0f"),
    "download_bytes": Metric("Bytes downloaded", ",.0f"),
    "clock": Metric("Simulated seconds", ".1f"),
    "seconds": Metric("Seconds", ".1f"),
}


def described(metric: str) -> Metric:
    """A plug-in's goes by its name."""
    return METRICS.get(metric, Metric(metric, ".4g"))


def usual_metric(runs: Sequence[Run]) -> str:
    """Validation accuracy if every run has it, so that a choice never saw the test set.

    Where some clients keep tensors local, only personal accuracy compares all the runs.
    """

    def all_have(metric: str) -> bool:
        return bool(runs) and all(final_value(run, metric) is not None for run in runs)

    if all_have("personal_accuracy") and any(run.personal_models for run in runs):
        return "personal_accuracy"
    return "validation_accuracy" if all_have("validation_accuracy") else "accuracy"


def final_value(run: Run, metric: str) -> float | None:
    """The summary's, or else the last round's. The spike rate is the layers' mean, on the test set."""
    if not run.summary:
        return None
    energy = run.summary.get("energy") or {}
    rates = [layer["spike_rate"] for layer in energy.get("layers", ()) if layer["spike_rate"] is not None]
    spike_rate = statistics.mean(rates) if rates else None
    derived = {"microjoules": energy.get("microjoules"), "spike_rate": spike_rate}
    return (run.metrics[-1] | run.summary | run.summary.get("privacy", {}) | derived).get(metric)


def applies(metric: str, run: Run) -> bool:
    """A global model whose local tensors nobody trained has no scores worth a table or a figure."""
    return not (metric.removeprefix("validation_") in _SCORES and run.personal_models)


def curve(run: Run, metric: str) -> dict[int, float]:
    """By round. Here the spike rate is that of the clients' training."""
    if not applies(metric, run):
        return {}
    if metric == "spike_rate":
        rates = {line["round"]: line["spike_rates"] for line in run.metrics if "spike_rates" in line}
        return {round: statistics.mean(layers.values()) for round, layers in rates.items()}
    return {line["round"]: line[metric] for line in run.metrics if line.get(metric) is not None}


def stored(folder: Path) -> Run | None:
    try:
        return load_run(folder)
    except InputError:
        return None


class Place(BaseModel):
    labels: dict[str, str]  # by axis
    folders: list[str]  # by seed, within runs/
    published: float | None = None


class Layout(BaseModel):
    version: int = VERSION
    cells: list[Place]


@dataclass(frozen=True)
class Results:
    """One cell's."""

    place: Place
    runs: list[Run]  # those that have finished

    def values(self, metric: str) -> list[float]:
        return list(self.by_seed(metric).values())

    def by_seed(self, metric: str) -> dict[int, float]:
        values = {run.config.seed: final_value(run, metric) for run in self.runs if applies(metric, run)}
        return {seed: value for seed, value in values.items() if value is not None}


@dataclass(frozen=True)
class Grid:
    cells: list[Results]
    whole: dict[str, list[str]] = field(default_factory=dict)  # the axes of the sweep of which this may be a part

    @classmethod
    def of(cls, layout: Layout, out: Path) -> Self:
        def finished(place: Place) -> list[Run]:
            return [run for name in place.folders if (run := stored(out / "runs" / name)) and run.summary]

        grid = cls([Results(place, finished(place)) for place in layout.cells])
        return replace(grid, whole=grid.axes)

    @classmethod
    def read(cls, out: Path) -> Self:
        try:
            content = json.loads((out / GRID_FILE).read_bytes())
            if content["version"] != VERSION:
                raise InputError(f"{out / GRID_FILE} is not in format version {VERSION}. Upgrade fedspike.")
            return cls.of(Layout.model_validate(content), out)
        except (OSError, json.JSONDecodeError, UnicodeError, ValidationError, KeyError, TypeError):
            raise InputError(f"{out / GRID_FILE} cannot be read. The sweep's command writes it again.") from None

    @property
    def runs(self) -> list[Run]:
        return list({run.folder: run for cell in self.cells for run in cell.runs}.values())

    @property
    def axes(self) -> dict[str, list[str]]:
        """Each axis's labels, in the sweep's order."""
        names = self.cells[0].place.labels if self.cells else ()
        return {axis: list(dict.fromkeys(cell.place.labels[axis] for cell in self.cells)) for axis in names}

    @property
    def logged(self) -> list[str]:
        """The names of the metrics that plug-ins logged in a last round."""
        return sorted({key for run in self.runs for line in run.metrics[-1:] for key in line if "." in key})

    @property
    def varying(self) -> list[str]:
        return [axis for axis, labels in self.axes.items() if labels[1:]]

    def begun(self, out: Path) -> list[Run]:
        """The unfinished runs too."""
        names = dict.fromkeys(name for cell in self.cells for name in cell.place.folders)
        return [run for name in names if (run := stored(out / "runs" / name))]

    def labels_of(self, axis: str) -> list[str]:
        if axis not in self.axes:
            raise InputError(f"This sweep has no axis {axis}. It has: {some(self.axes, 10) or 'none'}.")
        return self.axes[axis]

    def by(self, axes: Sequence[str]) -> dict[tuple[str, ...], Self]:
        """Split by the labels on these axes."""
        groups: dict[tuple[str, ...], list[Results]] = {}
        for cell in self.cells:
            groups.setdefault(tuple(cell.place.labels[axis] for axis in axes), []).append(cell)
        return {labels: replace(self, cells=cells) for labels, cells in groups.items()}

    def where(self, wanted: Callable[[Results], object]) -> Self:
        return replace(self, cells=list(filter(wanted, self.cells)))

    def only(self, choices: Iterable[str]) -> Self:
        """Each choice is AXIS=LABEL. Several for one axis add up."""
        wanted: dict[str, list[str]] = {}
        for axis, _, label in (choice.partition("=") for choice in choices):
            if label not in self.labels_of(axis):
                raise InputError(f"The axis {axis} has no {label!r}. It has: {some(self.labels_of(axis), 10)}.")
            wanted.setdefault(axis, []).append(label)
        return self.where(lambda cell: all(cell.place.labels[axis] in wanted[axis] for axis in wanted))

    def metric(self, asked: str | None = None) -> str:
        if asked is None:
            return usual_metric(self.runs)
        known = [key for key in (*METRICS, *self.logged) if any(cell.values(key) for cell in self.cells)]
        if asked not in known:
            raise InputError(f"No finished run of this sweep has the metric {asked}. They have: {', '.join(known)}.")
        return asked
