"""Who holds which training sample. A split is one array, `owners`.

It has each sample's client, or VALIDATION, or `held_by(client)` for a sample that this client holds out, or UNUSED.
"""

import numpy as np

from fedspike.common import plugins
from fedspike.common.config import parts
from fedspike.common.config.combinations import scores_each_client
from fedspike.common.config.loading import with_settings
from fedspike.common.config.schema import Config
from fedspike.common.data.dataset import Dataset, Samples
from fedspike.common.data.split.hold_out import SHARE, Sides, drawn, every_fifth, is_grouped
from fedspike.common.errors import InputError
from fedspike.common.plugins.contexts import Split
from fedspike.common.seeds import generator

VALIDATION = -1
UNUSED = np.iinfo(np.int32).min  # a window that shares rows with one that is held out


def held_by(client: int) -> int:
    return VALIDATION - 1 - client


def assign_owners(train: Samples, config: Config) -> np.ndarray:
    sides = validation_sides(train, config)
    owners = np.where(sides.held, VALIDATION, UNUSED).astype(np.int32)
    kept = train.rows[sides.kept]
    if config.federation.centralised:
        owners[sides.kept] = 0
    else:
        owners[sides.kept] = _with_personal_sets(kept, config) if scores_each_client(config) else _dealt(kept, config)
    return owners


def validation_sides(train: Samples, config: Config) -> Sides:
    share, rng = config.data.validation, generator(config.seed, "validation")
    if share and _by_groups(train, config):
        sides = drawn(train, share, rng)
    else:
        chosen = rng.permutation(len(train))[: round(share * len(train))]
        sides = Sides.holding(np.isin(np.arange(len(train)), chosen))
    if share and not sides.held.any():
        raise InputError(f"data.validation is {share}, which is none of {len(train):,} samples. Raise it, or add data.")
    return sides


def _by_groups(samples: Samples, config: Config) -> bool:
    return config.data.hold_out == "groups" and is_grouped(samples)


def _with_personal_sets(samples: Samples, config: Config) -> np.ndarray:
    if config.partition.scheme != "owner" and _by_groups(samples, config):
        return _held_before_dealing(samples, config)
    owners = _dealt(samples, config)
    for client in range(config.federation.clients):
        shard = np.flatnonzero(owners == client)
        if _by_groups(own := samples[shard], config):
            sides = drawn(own, SHARE, generator(config.seed, "personal", client=client))
            owners[shard[~sides.kept]] = UNUSED
            owners[shard[sides.held]] = held_by(client)
        else:
            held = shard[every_fifth(own.labels)]
            owners[held if len(held) else shard[2:][-1:]] = held_by(client)  # a tiny shard spares its last sample
    return owners


def _held_before_dealing(samples: Samples, config: Config) -> np.ndarray:
    """A scheme scatters a group, so one client would train on what another holds out.

    Each class's held samples go to the clients in the shares in which they train on it.
    """
    sides = drawn(samples, SHARE, generator(config.seed, "personal"))
    owners = np.full(len(samples), UNUSED, np.int32)
    owners[sides.kept] = _dealt(samples[sides.kept], config)
    for label in np.unique(samples.labels[sides.held]):
        held = np.flatnonzero(sides.held & (samples.labels == label))
        trainers = np.sort(owners[sides.kept & (samples.labels == label)])
        owners[held] = [held_by(trainers[place * len(trainers) // len(held)]) for place in range(len(held))]
    return owners


def _dealt(samples: Samples, config: Config) -> np.ndarray:
    clients, count, who = config.federation.clients, len(samples), f"The partition {config.partition.scheme}"
    split = Split(samples.labels, samples.owners, clients, config, generator(config.seed, "partition"))
    with plugins.blamed(who, InputError):
        owners = np.asarray(parts.chosen("partition", config.partition)(split))
    if owners.shape != (count,) or owners.dtype.kind not in "iu" or not 0 <= owners.min() <= owners.max() < clients:
        raise InputError(f"{who} must return a client from 0 to {clients - 1} for each of {count:,} samples.")
    if len(empty := np.setdiff1d(np.arange(clients), owners)):
        raise InputError(f"{who} gives client {empty[0]} no sample. Each needs at least one.")
    return owners.astype(np.int32)


def following_owners(config: Config, data: Dataset) -> Config:
    """With partition.follow_owners, one client for each owner who has something to train on, in plain settings."""
    if not config.partition.follow_owners or not data.train.owner_names:  # a real server has no training data
        return config
    count = len(data.train.rows[validation_sides(data.train, config).kept].owner_names)
    sizes = {"federation.clients": count, "federation.per_round": min(count, config.federation.per_round)}
    return with_settings(config, sizes | {"partition.scheme": "owner", "partition.follow_owners": False})
