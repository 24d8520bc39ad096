"""The report's figures of whether the model knows when it is unsure."""

from collections.abc import Iterator
from typing import Any

from matplotlib.ticker import PercentFormatter

from fedspike.common.scoring.calibration import BINS
from fedspike.server.report.canvas import BLUE, GREY, Plot, new_axes

Rows = list[dict[str, Any]]


def plots(summary: dict[str, Any]) -> Iterator[Plot]:
    if rows := summary.get("reliability"):
        yield _reliability(rows, summary["ece"])
    if rows := summary.get("coverage"):
        yield _coverage(rows)
    if shift := summary.get("shift"):
        yield _shift(shift, "accuracy", "Accuracy under shift", "accuracy")
        yield _shift(shift, "ece", "Calibration under shift", "calibration error (ECE)")


def _column(rows: Rows, key: str) -> list[Any]:
    return [row[key] for row in rows]


def _reliability(rows: Rows, ece: float) -> Plot:
    figure, axes = new_axes("confidence", "accuracy", 3.2)
    confidence, total = _column(rows, "confidence"), sum(_column(rows, "samples"))
    middles = [(min(int(value * BINS), BINS - 1) + 0.5) / BINS for value in confidence]
    shares = [row["samples"] / total for row in rows]
    axes.bar(middles, shares, 0.9 / BINS, color="#c9d6e6", label="share of samples")
    axes.plot([0, 1], [0, 1], ":", color=GREY, label="calibrated")
    axes.plot(confidence, _column(rows, "accuracy"), ".-", color=BLUE, label="this model")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    figure.legend(loc="outside upper center", ncols=3, columnspacing=1, handlelength=1.4)
    caption = f"Below the diagonal, the model is too sure of itself. The mean gap (ECE) is {ece:.3f}."
    return Plot("reliability", "Reliability", caption, figure)


def _coverage(rows: Rows) -> Plot:
    figure, axes = new_axes("share of samples answered", "accuracy of the answers")
    axes.plot(_column(rows, "coverage"), _column(rows, "accuracy"), ".-", color=BLUE)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(alpha=0.3)
    example = min(rows, key=lambda row: abs(row["coverage"] - 0.8))
    caption = (
        "The model abstains where it is least sure. At a threshold of {threshold:.2f} it answers {coverage:.0%} of "
        "the test set, and is right on {accuracy:.1%} of those."
    )
    return Plot("coverage", "Accuracy against coverage", caption.format_map(example), figure)


def _shift(shift: dict[str, Any], score: str, title: str, unit: str) -> Plot:
    figure, axes = new_axes("severity (0 is clean)", unit, 3.3, x_whole=True)

    def from_clean(rows: Rows) -> tuple[list[int], list[float]]:
        return [0, *_column(rows, "severity")], _column([shift["clean"], *rows], score)

    for name in dict.fromkeys(_column(shift["results"], "corruption")):
        rows = [row for row in shift["results"] if row["corruption"] == name]
        axes.plot(*from_clean(rows), linewidth=1, label=name)
    axes.plot(*from_clean(shift["by_severity"]), "k.-", lw=2, label="mean")
    if score == "accuracy":
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(alpha=0.3)
    figure.legend(loc="outside lower center", ncols=3)
    caption = f"On {shift['results'][0]['samples']:,} test images, under {shift['source']}, which are not CIFAR-10-C's."
    return Plot(f"shift-{score}", title, caption, figure)
