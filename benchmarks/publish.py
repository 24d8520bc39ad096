"""Write the docs' tables and plots from the results in benchmarks/results/.

A table stands between `<!-- table NAME -->` and `<!-- end -->`. A sweep's results are its results.csv, copied here.
The CIFAR runs' are those that recipe.py keeps.
"""

import re
import statistics
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import matplotlib.style
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from benchmarks import reproduction
from benchmarks.accuracy import recipe, signal_presets, unequal
from benchmarks.network.crowd import crowd
from benchmarks.network.device_memory import device_memory
from benchmarks.stored import FORMS, Rows, Table, by, changes, paired, read, spread, values
from fedspike.server.report.canvas import BLUE, GREY, ORANGE, STYLE

DOCS = Path(__file__).parents[1] / "docs"
BLOCK = re.compile(r"(<!-- table ([\w-]+) -->\n).*?(<!-- end -->)", re.DOTALL)
PROCESSORS = {
    "AMD EPYC, family 25, model 17": "EPYC (Zen 4), 2.6 GHz",
    "AMD EPYC, family 26, model 2": "EPYC (Zen 5)",
    "Intel(R) Xeon(R) Processor @ 2.80GHz, family 6, model 106": "Xeon (Ice Lake), 2.8 GHz",
    "Intel(R) Xeon(R) Processor, family 6, model 207": "Xeon (Emerald Rapids)",
}


def privacy() -> Table:
    table = [["Noise added by, and ε", "Accuracy (%)", "ECE"]]
    return table + [[name, spread(rows), spread(rows, "ece")] for name, rows in by(read("privacy"), "budget").items()]


def attacks() -> Table:
    rows = read("attacks")
    table = [["Rule", *by(rows, "attack"), "Worst loss"]]
    clean = statistics.mean(values(by(by(rows, "rule")["weighted-mean"], "attack")["clean"]))
    for rule, own in by(rows, "rule").items():
        cells = by(own, "attack").values()
        worst = clean - min(statistics.mean(values(cell)) for cell in cells)
        table.append([f"`{rule}`", *map(spread, cells), f"{100 * worst:.1f}"])
    return table


def methods() -> Table:
    cells = by(read("methods"), "method")
    table = [["Method", "Global (%)", "Against FedAvg", "Personal (%)", "Against FedAvg", "Uploaded (MB)"]]
    for name, rows in cells.items():
        table.append([f"`{name}`"])
        for key in ("accuracy", "personal_accuracy"):
            table[-1] += [spread(rows, key), "" if name == "fedavg" else paired(rows, cells["fedavg"], key)]
        table[-1].append(f"{statistics.mean(values(rows, 'upload_bytes')) / 1e6:.0f}")
    return table


def methods_search() -> Table:
    rows = read("methods-search")
    table = [["Method", *(f"Server momentum {value}" for value in by(rows, "aggregation.momentum"))]]
    for name, own in by(rows, "method").items():
        table.append([name, *(spread([row], "validation_accuracy") for row in own)])
    return table


def compression() -> Table:
    cells = by(read("compression"), "codec")
    table = [["Codec", "Accuracy (%)", "Against float32", "Payloads smaller by"]]
    for name, rows in cells.items():
        ratio = statistics.mean(values(cells["float32"], "upload_bytes")) / statistics.mean(
            values(rows, "upload_bytes")
        )
        table.append([name, spread(rows), paired(rows, cells["float32"]) * (name != "float32"), f"{ratio:.1f}×"])
    return table


def wire() -> Table:
    rows = read("wire")
    table = [["Codec", "Payload (kB)", "Sent (kB)", "Smaller by", "Received (kB)"]]
    for row in rows:
        payload, sent, received = (f"{int(row[key]) / 1000:,.0f}" for key in ("payload", "sent", "received"))
        table.append([row["codec"], payload, sent, f"{int(rows[0]['sent']) / int(row['sent']):.1f}×", received])
    return table


def uncertainty(prefix: str = "") -> Table:
    table = [["Setting", "Method", "Accuracy (%)", "NLL", "Brier", "ECE", *["Passes", "ms", "µJ"] * (not prefix)]]
    for setting, own in by(read("uncertainty"), "setting").items():
        for method, rows in by(own, "method").items():
            costs = [f"{statistics.mean(values(rows, key)):.2g}" for key in ("passes", "milliseconds", "microjoules")]
            table.append([setting, method, *(spread(rows, prefix + key) for key in FORMS), *costs * (not prefix)])
    return table


def cifar() -> Table:
    table = [["Clients/a round, split", "Paper (%)", *(f"`{name}-cifar10` (%)" for name in ("best", "fast", "short"))]]
    for name, row in recipe.SETTINGS.items():
        found = (recipe.stored(name + end) for end in ("-best", "", "-short"))
        cells = (f"{spread(runs)} ({len(runs)})" if runs else "not run" for runs in found)
        table.append([row.title, f"{100 * (row.published or 0):.2f}", *cells])
    return table


def headline() -> Table:
    table = [["Preset", "Seed", "Accuracy (%)", "Minutes", "Cores", "CPU", "µJ an image", "µJ as an ANN"]]
    for name in ("headline-best", "headline", "headline-short", "headline-minute"):
        for run in recipe.stored(name):
            energy = (f"{value:.1f}" for value in run["energy"].values())
            figures = f"{100 * run['accuracy']:.2f}", f"{run['seconds'] / 60:.1f}", str(run["workers"])
            processor = PROCESSORS.get(run["processor"], run["processor"])
            table.append([f"`{recipe.ROWS[name].preset}`", str(run["seed"]), *figures, processor, *energy])
    return table


