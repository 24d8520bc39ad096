"""The tables of the runs at the SDFIL paper's own settings."""

from itertools import groupby
from operator import itemgetter

from benchmarks.stored import Table, by, paired, read, spread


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


def claim() -> Table:
    table = [["Setting", "Width", "Seeds", "SDFIL (%)", "Plain CE (%)", "Difference"]]
    for labels, cell in groupby(read("claim"), itemgetter("setting", "model.width")):
        losses = by(list(cell), "loss")
        sdfil, plain = losses["sdfil"], losses["ce"]
        table.append([*labels, str(len(sdfil)), spread(sdfil), spread(plain), paired(sdfil, plain)])
    return table


TABLES = paper, width, claim
