"""The accuracies in the SDFIL paper's tables."""

import csv
import functools
from pathlib import Path

from fedspike.common.config.schema import Config
from fedspike.common.errors import InputError

FILE = Path(__file__).parents[2] / "common/sweeps/sdfil-published.csv"


def accuracy(table: str, config: Config) -> float | None:
    """That table's value for this dataset, method, federation and noise, if it has one."""
    if table not in (tables := sorted({key[0] for key in _values()})):
        raise InputError(
            f"published is {table!r}, but it must be one of the SDFIL paper's tables: {', '.join(tables)}."
        )
    federation, partition = config.federation, config.partition
    method = config.loss.name if config.model.has_spikes else "ann"
    if (table, method) == ("1", "ce"):  # Table 1 quotes FedSNN for the spiking network with plain cross-entropy
        method = "fedsnn"
    split = partition.alpha if partition.scheme == "dirichlet" else partition.scheme
    key = table, config.data.source, method, federation.clients, federation.per_round, split, config.noise.strength
    return None if federation.centralised else _values().get(key)


@functools.cache
def _values() -> dict[tuple, float]:
    with FILE.open(encoding="utf-8", newline="") as file:
        rows = list(csv.reader(file))[1:]
    values = {}
    for *names, clients, cohort, split, noise, percent in rows:
        key = *names, int(clients), int(cohort), split if split == "iid" else float(split), float(noise)
        values[key] = round(float(percent) / 100, 4)
    return values