def precision() -> Table:
    exact, mixed = recipe.stored("float32-minute"), recipe.stored("headline-minute")
    head = ["Seeds", "`float32` (%)", "`mixed` (%)", "Difference"]
    return [head, [str(len(exact)), spread(exact), spread(mixed[: len(exact)]), paired(mixed, exact)]]


def priors() -> Table:
    rows = read("priors")
    table = [["Setting", "Plain CE (%)", *(f"`{prior}`" for prior in by(rows, "method") if prior != "ce")]]
    for setting, own in by(rows, "setting").items():
        cells = by(own, "method")
        plain = cells.pop("ce")
        table.append([setting, spread(plain), *(paired(cell, plain) for cell in cells.values())])
    return table


def gpu() -> Table:
    table = [["", "Paper size, float32", "Paper size, mixed", "Narrow, float32", "Narrow, mixed"]]
    for name, rows in by(read("gpu"), "contender").items():
        table.append([name, *(f"{float(row['milliseconds']):.1f} ({int(row['peak_mb']):,})" for row in rows)])
    return table


TABLES: dict[str, Callable[[], Table]] = {
    **{table.__name__: table for table in (privacy, attacks, compression, wire, cifar, headline, priors, gpu)},
    **{table.__name__: table for table in reproduction.TABLES},
    "ablation": partial(changes, "ablation", {"NLL": "validation_nll", "ECE": "validation_ece", "µJ": "microjoules"}),
    "open": partial(changes, "open", {}),
    "crowd": crowd,
    "precision": precision,
    "device-memory": device_memory,
    "signals": signal_presets.table,
    "sequences": signal_presets.sequences,
    "early-exit": signal_presets.early_exit,
    **{f"unequal-{name}": partial(unequal.unequal, name) for name in ("quickstart", "cifar10")},
    "own-tasks": unequal.own_tasks,
    "methods": methods,
    "methods-search": methods_search,
    "uncertainty": uncertainty,
    "uncertainty-shifted": lambda: uncertainty("shifted_"),
}


def with_tables(page: str) -> str:
    def filled(match: re.Match[str]) -> str:
        head, *body = (f"| {' | '.join(row)} |\n" for row in TABLES[match[2]]())
        return match[1] + head + "|---" * (head.count("|") - 1) + "|\n" + "".join(body) + match[3]

    return BLOCK.sub(filled, page)


def _dots(axes: Any, places: Sequence[float], cells: Sequence[Rows], **look: Any) -> None:
    """The mean of the seeds, with a bar from the worst to the best."""
    means = [statistics.mean(values(cell)) for cell in cells]
    reach = [[abs(end(values(cell)) - mean) for cell, mean in zip(cells, means, strict=True)] for end in (min, max)]
    axes.errorbar(places, means, reach, **{"marker": "o", "markersize": 4, "linestyle": ""} | look)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.set_ylabel("test accuracy")
    axes.grid(axis="y", alpha=0.3)


def draw_privacy(axes: Any) -> None:
    cells = by(read("privacy"), "budget")
    for side, colour in (("server", BLUE), ("client", ORANGE)):
        own = {float(name.split()[1]): rows for name, rows in cells.items() if name.startswith(side)}
        _dots(axes, list(own), list(own.values()), color=colour, linestyle="-", label=f"noise added by the {side}")
    axes.axhline(statistics.mean(values(cells["no privacy"])), color=GREY, linestyle=":", label="no privacy")
    axes.set_xscale("log")
    axes.set_xticks([1, 2, 4, 8], ["1", "2", "4", "8"])
    axes.minorticks_off()
    axes.set_xlabel("ε, at δ = 1e-5")


def draw_attacks(axes: Any) -> None:
    for index, (rule, rows) in enumerate(by(read("attacks"), "rule").items()):
        cells = by(rows, "attack")
        places = [place + 0.12 * (index - 2.5) for place in range(len(cells))]
        _dots(axes, places, list(cells.values()), marker="osD^vP"[index], label=rule)
        axes.set_xticks(range(len(cells)), list(cells))


def draw_compression(axes: Any) -> None:
    sent = {row["codec"]: int(row["sent"]) / 1000 for row in read("wire")}
    for name, rows in by(read("compression"), "codec").items():
        _dots(axes, [sent[name]], [rows], label=name)
    axes.set_xlim(left=0)
    axes.set_xlabel("kB that a node sends in a round")


def main() -> None:
    for page in DOCS.glob("*.md"):
        page.write_text(with_tables(page.read_text()))
    (DOCS / "figures").mkdir(exist_ok=True)
    with matplotlib.style.context(["default", STYLE]):
        for draw in (draw_privacy, draw_attacks, draw_compression, reproduction.draw_decay):
            figure = Figure(figsize=(6.4, 3.2), layout="constrained")
            draw(figure.add_subplot())
            figure.legend(loc="outside upper center", ncols=4 if draw is draw_compression else 3)
            figure.savefig(DOCS / "figures" / f"{draw.__name__.removeprefix('draw_')}.svg", metadata={"Date": None})


if __name__ == "__main__":
    main()
