"""What a simulated attacker does to its labels or its update. None of these adapts to the server's rule."""

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Self

import numpy as np

from fedspike.common.config.schema import Config, Count, FaultsConfig
from fedspike.common.seeds import generator
from fedspike.common.stages.stage import Record, Stage, Turn
from fedspike.common.tensors import Arrays, batch_norms, norm
from fedspike.common.wire.update import Update


class Attack(Stage):
    faults: FaultsConfig
    clients: Count
    seed: int
    on_changes: bool = False  # the running statistics come to it as changes

    @classmethod
    def of(cls, config: Config) -> Self | None:
        attack = cls(faults=config.faults, clients=config.federation.clients, seed=config.seed)
        return attack if config.faults.attack and config.faults.attackers else None

    @property
    def attackers(self) -> frozenset[int]:
        """The same for the whole run. A larger share only adds to them, and any share above 0 is at least one."""
        return _first(self.seed, self.clients, max(1, round(self.faults.attackers * self.clients)))

    def around(self, work: Callable[[Turn], Update], turn: Turn) -> Update:
        if turn.client not in self.attackers:
            return work(turn)
        if self.faults.attack == "label-flip":
            return work(replace(turn, shard=replace(turn.shard, labels=turn.classes - 1 - turn.shard.labels)))
        return self.seal(work(turn), turn)

    @np.errstate(all="ignore")
    def seal(self, update: Update, turn: Turn) -> Update:
        strength, delta = np.float32(self.faults.strength), sorted(update.delta.items())
        if self.faults.attack == "statistics":
            return replace(update, statistics=self._shifted(update.statistics, strength))
        if self.faults.attack == "noise":
            count, rng = sum(array.size for _, array in delta), turn.draws("attack")
            deviation = strength * np.float32(norm(update.delta) / math.sqrt(count))
            noise = {name: deviation * rng.standard_normal(array.shape, np.float32) for name, array in delta}
            return replace(update, delta=noise)
        factor = -strength if self.faults.attack == "sign-flip" else strength
        return replace(update, delta={name: factor * array for name, array in delta})

    def recorded(self, record: Record) -> Record:
        return record | {"attackers": [client for client in record["clients"] or () if client in self.attackers]}

    def _shifted(self, statistics: Arrays, strength: np.float32) -> Arrays:
        """Each mean moves by `strength` deviations, and each deviation grows by that factor."""
        found = dict(statistics)
        for mean, variance, _ in batch_norms(statistics):
            old = statistics[variance]
            found[mean] = statistics[mean] + strength * (1 if self.on_changes else np.sqrt(old))
            found[variance] = old + 2 * np.log(strength) if self.on_changes else old * strength**2
        return found


@functools.lru_cache(maxsize=1)
def _first(seed: int, clients: int, count: int) -> frozenset[int]:
    return frozenset(generator(seed, "attackers").permutation(clients)[:count].tolist())
