"""A sampler that favours clients whose loss was high, and a split in which one client holds half of the data.

fedspike run plugins=examples/own_federation.py federation.sampler=struggling partition.scheme=one-giant
"""

import numpy as np

from fedspike import plugin


@plugin.sampler("struggling")
def struggling(round: plugin.Round) -> np.ndarray:
    losses: dict[int, float] = {}
    for line in round.history:
        losses |= zip(line["clients"], line.get("client_losses", ()), strict=False)
    unseen = max(losses.values(), default=1.0)
    odds = np.array([losses.get(client, unseen) for client in round.clients]) + 1e-3
    count = min(round.config.federation.per_round, len(round.clients))
    return round.rng.choice(round.clients, count, replace=False, p=odds / odds.sum())


@plugin.partition("one-giant")
def one_giant(split: plugin.Split) -> np.ndarray:
    order = split.rng.permutation(len(split.labels))
    return np.where(order < len(order) // 2, 0, order % split.clients)
