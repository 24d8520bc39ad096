"""The report's figures of where each round's time went, and of how long each real device took."""

import statistics
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from fedspike.server.report.canvas import BLUE, GREY, ORANGE, Plot, bars, new_axes, printable
from fedspike.server.run.results import Run

MOST_BARS, MOST_DEVICES = 100, 15
COLOURS = {
    "training": BLUE,
    "training and aggregating": BLUE,
    "transfer": "#8fc1e9",
    "waiting for the slowest": ORANGE,
    "aggregating and settling": "#1d2330",
    "scoring": "#4f9d69",
    "waiting for devices": GREY,
}


def parts_of(line: dict[str, Any]) -> dict[str, float]:
    """A round's seconds by what they went to. Training and transfer are those of the median device."""
    scoring = line.get("evaluation_seconds", 0)
    if not line.get("device_seconds"):
        return {"training and aggregating": max(0, line["seconds"] - scoring), "scoring": scoring}
    took, waiting = line["device_seconds"].values(), line["waiting_seconds"]
    typical = statistics.median_low(took)
    training = min(typical, line["typical_train_seconds"])
    return {
        "training": training,
        "transfer": typical - training,
        "waiting for the slowest": max(took) - typical,
        "aggregating and settling": max(0, line["seconds"] - waiting - max(took) - scoring),
        "scoring": scoring,
        "waiting for devices": waiting,
    }


def plots(run: Run) -> Iterator[Plot]:
    if timed := [line for line in run.metrics if line.get("seconds")]:
        yield _by_round(timed)
    took: dict[str, list[float]] = defaultdict(list)
    for line in timed:
        for name, seconds in line.get("device_seconds", {}).items():
            took[name].append(seconds)
    if len(took) > 1:
        yield _by_device({name: statistics.median(own) for name, own in took.items()})


def _by_round(lines: list[dict[str, Any]]) -> Plot:
    split = [parts_of(line) for line in lines]
    names = [name for name in COLOURS if any(name in parts for parts in split)]
    seconds = np.array([[parts.get(name, 0) for name in names] for parts in split], float)
    groups = np.array_split(np.arange(len(lines)), min(len(lines), MOST_BARS))
    means = np.array([seconds[group].mean(0) for group in groups])
    edges = [*(lines[group[0]]["round"] - 0.5 for group in groups), lines[-1]["round"] + 0.5]
    figure, axes = new_axes("round", "seconds", 2.9 + 0.1 * len(names), whole="x")
    tops = means.cumsum(1)
    for name, top, height in zip(names, tops.T, means.T, strict=True):
        axes.stairs(top, edges, baseline=top - height, fill=True, color=COLOURS[name], linewidth=0, label=name)
    figure.legend(loc="outside lower left", ncols=2)
    shares = sorted(zip(seconds.sum(0) / seconds.sum(), names, strict=True), reverse=True)
    caption = "In all, " + ", ".join(f"{share:.0%} {name}" for share, name in shares if share >= 0.005) + "."
    if "transfer" in names:
        caption += " Training and transfer are the median device's."
    if len(groups) < len(lines):
        caption += " Each step is the mean of neighbouring rounds."
    longest, usual = tops[:, -1].max(), 4 * np.quantile(tops[:, -1], 0.75, method="lower")
    axes.set_ylim(0, 1.05 * min(longest, usual))
    if longest > 1.05 * usual:  # one long wait would flatten all the other rounds
        caption += f" The axis is cut; the longest round took {seconds.sum(1).max():,.1f} s."
    return Plot("round-times", "Where each round's time went", caption, figure)


def _by_device(took: dict[str, float]) -> Plot:
    shown = sorted(took, key=took.__getitem__, reverse=True)[:MOST_DEVICES]
    colours = [ORANGE, *[BLUE] * (len(shown) - 1)]
    figure = bars(shown, [took[name] for name in shown], "seconds for a round", ".3g", colours)
    caption = f"The median over its rounds, from the task to the reply. The slowest is {printable(shown[0])}."
    if len(shown) < len(took):
        caption += f" The slowest {len(shown)} of {len(took):,}."
    return Plot("device-times", "Time by device", caption, figure)
