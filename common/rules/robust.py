"""Rules that limit what a minority can do. Each sees the whole round, and says how much of each update it kept.

A claimed sample count cannot be checked, so these ignore it, or cap it at the round's median. Krum and the norm bound
judge the weights alone, so they take the running statistics by their median.
"""

import math
import statistics
from typing import Any

import numpy as np

from fedspike.common.config.schema import ROBUST_RULES, AggregationConfig
from fedspike.common.plugins import register
from fedspike.common.plugins.contexts import Round
from fedspike.common.rules import Rule
from fedspike.common.stages.privacy import changes
from fedspike.common.tensors import Arrays, ModelState, norm
from fedspike.common.wire.update import Update

FAR = 10  # times the median change of the running statistics; an update's are left out beyond it


class RobustRule(Rule):
    def __init__(self, config: AggregationConfig, received: Arrays | None = None) -> None:
        """`received` are the running statistics that the clients started from, unless they send changes."""
        self._config, self._received = config, received
        self._updates: list[Update] = []
        self.kept: list[float] = []  # from 0 to 1, in the order of the clients; known after `result`

    def add(self, update: Update) -> None:
        self._updates.append(update)

    def result(self) -> ModelState:
        updates, rule = sorted(self._updates, key=lambda update: update.client), self._config.rule
        deltas, count = [update.delta for update in updates], len(updates)
        to_median = (count - 1) // 2
        hostile = min(max(1, math.floor(self._config.tolerate * count + 1e-9)), to_median)
        trim = hostile if rule == "trimmed-mean" else to_median
        if rule in ("median", "trimmed-mean"):
            delta, self.kept = trimmed_mean(deltas, trim)
        elif rule == "norm-bound":
            lengths, claims = [norm(delta) for delta in deltas], [update.samples for update in updates]
            bound = self._config.bound or statistics.median_low(lengths)
            self.kept = [bound / length if length > bound else 1.0 for length in lengths]
            weights = np.minimum(claims, statistics.median_low(claims))
            delta = _combined(deltas, weights / weights.sum() * self.kept)
        else:
            chosen = krum_order(deltas, hostile)[: 1 if rule == "krum" else count - hostile]
            self.kept = [float(index in chosen) for index in range(count)]
            delta = _combined(deltas, np.array(self.kept) / len(chosen))
        near = self._near([update.statistics for update in updates])
        return ModelState(delta, trimmed_mean(near, min(trim, (len(near) - 1) // 2))[0])

    def facts(self) -> dict[str, Any]:
        return {"kept": [float(f"{share:.3g}") for share in self.kept or [0] * len(self._updates)]}

    def _near(self, claims: list[Arrays]) -> list[Arrays]:
        """A median fails in a round that is half hostile, and the model then predicts by its result for many rounds."""
        lengths = [norm(changes(claim, self._received) if self._received else claim) for claim in claims]
        limit = FAR * statistics.median_low(lengths)
        return [claim for claim, length in zip(claims, lengths, strict=True) if not length > limit]


def _for_round(round: Round) -> RobustRule:
    return RobustRule(round.config.aggregation, None if round.config.privacy.epsilon else round.statistics)


for _name in ROBUST_RULES:
    register("rule", _name)(_for_round)


def trimmed_mean(vectors: list[Arrays], trim: int) -> tuple[Arrays, list[float]]:
    """Of each coordinate, without its `trim` largest and smallest values; and each vector's share that lay within."""
    mean, within, size = {}, np.zeros(len(vectors)), 0
    for name in vectors[0]:
        values = np.stack([vector[name].ravel() for vector in vectors], axis=1)
        middle = np.sort(values, axis=1)[:, trim : len(vectors) - trim]
        mean[name] = middle.mean(1, np.float64).reshape(vectors[0][name].shape)
        within += ((values >= middle[:, :1]) & (values <= middle[:, -1:])).sum(0)
        size += len(values)
    return mean, (within / max(1, size)).tolist()


def krum_order(vectors: list[Arrays], hostile: int) -> list[int]:
    """Best first, by the sum of squared distances to the n − f − 2 nearest others (Blanchard et al. 2017).

    Krum needs n > 2f + 2, so in a small round f is lowered to fit.
    """
    count = len(vectors)
    products = np.zeros((count, count))
    for name in sorted(vectors[0]):
        rows = np.stack([vector[name].ravel() for vector in vectors], dtype=np.float64)
        products += np.einsum("ik,jk->ij", rows, rows)  # not BLAS, whose rounding depends on its threads
    distances = products.diagonal()[:, None] + products.diagonal() - 2 * products
    nearest = max(1, count - min(hostile, max(0, (count - 3) // 2)) - 2)
    return np.argsort(np.sort(distances, axis=1)[:, 1 : nearest + 1].sum(1), kind="stable").tolist()


def _combined(vectors: list[Arrays], factors: np.ndarray) -> Arrays:
    total = {name: np.zeros(array.shape) for name, array in vectors[0].items()}
    for vector, factor in zip(vectors, factors, strict=True):
        for name, array in vector.items():
            total[name] += np.multiply(array, factor, dtype=np.float64)
    return total
