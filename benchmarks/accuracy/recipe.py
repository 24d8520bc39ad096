"""Train what docs/results.md lists, and keep each run's summary in benchmarks/results/recipe/.

    python -m benchmarks.accuracy.recipe [NAME ...] [--seed N] [--inline] [--cifar10 PATH] [--cifar100 PATH]

A run whose summary is there already is left out. Its time is that of the whole `fedspike run` command. Its
folder, with the model and the report, stays in runs/.
"""

import argparse
import json
import platform
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import fedspike
from benchmarks.stored import RESULTS
from fedspike.common import machine
from fedspike.common.config.checking import flatten
from fedspike.common.config.schema import Config
from fedspike.sim.sweep import published

SUMMARIES, RUNS = RESULTS / "recipe", Path("runs")


class Row(NamedTuple):
    title: str
    table: str  # of the SDFIL paper
    settings: tuple[str, ...] = ()
    seeds: tuple[int, ...] = (0,)
    preset: str = "short-cifar10"

    def config(self, seed: int = 0) -> Config:
        return fedspike.load_config(self.preset, *self.settings, f"seed={seed}")

    @property
    def published(self) -> float | None:
        return published.accuracy(self.table, self.config())


FIVE, ONE = ("federation.per_round=5", "partition.alpha=0.25", "noise.strength=1"), ("federation.per_round=1",)
SETTINGS = {
    "headline": Row("100/10, α 0.5", "1", seeds=(0, 1, 2)),
    "iid": Row("100/10, IID", "1", ("partition.scheme=iid",)),
    "noise": Row("100/10, α 0.5, noise 2", "2", ("noise.strength=2",)),
    "cifar100": Row("CIFAR-100, 100/10, α 0.5", "1", ("data.source=cifar100",)),
    "five": Row("100/5, α 0.25, noise 1", "2", FIVE),
    "five-ce": Row("100/5, α 0.25, noise 1, plain CE", "2", (*FIVE, "loss.name=ce")),
    "one": Row("100/1, α 0.5", "5", ONE, (0, 1, 2)),
    "one-ce": Row("100/1, α 0.5, plain CE", "5", (*ONE, "loss.name=ce"), (0, 1, 2)),
    "iid-one": Row("100/1, IID", "5", (*ONE, "partition.scheme=iid")),
    "iid-one-ce": Row("100/1, IID, plain CE", "5", (*ONE, "partition.scheme=iid", "loss.name=ce")),
}
ROWS = SETTINGS | {"headline-fast": SETTINGS["headline"]._replace(preset="fast-cifar10", seeds=(0,))}
ROWS |= {f"{name}-best": SETTINGS[name]._replace(preset="best-cifar10") for name in ("headline", "cifar100")}
ROWS["headline-minute"] = ROWS["headline"]._replace(preset="minute-cifar10")


def changed(config: Config) -> dict[str, Any]:
    """A default never changes, so these say all."""
    defaults = flatten(Config())
    return json.loads(json.dumps({key: value for key, value in flatten(config).items() if value != defaults[key]}))


def stored(name: str) -> list[dict[str, Any]]:
    runs = [json.loads(path.read_text()) for path in sorted(SUMMARIES.glob(f"{name}_seed*.json"))]
    return [run | {"seed": run["config"].get("seed", 0)} for run in runs]


def processor() -> str:
    found = re.findall(r"^(?:model name|cpu family|model)\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return "{2}, family {0}, model {1}".format(*found) if found[2:] else platform.machine()


def train(name: str, seed: int, sources: dict[str, str], inline: bool) -> dict[str, Any]:
    row = ROWS[name]
    config = row.config(seed)
    settings = [setting for setting in row.settings if not setting.startswith("data.source=")]
    settings += [f"seed={seed}", f"data.source={sources[str(config.data.source)]}"]
    RUNS.mkdir(exist_ok=True)
    folder = tempfile.mkdtemp(prefix=f"{name}_seed{seed}_", dir=RUNS)
    command = ["run", row.preset, *settings, "--out", folder, *["--inline"] * inline]
    began = time.monotonic()
    subprocess.run([sys.executable, "-m", "fedspike", *command], check=True)
    seconds, run = round(time.monotonic() - began), fedspike.load_run(folder)
    summary = run.summary or {}
    return {
        **{key: summary[key] for key in ("accuracy", "nll", "brier", "ece", "train_samples", "rounds", "versions")},
        "energy": {key: summary["energy"][key] for key in ("microjoules", "ann_microjoules")},
        "curve": {record["round"]: record["accuracy"] for record in run.metrics if "accuracy" in record},
        "seconds": seconds,
        "workers": 1 if inline else machine.cores(),
        "processor": processor(),
        "config": changed(config),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(ROWS))
    parser.add_argument("--seed", type=int, help="only this one")
    parser.add_argument("--inline", action="store_true", help="on one core")
    for name in ("cifar10", "cifar100"):
        parser.add_argument(f"--{name}", default=name, metavar="PATH", help="a copy of it, in place of the download")
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in ROWS]:
        parser.error(f"there is no run called {unknown[0]}. There are: {', '.join(ROWS)}")
    SUMMARIES.mkdir(exist_ok=True)
    for name in options.names or ROWS:
        for seed in ROWS[name].seeds if options.seed is None else [options.seed]:
            if not (path := SUMMARIES / f"{name}_seed{seed}.json").exists():
                path.write_text(json.dumps(train(name, seed, vars(options), options.inline), indent=1) + "\n")


if __name__ == "__main__":
    main()
