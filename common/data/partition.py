"""Who holds which training sample. A split is one array, `owners`.

It has each sample's client, or VALIDATION, or `held_by(client)` for a sample that this client holds out.
"""

import numpy as np

from fedspike.common import plugins
from fedspike.common.config.combinations import scores_each_client
from fedspike.common.config.schema import Config
from fedspike.common.errors import InputError
from fedspike.common.plugins.contexts import Split
from fedspike.common.seeds import generator

VALIDATION = -1
HELD_OUT_EVERY = 5


def held_by(client: int) -> int:
    return VALIDATION - 1 - client


def assign_owners(labels: np.ndarray, config: Config, names: np.ndarray | None = None) -> np.ndarray:
    """`names` are the samples' natural owners, if the data has them."""
    kept = np.flatnonzero(~held_for_validation(len(labels), config))
    owners = np.full(len(labels), VALIDATION, np.int32)
    if config.federation.centralised:
        owners[kept] = 0
        return owners
    rng = generator(config.seed, "partition")
    split = Split(labels[kept], None if names is None else names[kept], config.federation.clients, config, rng)
    owners[kept] = _dealt(split)
    if scores_each_client(config):
        for client in range(split.clients):
            shard = np.flatnonzero(owners == client)
            held = shard[every_fifth(labels[shard])]
            owners[held if len(held) else shard[2:][-1:]] = held_by(client)  # a tiny shard spares its last sample
    return owners


def held_for_validation(count: int, config: Config) -> np.ndarray:
    """A mask over the training samples."""
    wanted, held = round(config.data.validation * count), np.zeros(count, bool)
    if config.data.validation and not wanted:
        raise InputError(f"data.validation is {config.data.validation}, which is none of {count:,} samples. Raise it.")
    held[generator(config.seed, "validation").permutation(count)[:wanted]] = True
    return held


def every_fifth(labels: np.ndarray) -> np.ndarray:
    """A mask, over each class on its own. No seed is involved, so every run is tested on the same samples."""
    held = np.zeros(len(labels), bool)
    for label in np.unique(labels):
        held[np.flatnonzero(labels == label)[HELD_OUT_EVERY - 1 :: HELD_OUT_EVERY]] = True
    return held


def _dealt(split: Split) -> np.ndarray:
    scheme, count = split.config.partition.scheme, len(split.labels)
    who = f"The partition {scheme}"
    with plugins.blamed(who, InputError):
        owners = np.asarray(plugins.find("partition", scheme)(split))
    if (
        owners.shape != (count,)
        or owners.dtype.kind not in "iu"
        or not 0 <= owners.min() <= owners.max() < split.clients
    ):
        raise InputError(f"{who} must return a client from 0 to {split.clients - 1} for each of {count:,} samples.")
    if len(empty := np.setdiff1d(np.arange(split.clients), owners)):
        raise InputError(f"{who} gives client {empty[0]} no sample. Each needs at least one.")
    return owners
