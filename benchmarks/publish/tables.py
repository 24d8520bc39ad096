"""The docs' tables, from the results in benchmarks/results/.

A table stands between `<!-- table NAME -->` and `<!-- end -->`. A sweep's results are its results.csv, copied here.
The CIFAR runs' are those that recipe.py keeps.
"""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks.accuracy import recipe, room, signal_presets, unequal
from benchmarks.stored import Rows, Table, by, paired, read, spread

DOCS = Path(__file__).parents[2] / "docs"
BLOCK = re.compile(r"(<!-- table ([\w-]+) -->\n).*?(<!-- end -->)", re.DOTALL)
PROCESSORS = {
    "AMD EPYC, family 25, model 17": "EPYC (Zen 4), 2.6 GHz",
    "AMD EPYC, family 26, model 2": "EPYC (Zen 5)",
    "Intel(R) Xeon(R) Processor @ 2.80GHz, family 6, model 106": "Xeon (Ice Lake), 2.8 GHz",
    "Intel(R) Xeon(R) Processor, family 6, model 207": "Xeon (Emerald Rapids)",
}


def methods() -> Table:
    """The global model of a method with local tensors is partly untrained."""
    cells = by(read("methods"), "method")
    table = [["Method", "Global (%)", "Against FedAvg", "Personal (%)"]]
    for name, rows in cells.items():
        overall = spread(rows), "" if name == "fedavg" else paired(rows, cells["fedavg"])
        table.append([f"`{name}`", *(("", "") if name in ("fedbn", "fedper") else overall)])
        table[-1].append(spread(rows, "personal_accuracy"))
    return table


def ablation() -> Table:
    table = [["Change", "Accuracy (%)", "ECE", "µJ"]]
    for change, rows in by(read("ablation"), "change").items():
        table.append([change, *(spread(rows, key) for key in ("validation_accuracy", "validation_ece", "microjoules"))])
    return table


def uncertainty() -> Table:
    table = [["Method", "Passes", "Accuracy (%)", "ECE", "Shifted accuracy (%)", "Shifted ECE"]]
    for method, rows in by(by(read("uncertainty"), "setting")["federated"], "method").items():
        scores = (spread(rows, key) for key in ("accuracy", "ece", "shifted_accuracy", "shifted_ece"))
        table.append([method, rows[0]["passes"], *scores])
    return table


def _by_width(setting: str) -> dict[str, Rows]:
    """paper.csv has runs of `paper-cifar10` with a row's settings, and with the keys that its columns name."""
    usual = by(by(read("paper"), "train.weight_decay")["5e-4"], "train.decay_norms")["true"]
    return by(by(usual, "setting").get(setting, []), "model.width")


def paper() -> Table:
    table = [["Table", "Clients/a round, split", "Published (%)", "`paper-cifar10` (%)", "`short-cifar10` (%)"]]
    for name, row in recipe.SETTINGS.items():
        widths = (f"{spread(runs)} at width {width}" for width, runs in _by_width(name).items())
        ours = ", ".join(widths), spread(runs) if (runs := recipe.stored(name)) else ""
        table.append([row.table, row.title, f"{100 * (row.published or 0):.2f}", *(own or "not run" for own in ours)])
    return table


def _by_network(setting: str) -> dict[str, Rows]:
    widths = {f"Width {width}": runs for width, runs in _by_width(setting).items()}
    return widths | {f"`{recipe.SETTINGS[setting].preset}`": recipe.stored(setting)}


def claim() -> Table:
    table = [["Clients/a round, split", "Network", "Pairs", "Published gain", "Our gain"]]
    for name, row in recipe.SETTINGS.items():
        if plain := recipe.SETTINGS.get(f"{name}-ce"):
            gain = f"{100 * ((row.published or 0) - (plain.published or 0)):+.1f}"
            with_loss = _by_network(name)
            for network, runs in _by_network(f"{name}-ce").items():
                pairs = by(runs, "seed").keys() & by(with_loss.get(network, []), "seed").keys()
                if len(pairs) > 1:  # one pair has no interval
                    table.append([row.title, network, str(len(pairs)), gain, paired(with_loss[network], runs)])
    return table


def headline() -> Table:
    table = [["Preset", "Accuracy (%)", "Minutes", "Cores", "CPU", "µJ an image", "µJ as an ANN"]]
    for name in ("headline-best", "headline-fast", "headline", "headline-minute"):
        runs = recipe.stored(name)
        first = runs[0]
        shortest, longest = (f"{end(run['seconds'] for run in runs) / 60:.1f}" for end in (min, max))
        time = shortest if shortest == longest else f"{shortest}–{longest}", str(first["workers"])
        processor = PROCESSORS.get(first["processor"], first["processor"])
        energy = (f"{value:.1f}" for value in first["energy"].values())
        table.append([f"`{recipe.ROWS[name].preset}`", f"{spread(runs)} ({len(runs)})", *time, processor, *energy])
    return table


TABLES: dict[str, Callable[[], Table]] = {
    **{table.__name__: table for table in (headline, paper, claim, ablation, methods, uncertainty)},
    "signals": signal_presets.table,
    "room": room.table,
    "unequal-cifar10": partial(unequal.table, "cifar10"),
}


def with_tables(page: str) -> str:
    def filled(match: re.Match[str]) -> str:
        head, *body = (f"| {' | '.join(row)} |\n" for row in TABLES[match[2]]())
        return match[1] + head + "|---" * (head.count("|") - 1) + "|\n" + "".join(body) + match[3]

    return BLOCK.sub(filled, page)
