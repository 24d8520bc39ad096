"""What the report's figures share. Each is small enough to read on a phone, and to fit one column of a paper."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

BLUE, ORANGE, GREY = "#2a6fb0", "#d9730d", "#8a8f98"
MOST_NAMES = 25  # on one axis
STYLE: dict[Any, Any] = {
    "font.size": 9,
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "fedspike",
    "pdf.fonttype": 42,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}
SETTLED: dict[str, Any] = {"marker": "*", "markersize": 8, "linestyle": ""}  # a point that is on no learning curve
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


class Plot(NamedTuple):
    name: str  # of its file
    title: str
    caption: str
    figure: Figure


def printable(text: str) -> str:
    return _UNPRINTABLE.sub("\ufffd", text)


def shortened(text: str, most: int = 16) -> str:
    return printable(text if len(text) <= most else text[: most - 1] + "…")


def line_look(index: int) -> dict[str, Any]:
    """Forty lines can be told apart."""
    return {"color": f"C{index % 10}", "linestyle": ["-", "--", ":", "-."][index // 10 % 4]}


def new_axes(x: str, y: str, height: float = 2.9, whole: str = "", percent: str = "") -> tuple[Figure, Axes]:
    """`whole` and `percent` say which of "x" and "y" have such ticks."""
    figure = Figure(figsize=(4.2, height), layout="constrained")
    axes = figure.add_subplot(xlabel=x, ylabel=y)
    for name, axis in (("x", axes.xaxis), ("y", axes.yaxis)):
        if name in whole:
            axis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
        if name in percent:
            axis.set_major_formatter(PercentFormatter(1))
    return figure, axes


def bars(names: Sequence[str], values: Sequence[float], unit: str, form: str, colours: Any = BLUE) -> Figure:
    figure, axes = new_axes(unit, "", 0.9 + 0.2 * len(names), percent="x" * form.endswith("%"))
    drawn = axes.barh(range(len(names)), values, color=colours, tick_label=[shortened(name) for name in names])
    axes.bar_label(drawn, [format(value, form) for value in values], padding=2)
    axes.margins(x=0.16, y=0.02)
    axes.locator_params(axis="x", nbins=6)
    axes.invert_yaxis()
    return figure
