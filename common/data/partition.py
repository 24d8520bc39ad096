"""Who holds which training sample. A split is one array, `owners`: each sample's client, or VALIDATION."""

import heapq

import numpy as np

from fedspike.common.config.schema import Config, PartitionConfig
from fedspike.common.data.names import natural
from fedspike.common.errors import InputError
from fedspike.common.seeds import generator

VALIDATION = -1


def assign_owners(labels: np.ndarray, config: Config, names: np.ndarray | None = None) -> np.ndarray:
    """`names` are the samples' natural owners, if the data has them."""
    kept = np.flatnonzero(~held_for_validation(len(labels), config))
    owners = np.full(len(labels), VALIDATION, np.int32)
    if config.federation.centralised:
        owners[kept] = 0
    elif config.partition.scheme == "owner":
        owners[kept] = _by_owner(None if names is None else names[kept], config)
    else:
        rng = generator(config.seed, "partition")
        owners[kept] = split(labels[kept], config.federation.clients, config.partition, rng)
    return owners


def held_for_validation(count: int, config: Config) -> np.ndarray:
    """A mask over the training samples."""
    wanted, held = round(config.data.validation * count), np.zeros(count, bool)
    if config.data.validation and not wanted:
        raise InputError(f"data.validation is {config.data.validation}, which is none of {count:,} samples. Raise it.")
    held[generator(config.seed, "validation").permutation(count)[:wanted]] = True
    return held


def split(labels: np.ndarray, clients: int, config: PartitionConfig, rng: np.random.Generator) -> np.ndarray:
    if clients * config.min_samples > len(labels):
        raise InputError(
            f"{len(labels):,} training samples are too few for federation.clients = {clients:,} with "
            f"partition.min_samples = {config.min_samples:,}, which needs {clients * config.min_samples:,}. "
            "Lower either, or add data."
        )
    if config.scheme == "iid":
        return rng.permutation(len(labels)) % clients
    if config.scheme == "classes":
        return _by_classes(labels, clients, config, rng)
    return _top_up(_dirichlet(labels, clients, config, rng), labels, clients, config.min_samples)


def _by_owner(names: np.ndarray | None, config: Config) -> np.ndarray:
    """Client k is the k-th owner in sorted order."""
    if names is None:
        raise InputError(
            f"partition.scheme is owner, but {config.data.source} does not give every training image an owner. Use "
            f"folders CLASS/OWNER/, a CSV column called {config.data.owner_column} (data.owner_column), or owner_train."
        )
    index = {name: client for client, name in enumerate(sorted(set(names.tolist()), key=natural))}
    if len(index) != config.federation.clients:
        raise InputError(
            f"The training images have {len(index):,} owners, but federation.clients is {config.federation.clients:,}. "
            f"Set federation.clients={len(index)}."
        )
    return np.array([index[name] for name in names.tolist()])


def _by_classes(labels: np.ndarray, clients: int, config: PartitionConfig, rng: np.random.Generator) -> np.ndarray:
    """Each client takes the classes that the fewest hold so far, and each class is shared evenly by its holders."""
    present, each = np.unique(labels), config.classes_per_client
    if not each <= len(present) <= each * clients:
        raise InputError(
            f"partition.classes_per_client is {each}, but with {len(present)} classes and {clients:,} clients it must "
            f"be from {-(-len(present) // clients)} to {len(present)}."
        )
    holds = np.zeros((clients, len(present)), bool)
    taken = np.zeros(len(present))
    for client in range(clients):
        holds[client, np.argsort(taken + rng.random(len(present)))[:each]] = True
        taken += holds[client]
    owners = np.empty(len(labels), np.int64)
    for label, column in zip(present, holds.T, strict=True):
        members, holders = rng.permutation(np.flatnonzero(labels == label)), rng.permutation(np.flatnonzero(column))
        owners[members] = holders[np.arange(len(members)) % len(holders)]
    if (least := np.bincount(owners, minlength=clients).min()) < config.min_samples:
        raise InputError(
            f"With {each} classes a client, one holds only {least} samples, and partition.min_samples is "
            f"{config.min_samples}. Lower that or federation.clients, or raise partition.classes_per_client."
        )
    return owners


def _dirichlet(labels: np.ndarray, clients: int, config: PartitionConfig, rng: np.random.Generator) -> np.ndarray:
    """Deal out each class in shares ~ Dir(α). With `self_balancing`, clients that hold N/K already are left out."""
    owners, alpha = np.empty(len(labels), np.int64), config.alpha
    sizes = np.zeros(clients, np.int64)
    for label in np.unique(labels):
        members = rng.permutation(np.flatnonzero(labels == label))
        takers = np.flatnonzero(sizes * clients < len(labels)) if config.self_balancing else np.arange(clients)
        # Gamma(α) = Gamma(α + 1)·U^(1/α), in logarithms: at small α the plain draws all underflow to 0.
        logs = np.log(rng.gamma(alpha + 1, size=len(takers))) - rng.exponential(size=len(takers)) / max(alpha, 1e-100)
        shares = np.exp(logs - logs.max())
        ends = np.round(np.cumsum(shares) / shares.sum() * len(members)).astype(np.int64)
        counts = np.diff(ends, prepend=0)
        owners[members] = np.repeat(takers, counts)
        sizes[takers] += counts
    return owners


def _top_up(owners: np.ndarray, labels: np.ndarray, clients: int, minimum: int) -> np.ndarray:
    """Fill each short client from the largest one. Redrawing until none is short never ends at small α.

    Shards are sorted by label and given away from the end, so a topped-up client is skewed like the rest.
    """
    order = np.lexsort((labels, owners))
    sizes = np.bincount(owners, minlength=clients)
    starts = np.cumsum(sizes) - sizes
    donors = [(-int(size), client) for client, size in enumerate(sizes) if size > minimum]
    heapq.heapify(donors)
    for client in np.flatnonzero(sizes < minimum):
        missing = minimum - sizes[client]
        while missing:
            negative_size, donor = heapq.heappop(donors)
            given = min(missing, -negative_size - minimum)
            left = -negative_size - given
            owners[order[starts[donor] + left :][:given]] = client
            missing -= given
            if left > minimum:
                heapq.heappush(donors, (-left, donor))
    return owners
