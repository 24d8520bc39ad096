"""How well a simulation uses its workers and its memory.

    pip install -e '.[sim,bench]'
    python -m benchmarks.speed.simulation --data CIFAR10.npz [rounds] [memory]

The first round of each run, in which the workers start, is left out of every time.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import psutil


class Run(NamedTuple):
    records: list[dict[str, Any]]  # without the first round
    all_mb: float  # the peak of the proportional set sizes of all processes together
    server_mb: float  # the peak of the aggregating process's own memory, without libraries and Ray's store


def run(workers: int, *settings: str, watch: bool = False) -> Run:
    with tempfile.TemporaryDirectory() as folder:
        command = [
            "run",
            str(Path(__file__).with_name("simulation.yaml")),
            *settings,
            "--workers",
            str(workers),
            "--out",
            folder,
        ]
        process = psutil.Popen([sys.executable, "-m", "fedspike", *command], stdout=sys.stderr)
        everyone = server = 0
        while watch and process.poll() is None:
            with suppress(psutil.Error):
                sizes = {child: child.memory_full_info() for child in (process, *process.children(recursive=True))}
                everyone = max(everyone, sum(size.pss for size in sizes.values()))
                drivers = (
                    size.rss - size.shared
                    for child, size in sizes.items()
                    if "sim.ray.driver" in " ".join(child.cmdline())
                )
                server = max([server, *drivers])
            time.sleep(0.3)
        if process.wait():
            sys.exit("A run failed.")
        lines = Path(folder, "metrics.jsonl").read_text().splitlines()
    return Run([json.loads(line) for line in lines[1:]], everyone / 2**20, server / 2**20)


def total(records: Iterable[dict[str, Any]], key: str) -> float:
    return sum(record.get(key, 0) for record in records)


def rounds(data: str, count: int) -> None:
    settings = data, f"federation.rounds={count + 1}"
    two, one = (run(workers, *settings, "evaluation.every=0").records for workers in (2, 1))
    two_s, one_s = (
        (total(records, "seconds") - total(records, "evaluation_seconds")) / count for records in (two, one)
    )
    busy = (total(two, "train_seconds") / 2 + total(two, "evaluation_seconds")) / total(two, "seconds")
    print(f"Training or evaluating, of two workers' time: {busy:.1%}")
    print(f"A round without evaluation: {one_s:.1f} s on one worker, {two_s:.1f} s on two ({one_s / two_s:.2f}×)")
    command = [sys.executable, "-m", "benchmarks.speed.stock_flower", "2", *settings]
    stock = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout.splitlines()[-1])[1:]
    stock_s = total(stock, "seconds") / total(stock, "samples") * total(two, "samples") / count  # its cohorts differ
    print(f"Flower's FedAvg with SpikingJelly, two workers, as many samples: {stock_s:.1f} s ({stock_s / two_s:.1f}×)")


def memory(data: str) -> None:
    short = data, "federation.rounds=2", "train.epochs=1", "partition.min_samples=2"
    for clients in (100, 1000, 10_000):
        found = run(2, *short, f"federation.clients={clients}", watch=True)
        print(f"{clients:,} clients, all processes: {found.all_mb:,.0f} MiB", flush=True)
    for cohort in (10, 100):
        wide = "federation.clients=10000", "model.width=1", "model.timesteps=1", f"federation.per_round={cohort}"
        found = run(2, *short, *wide, watch=True)
        print(f"{cohort} updates of 24 MB a round, the server: {found.server_mb:,.0f} MiB", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=["rounds", "memory"], metavar="rounds|memory")
    parser.add_argument("--data", default="cifar10", help="all of CIFAR-10")
    parser.add_argument("--rounds", type=int, default=2, help="that are timed")
    options = parser.parse_args()
    data = f"data.source={os.path.abspath(options.data) if os.path.exists(options.data) else options.data}"
    if "rounds" in options.parts:
        rounds(data, options.rounds)
    if "memory" in options.parts:
        memory(data)


if __name__ == "__main__":
    main()
