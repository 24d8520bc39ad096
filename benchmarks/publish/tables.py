"""The docs' tables, from the results in benchmarks/results/.

A table stands between `<!-- table NAME -->` and `<!-- end -->`. A sweep's results are its results.csv, copied here.
The CIFAR runs' are those that recipe.py keeps.
"""

import re
import statistics
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks.accuracy import recipe, signal_presets, unequal
from benchmarks.network.crowd import crowd
from benchmarks.network.device_memory import device_memory
from benchmarks.publish import reproduction
from benchmarks.stored import FORMS, Table, by, changes, paired, read, spread, values

DOCS = Path(__file__).parents[2] / "docs"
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
    "crowd": crowd,
    "precision": precision,
    "device-memory": device_memory,
    "signals": signal_presets.table,
    "sequences": signal_presets.sequences,
    "early-exit": signal_presets.early_exit,
    **{f"unequal-{name}": partial(unequal.unequal, name) for name in ("quickstart", "cifar10")},
    "own-tasks": unequal.own_tasks,
    "methods": methods,
    "uncertainty": uncertainty,
    "uncertainty-shifted": lambda: uncertainty("shifted_"),
}


def with_tables(page: str) -> str:
    def filled(match: re.Match[str]) -> str:
        head, *body = (f"| {' | '.join(row)} |\n" for row in TABLES[match[2]]())
        return match[1] + head + "|---" * (head.count("|") - 1) + "|\n" + "".join(body) + match[3]

    return BLOCK.sub(filled, page)
