"""Asynchronous rounds (FedBuff, Nguyen et al. 2022): the server steps when enough updates are in, however old.

An update that missed τ steps counts with a = 1/√(1 + τ). Its running statistics move the server's only by the share a.

A client that has had m updates accepted, where the mean is m̄, has the rarity r = (m̄ + 3)/(m + 3). Up to a factor of 2
that is chance. Beyond it, Δ is also scaled by 2r or r/2, to at most 2 in all, so that fast devices drown nobody out.

The server's momentum would overshoot with such a delay. So clients get the weights where the momentum alone will have
carried them after the usual delay, the concurrency over the buffer, as in DANA (Hakimi et al. 2019).
"""

from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np

from fedspike.common.errors import RejectedError
from fedspike.common.seeds import generator
from fedspike.common.tensors import Arrays, ModelState
from fedspike.common.wire.requests import Task
from fedspike.common.wire.update import Update
from fedspike.server.schedule.synchronous import Draw, Paces, Schedule
from fedspike.server.state import ServerState

MOST_WEIGHT, BY_CHANCE, CUSHION = 2, 2, 3


class Buffered(Schedule):
    """For real devices. Their fleet takes from the cohort whenever a place is free."""

    def __init__(self, state: ServerState, paces: Paces = dict) -> None:
        super().__init__(state, paces)
        self._usual_staleness = self.config.federation.at_once / self.config.federation.buffer_size
        self._counts = Counter(client for record in state.history for client in record["clients"])

    def begin(self, state: ServerState, extras: Arrays) -> None:
        super().begin(state, extras)
        server = self.config.aggregation
        missed = server.momentum * (1 - server.momentum**self._usual_staleness) / (1 - server.momentum)
        missed *= server.momentum if server.optimiser == "nesterov" else 1
        moving = state.velocity.items() if server.optimiser != "adam" else ()
        self._ahead = {name: np.float32(server.lr * missed) * velocity for name, velocity in moving}

    def order(self, client: int, task: Task, model: ModelState) -> tuple[Task, ModelState]:
        return super().order(client, task, self._looking_ahead(model))

    def _looking_ahead(self, model: ModelState) -> ModelState:
        return model.like(model.arrays | {name: model.weights[name] + own for name, own in self._ahead.items()})

    def cohort(self, state: ServerState, available: list[int], draw: Draw, attempt: int) -> list[int]:
        return generator(self.config.seed, "dispatch", state.round + 1, attempt).permutation(available).tolist()

    def too_stale(self, steps: int) -> str | None:
        most = self.config.federation.max_staleness
        return f"it is over {most} steps behind (federation.max_staleness)" if steps > most else None

    def admit(self, state: ServerState, update: Update) -> None:
        if why := self.too_stale(self.staleness(state, update.client)):
            raise RejectedError(why)

    def weighed(self, state: ServerState, update: Update) -> Update:
        update = super().weighed(state, update)
        fresh = (1 + self.staleness(state, update.client)) ** -0.5
        rarity = (self._counts.total() / (len(self._counts) or 1) + CUSHION) / (self._counts[update.client] + CUSHION)
        fair = min(rarity * BY_CHANCE, max(1, rarity / BY_CHANCE))
        weight, now = min(MOST_WEIGHT, fresh * fair), state.model.statistics
        delta = {name: np.multiply(own, weight, dtype=float) for name, own in update.delta.items()}
        statistics = {name: (1 - fresh) * now[name] + fresh * own for name, own in update.statistics.items()}
        return replace(update, delta=delta, statistics=statistics)

    def close(self, state: ServerState, accepted: list[int]) -> tuple[Arrays, dict[str, Any]]:
        self._counts.update(accepted)
        staleness = [self.staleness(state, client) for client in accepted]
        return {}, super().close(state, accepted)[1] | {"staleness": staleness}
