"""What a simulated attacker does to its labels or its update. None of these adapts to the server's rule."""

import math
from dataclasses import replace

import numpy as np

from fedspike.common.config.schema import FaultsConfig
from fedspike.common.data.dataset import Samples
from fedspike.common.seeds import Draws
from fedspike.common.tensors import MEAN, VARIANCE, Arrays, norm
from fedspike.common.wire.update import Update


def flip_labels(shard: Samples, classes: int) -> Samples:
    return replace(shard, labels=classes - 1 - shard.labels)


@np.errstate(all="ignore")
def poison(faults: FaultsConfig, private: bool, update: Update, rng: Draws) -> Update:
    strength, delta = np.float32(faults.strength), sorted(update.delta.items())
    if faults.attack == "statistics":
        return replace(update, statistics=_shifted(update.statistics, strength, private))
    if faults.attack == "noise":
        count = sum(array.size for _, array in delta)
        deviation = strength * np.float32(norm(update.delta) / math.sqrt(count))
        noise = {name: deviation * rng.standard_normal(array.shape, np.float32) for name, array in delta}
        return replace(update, delta=noise)
    factor = -strength if faults.attack == "sign-flip" else strength
    return replace(update, delta={name: factor * array for name, array in delta})


def _shifted(statistics: Arrays, strength: np.float32, private: bool) -> Arrays:
    """Each mean moves by `strength` deviations, and each deviation grows by that factor."""
    found = dict(statistics)
    for name, array in statistics.items():
        if name.endswith(MEAN):
            deviation = 1 if private else np.sqrt(statistics[name.removesuffix(MEAN) + VARIANCE])
            found[name] = array + strength * deviation
        elif name.endswith(VARIANCE):
            found[name] = array + 2 * np.log(strength) if private else array * strength**2
    return found
