"""The built-in ways to deal training samples out among clients."""

import heapq

import numpy as np

from fedspike import plugin
from fedspike.common.data.names import natural
from fedspike.common.errors import InputError


@plugin.partition("iid")
def iid(split: plugin.Split) -> np.ndarray:
    _refuse_too_few(split)
    return split.rng.permutation(len(split.labels)) % split.clients


@plugin.partition("owner")
def by_owner(split: plugin.Split) -> np.ndarray:
    """Client k is the k-th owner in sorted order. The samples that are nobody's are dealt out evenly."""
    names, config = split.owners, split.config
    if names is None:
        raise InputError(
            f"partition.scheme is owner, but {config.data.source} gives few or no training samples an owner. Use "
            f"folders CLASS/OWNER/, a CSV column called {config.data.owner_column} (data.owner_column), or owner_train."
        )
    index = {name: client for client, name in enumerate(sorted(set(names.tolist()) - {""}, key=natural))}
    if len(index) != config.federation.clients:
        raise InputError(
            f"The training set has {len(index):,} owners, but federation.clients is {config.federation.clients:,}. "
            f"Set federation.clients={len(index)}."
        )
    clients, unowned = np.array([index.get(name, 0) for name in names.tolist()]), np.flatnonzero(names == "")
    clients[unowned] = split.rng.permutation(len(unowned)) % len(index)
    return clients


@plugin.partition("classes")
def by_classes(split: plugin.Split) -> np.ndarray:
    """Each client takes the classes that the fewest hold so far, and each class is shared evenly by its holders."""
    _refuse_too_few(split)
    labels, clients, config, rng = split.labels, split.clients, split.config.partition, split.rng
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


@plugin.partition("dirichlet")
def dirichlet(split: plugin.Split) -> np.ndarray:
    """Deal out each class in shares ~ Dir(α). With `self_balancing`, clients that hold N/K already are left out."""
    _refuse_too_few(split)
    labels, clients, config, rng = split.labels, split.clients, split.config.partition, split.rng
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
    return _top_up(owners, labels, clients, config.min_samples)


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


def _refuse_too_few(split: plugin.Split) -> None:
    count, least = len(split.labels), split.config.partition.min_samples
    if split.clients * least > count:
        raise InputError(
            f"{count:,} training samples are too few for federation.clients = {split.clients:,} with "
            f"partition.min_samples = {least:,}, which needs {split.clients * least:,}. Lower either, or add data."
        )
