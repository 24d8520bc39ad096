"""A sweep's figures: a metric against each axis, and over the rounds, as means over seeds with their deviation."""

import itertools
import math
import re
import statistics
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogLocator, NullFormatter, PercentFormatter

from fedspike.common.config.checking import is_key
from fedspike.server.report.canvas import SETTLED, Plot, line_look, new_axes, shortened
from fedspike.server.run.results import Run
from fedspike.sim.sweep.grid import Grid, Results, curve, described

MOST_LINES = 8  # in a figure, if another axis can split it
MOST_PANELS = 12  # that one figure is split into
MOST_LABELS = 40
LOG_FROM = 16  # an axis is logarithmic if its largest value is so many times its smallest
MARKERS = "osD^vP"


class Across(NamedTuple):
    """What a run has spent by the end of each round."""

    title: str
    keys: tuple[str, ...]  # of a round's record, to be added
    in_bytes: bool = False  # a record has only its own round's

    def of(self, run: Run) -> dict[int, float]:
        parts = [curve(run, key) for key in self.keys]
        spent = {at: sum(part[at] for part in parts) for at in parts[0] if all(at in part for part in parts)}
        if len(spent) < len(run.metrics):
            return {}
        return dict(zip(spent, itertools.accumulate(spent.values()), strict=True)) if self.in_bytes else spent


ROUNDS = Across("round", ("round",))
ACROSS = {
    "clock": Across("simulated seconds", ("clock",)),
    "upload": Across("bytes uploaded", ("upload_bytes",), in_bytes=True),
    "bytes": Across("bytes sent both ways", ("upload_bytes", "download_bytes"), in_bytes=True),
}


def plots(grid: Grid, metric: str) -> Iterator[Plot]:
    scored = grid.where(lambda cell: cell.values(metric))
    for axis in scored.varying:
        others = [other for other in scored.varying if other != axis]
        for number, (part, where) in enumerate(_panels(scored, others), start=1):
            lines = part.by([other for other in part.varying if other != axis])
            name = f"{metric}-by-{axis}-{number}" if where else f"{metric}-by-{axis}"
            figure = _against(part, lines, axis, metric)
            yield _plot(name, f"{described(metric).title} by {axis}", where, part, figure)
    for key in dict.fromkeys([metric, "loss", "spike_rate"]):
        curved = grid.where(partial(_has_curve, key))
        panels = _panels(curved, curved.varying) if curved.cells else ()
        for number, (part, where) in enumerate(panels, start=1):
            name = f"{key}-{number}" if where else key
            yield _plot(name, f"{described(key).title} over the rounds", where, part, _over_rounds(part, key))
            for end, across in ACROSS.items() if key == metric else ():
                if key not in across.keys and all(across.of(run) for cell in part.cells for run in cell.runs):
                    title = f"{described(key).title} against {across.title}"
                    yield _plot(f"{name}-by-{end}", title, where, part, _over_rounds(part, key, across))


def file_name(text: str) -> str:
    return re.sub(r"[\W_]+", "-", text)[:100]


def _has_curve(metric: str, cell: Results) -> bool:
    return any(len(curve(run, metric)) > 1 for run in cell.runs)


def _look(grid: Grid, axes: Sequence[str], cell: Results) -> dict[str, Any]:
    """Of the line through this cell, among lines that differ on these axes. A label has one colour in every figure.

    The colour shows the longest axis of names, or else of numbers. The other axes show in the dashes and the marker.
    """
    order = sorted(axes, key=lambda axis: (bool(_numbers(grid.whole[axis])), -len(grid.whole[axis])))
    lead, *others = [grid.whole[axis].index(cell.place.labels[axis]) for axis in order] or [0]
    rest = int(np.ravel_multi_index([0, *others], [1, *(len(grid.whole[axis]) for axis in order[1:])]))
    return line_look(lead + 10 * rest) | {"marker": MARKERS[(rest if others else lead) % len(MARKERS)], "markersize": 4}


def _panels(grid: Grid, axes: list[str]) -> Iterator[tuple[Grid, str]]:
    """Parts with few enough lines each, and what sets each part apart. The shortest axes split first."""
    splitting, left = [], sorted(axes, key=lambda axis: len(grid.axes[axis]))
    while left[1:] and len(grid.by(left)) > MOST_LINES:
        splitting.append(left.pop(0))
    parts = grid.by(splitting)
    rest = ""
    if len(parts) > MOST_PANELS:
        rest = f" The first {MOST_PANELS} of {len(parts):,} such figures; --only picks others."
    for labels, part in itertools.islice(parts.items(), MOST_PANELS):
        yield part, f"At {_name(splitting, labels)}.{rest} " if splitting else ""


def _plot(name: str, title: str, where: str, grid: Grid, figure: Figure) -> Plot:
    least, most = (end(len(cell.runs) for cell in grid.cells) for end in (min, max))
    seeds = f"{least} to {most}" if least < most else most
    caption = where + (f"The mean of {seeds} seeds, ± one standard deviation." if most > 1 else "One seed.")
    if max(map(len, grid.axes.values()), default=0) > MOST_LABELS:
        caption += f" Legends and lists of labels end after {MOST_LABELS}; --only picks others."
    return Plot(file_name(name), title, caption, figure)


def _name(axes: Sequence[str], labels: Sequence[str]) -> str:
    """A key's value needs its key; a label speaks for itself."""
    places = zip(axes, labels, strict=True)
    return ", ".join(f"{axis}={label}" if is_key(axis) else label for axis, label in places)


