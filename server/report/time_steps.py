"""The report's figures of time steps: a raster of spikes, and what an early exit saves."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from fedspike.server.report.canvas import BLUE, GREY, ORANGE, Plot, new_axes, shortened


def plots(summary: dict[str, Any]) -> Iterator[Plot]:
    if (raster := summary.get("raster")) and raster["layers"]:
        yield _raster(raster)
    if exits := summary.get("early_exit"):
        yield _exits(exits)


def _raster(raster: dict[str, Any]) -> Plot:
    layers = {name: np.array([list(row) for row in rows.split()]) == "1" for name, rows in raster["layers"].items()}
    figure, axes = new_axes("time step", "", 1.2 + 0.45 * min(len(layers), 8), whole="x")
    ends = np.cumsum([0, *map(len, layers.values())])
    for number, spikes in enumerate(layers.values()):
        neurons, steps = np.nonzero(spikes)
        look = {"color": (BLUE, ORANGE)[number % 2], "linewidth": min(2, 130 / ends[-1])}
        axes.hlines(ends[number] + neurons, steps + 0.65, steps + 1.35, **look)
        axes.axhline(ends[number + 1] - 0.5, color=GREY, linewidth=0.4)
    axes.set_yticks((ends[:-1] + ends[1:]) / 2, [shortened(name) for name in layers])
    axes.set(xlim=(0.5, spikes.shape[1] + 0.5), ylim=(ends[-1] - 0.5, -1))
    caption = f"Some neurons of each layer, on the first test sample. Its class is {shortened(raster['class'], 40)}."
    return Plot("raster", "Spikes over time", caption, figure)


def _exits(exits: dict[str, Any]) -> Plot:
    curve = exits["curve"]
    figure, axes = new_axes("mean steps", "accuracy", percent="y")
    steps, accuracy = (np.array([row[key] for row in curve]) for key in ("mean_steps", "accuracy"))
    axes.plot(steps, accuracy, marker=".", color=BLUE)
    marked = -np.inf
    for row in curve[1:-1]:
        if row["mean_steps"] - marked > (steps[-1] - 1) / 9:
            place = (marked := row["mean_steps"]), row["accuracy"]
            axes.annotate(f"{row['above']:g}", place, (3, -11), textcoords="offset points", color=GREY)
    axes.margins(y=0.12)
    axes.grid(alpha=0.3)
    energy = [row.get("microjoules") for row in (curve[0], curve[-1])]
    if None not in energy and (slope := (energy[1] - energy[0]) / (steps[-1] - steps[0] or np.inf)):
        there_and_back = lambda x: energy[0] + slope * (x - steps[0]), lambda y: steps[0] + (y - energy[0]) / slope
        axes.secondary_xaxis("top", there_and_back).set_xlabel("estimated energy (µJ)")
    caption = f"On {exits['samples']:,} test samples. Each stops once its confidence passes the number shown."
    return Plot("early-exit", "Early exit", caption, figure)
