"""The tables and the plot of the runs at the SDFIL paper's own settings."""

import statistics
from itertools import groupby
from operator import itemgetter
from typing import Any

from matplotlib.ticker import MultipleLocator, PercentFormatter

from benchmarks.stored import Table, by, paired, read, spread, values
from fedspike.server.report.canvas import BLUE, GREY, ORANGE


def paper() -> Table:
    rows = read("paper")
    rounds = list(by(rows, "round"))
    table = [["Setting", "Width", "Weight decay", f"Round {rounds[0]}", *rounds[1:], "Published"]]
    for labels, run in groupby(rows, itemgetter("setting", "model.width", "decay")):
        scores = {row["round"]: row for row in run}
        cells, first = (spread([scores[at]]) if at in scores else "" for at in rounds), next(iter(scores.values()))
        published = f"{100 * float(first['published_accuracy']):.2f}"
        table.append([*labels, *cells, published])
    return table


def width() -> Table:
    table = [["Loss", "Weight decay", "Width", "Accuracy (%)", "Published (%)", "Difference"]]
    for row in read("width"):
        ours, published = (100 * float(row[key]) for key in ("accuracy", "published_accuracy"))
        figures = f"{ours:.2f}", f"{published:.2f}", f"{ours - published:+.2f}"
        table.append([f"`{row['loss']}`", row["decay"], row["model.width"], *figures])
    return table


def decay() -> Table:
    theirs = by(by(read("decay-curves"), "code")["FedSNN"], "decay")
    table = [["Weight decay", "Accuracy (%)", "Mean size of γ", "Spike rate (%)", "Accuracy of FedSNN's code (%)"]]
    for name, rows in by(read("decay"), "decay").items():
        cells = (spread(rows, key) for key in ("validation_accuracy", "gamma", "spike_rate"))
        table.append([name, *cells, spread(theirs[name][-1:]) if name in theirs else "not run"])
    return table


def draw_decay(axes: Any) -> None:
    colours = dict(zip(by(read("decay"), "decay"), (ORANGE, GREY, BLUE), strict=True))
    for code, own in by(read("decay-curves"), "code").items():
        for name, rows in by(own, "decay").items():
            look = {"color": colours[name], "linestyle": "--" if code == "FedSNN" else "-"}
            axes.plot(values(rows, "round"), values(rows), label=f"{code}, {name}", **look)
    axes.yaxis.set_major_locator(MultipleLocator(0.05))
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.set(xlabel="round", ylabel="validation accuracy")
    axes.grid(axis="y", alpha=0.3)


def search() -> Table:
    rows = read("search")
    table = [["Loss", *by(rows, "setting")]]
    for loss, own in by(rows, "loss").items():
        cells = (by(own, "setting").get(setting) for setting in table[0][1:])
        table.append([loss, *(spread(cell, "validation_accuracy") if cell else "not run" for cell in cells)])
    return table


def trial() -> Table:
    keys = "accuracy", "nll", "ece", "spike_rate"
    table = [["Setting", "Loss", "Accuracy (%)", "NLL", "ECE", "Spike rate (%)"]]
    for setting, own in by(read("trial"), "setting").items():
        cells = by(own, "loss")
        plain = cells.pop("plain CE")
        table.append([setting, "plain CE", *(spread(plain, key) for key in keys)])
        table += [["", loss, *(paired(rows, plain, key) for key in keys)] for loss, rows in cells.items()]
    return table


def splits() -> Table:
    table = [["Split", "All classes", "First ten", "Last ten", "Last two"]]
    for name, rows in by(read("splits"), "split").items():
        scores = values(rows)
        parts = scores, scores[:10], scores[-10:], scores[-2:]
        table.append([name, *(f"{100 * statistics.mean(part):.1f}" for part in parts)])
    return table


TABLES = paper, width, decay, search, trial, splits