def _mean_and_deviation(groups: Sequence[Sequence[float]]) -> np.ndarray:
    means = [statistics.mean(own) for own in groups]
    deviations = [statistics.stdev(own) if len(own) > 1 else 0 for own in groups]
    return np.array([means, deviations], float)


def _numbers(labels: Sequence[str]) -> list[float] | None:
    try:
        numbers = [float(label) for label in labels]
    except ValueError:
        return None
    return numbers if all(map(math.isfinite, numbers)) else None


def _against(grid: Grid, lines: dict[tuple[str, ...], Grid], axis: str, metric: str) -> Figure:
    """Numbers run along the x axis, as lines with bands. Other labels are listed down the y axis, as dots with bars."""
    labels, title = grid.axes[axis], described(metric).title
    lines, numbers = dict(itertools.islice(lines.items(), MOST_LABELS)), _numbers(labels)
    labels = labels if numbers else labels[:MOST_LABELS]
    places = dict(zip(labels, numbers or range(len(labels)), strict=True))
    height = 2.9 if numbers else 0.9 + len(labels) * (0.16 + 0.05 * len(lines))
    figure, axes = new_axes(*((shortened(axis, 50), title) if numbers else (title, "")), height)
    legend, paper, others = {}, [], [other for other in grid.varying if other != axis]
    for index, (own, line) in enumerate(lines.items()):
        at = {places[label]: cell for cell in line.cells if (label := cell.place.labels[axis]) in places}
        if not (cells := [at[place] for place in sorted(at)]):
            continue
        where, look = np.array(sorted(at), float), _look(grid, others, cells[0])
        mean, deviation = _mean_and_deviation([cell.values(metric) for cell in cells])
        if numbers:
            handle = _band(axes, np.array([where, mean, deviation]), look)
        else:
            look["linestyle"] = ""
            where += 0.6 * ((index + 0.5) / len(lines) - 0.5)
            handle = axes.errorbar(mean, where, xerr=deviation, **look)[0]
        legend[_name(others, own)] = handle
        paper += _published(axes, where, cells, look["color"], bool(numbers)) if metric == "accuracy" else []
    if not numbers:
        axes.set_yticks(range(len(labels)), [shortened(label, 28) for label in labels])
        axes.set_ylim(len(labels) - 0.5, -0.5)
    elif min(numbers) > 0 and max(numbers) >= LOG_FROM * min(numbers):
        axes.set_xscale("log")
    if numbers and len(numbers) <= MOST_LINES:
        axes.set_xticks(numbers, [f"{number:g}" for number in numbers])
        axes.minorticks_off()
    if paper:
        legend["published"] = axes.plot([], [], "x", color="black")[0]
    return _finished(figure, axes, axes.yaxis if numbers else axes.xaxis, metric, legend)


def _published(axes: Axes, where: np.ndarray, cells: list[Results], colour: str, upright: bool) -> list[Any]:
    points = [(at, cell.place.published) for at, cell in zip(where, cells, strict=True) if cell.place.published]
    return axes.plot(*np.transpose(points)[:: 1 if upright else -1], "x", color=colour) if points else []


def _over_rounds(grid: Grid, metric: str, across: Across = ROUNDS) -> Figure:
    """Each round stands at the mean of what the seeds had spent when it ended."""
    figure, axes = new_axes(across.title, described(metric).title, whole="x" * (across is ROUNDS))
    if across.in_bytes:  # codecs differ by factors
        axes.set_xscale("log")
        axes.xaxis.set(major_formatter=EngFormatter("B"), minor_formatter=NullFormatter())
    legend = {}
    for cell in grid.cells[:MOST_LABELS]:
        curves = [curve(run, metric) for run in cell.runs]
        rounds = sorted(set().union(*curves))
        by_round = [[own[round] for own in curves if round in own] for round in rounds]
        mean, deviation = _mean_and_deviation(by_round)
        name = _name(grid.varying, [cell.place.labels[axis] for axis in grid.varying])
        spent = list(map(across.of, cell.runs))
        where = [statistics.mean(own[at] for own in spent if at in own) for at in rounds]
        points, look = np.array([where, mean, deviation]), _look(grid, grid.varying, cell)
        settled = np.isin(rounds, [at for run in cell.runs for at in run.settled_rounds(metric)])
        look["marker"] = "." if sum(~settled) == 1 else ""
        legend[name] = _band(axes, points[:, ~settled], look)
        if settled.any():
            axes.errorbar(*points[:, settled], color=look["color"], linewidth=0.8, **SETTLED)
    if across.in_bytes and axes.dataLim.x1 < 100 * axes.dataLim.x0:
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
    if axes.containers:
        legend["after settling"] = axes.plot([], [], color="black", **SETTLED)[0]
    return _finished(figure, axes, axes.yaxis, metric, legend)


def _band(axes: Axes, points: np.ndarray, look: dict[str, Any]) -> Any:
    where, mean, deviation = points
    axes.fill_between(where, mean - deviation, mean + deviation, color=look["color"], alpha=0.18, linewidth=0)
    return axes.plot(where, mean, **look)[0]


def _finished(figure: Figure, axes: Axes, scale: Any, metric: str, legend: dict[str, Any]) -> Figure:
    if described(metric).form.endswith("%"):
        scale.set_major_formatter(PercentFormatter(1))
    if scale is axes.xaxis:  # beside long labels, there is room for few numbers
        axes.locator_params("x", nbins=4)
    axes.grid(alpha=0.3)
    if legend := {name: handle for name, handle in legend.items() if name}:
        figure.set_figheight(figure.get_figheight() + 0.19 * len(legend))
        figure.legend(legend.values(), [shortened(name, 60) for name in legend], loc="outside lower left")
    return figure
